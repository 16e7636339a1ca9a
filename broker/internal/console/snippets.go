package console

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A Snippet subscribes to a filter, in one tool or language.
type Snippet struct {
	Name string `json:"name"`
	Code string `json:"code"`
}

func (c *console) snippets(w http.ResponseWriter, r *http.Request, _ access.Caller) error {
	wish, err := readWish(w, r)
	if err != nil {
		return err
	}
	// The name by which the browser reached this machine serves better than the address that the broker is bound to.
	host := net.JoinHostPort((&url.URL{Host: r.Host}).Hostname(), c.natsURL.Port())
	writeJSON(w, http.StatusOK, snippetsFor(wish, c.natsURL.Scheme+"://"+host))
	return nil
}

func snippetsFor(wish Wish, server string) []Snippet {
	flags, options := "", ""
	if wish.Space != wire.Events {
		flags, options = " --space "+string(wish.Space), fmt.Sprintf(", client.InSpace(%q)", wish.Space)
	}
	if strings.HasPrefix(wish.Filter, "-") {
		flags += " --"
	}
	all := []Snippet{
		{"coppice", fmt.Sprintf("coppice sub -s %s%s %s", shellWord(server), flags, shellWord(wish.Filter))},
		{"Go", fmt.Sprintf("c, err := client.Connect(%q)\nsub, err := c.Subscribe(ctx, %s%s)\nm, err := sub.Next(ctx)",
			server, goString(wish.Filter), options)},
	}
	where := wire.Where(wish.Filter)
	if wish.Space != wire.Events || len(where) > wire.MaxWhere {
		return all // no plain subscription says this
	}
	return append(all,
		Snippet{"nats", fmt.Sprintf("nats sub -s %s %s", shellWord(server), shellWord(where))},
		Snippet{"Node", fmt.Sprintf("const nc = await connect({ servers: %s });\nfor await (const m of nc.subscribe(%s)) {\n  console.log(m.string());\n}",
			jsonString(server), jsonString(where))},
		Snippet{"Python", fmt.Sprintf("nc = await nats.connect(%s)\nsub = await nc.subscribe(%s)\nasync for m in sub.messages:\n    print(m.data)",
			jsonString(server), jsonString(where))},
	)
}

// shellWord spells text as one word of a POSIX shell.
func shellWord(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789:/._-"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func goString(text string) string {
	if strconv.CanBackquote(text) {
		return "`" + text + "`"
	}
	return strconv.Quote(text)
}

func jsonString(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return strings.TrimSuffix(out.String(), "\n")
}
