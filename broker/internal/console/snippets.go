package console

import (
	_ "embed"
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"text/template"

	"github.com/coppice-mq/coppice/internal/wire"
)

//go:embed snippets.tmpl
var snippetText string

var snippetTemplates = template.Must(template.New("").Funcs(template.FuncMap{
	"shell": shellWord, "go": goString, "json": jsonString, "hasPrefix": strings.HasPrefix,
}).Parse(snippetText))

// A Snippet is a command or a whole program that follows a filter. Note says what it needs.
type Snippet struct {
	Name string `json:"name"`
	Code string `json:"code"`
	Note string `json:"note,omitempty"`
}

// A recipe is what the snippets are made from. It holds no secret: they read that from the environment.
type recipe struct {
	Wish
	Server string
	// User logs in with a password. Token says that a token does instead.
	User  string
	Token bool
	// Where is the subject that subscribes to the filter, or "" if none does for this user. A stock client then declares
	// an interest, and has the replies sent beneath InboxPrefix.
	Where, InboxPrefix string
}

func (c *console) snippets(w http.ResponseWriter, r *http.Request, user login) error {
	wish, err := readWish(w, r)
	if err != nil {
		return err
	}
	// The name by which the browser reached this machine serves better than the address that the broker is bound to.
	host := net.JoinHostPort((&url.URL{Host: r.Host}).Hostname(), c.natsURL.Port())
	policy := c.node.Policy()
	made := recipe{Wish: wish, Server: c.natsURL.Scheme + "://" + host, InboxPrefix: policy.Hello(user.Caller).InboxPrefix}
	if where := wire.Where(wish.Filter); user.Bound == nil && wish.Space == wire.Events && len(where) <= wire.MaxWhere {
		made.Where = where
	}
	// A token is the one secret that holds under no name.
	name, secret := user.credentials()
	nameless := user.proof.Clone(r.Context())
	nameless.SetBasicAuth("", secret)
	_, errNameless := policy.Login(nameless)
	nameless.Header.Del("Authorization")
	_, errNone := policy.Login(nameless)
	if errNameless != nil && secret != "" {
		made.User = name
	}
	made.Token = errNameless == nil && errNone != nil

	all, err := made.snippets()
	if err == nil {
		writeJSON(w, http.StatusOK, all)
	}
	return err
}

func (r recipe) snippets() (all []Snippet, err error) {
	names := []string{"coppice", "Go", "nats", "Node", "Python"}
	if r.View != "" {
		names = names[:1]
	}
	var notes []string
	if r.User != "" {
		notes = append(notes, "Put your password in the variable NATS_PASSWORD first.")
	} else if r.Token {
		notes = append(notes, "Put the token in the variable NATS_TOKEN first.")
	}
	if strings.HasPrefix(r.Server, "tls:") {
		notes = append(notes, "The machine must trust the broker's certificate.")
	}
	for _, name := range names {
		if name == "nats" && r.Where == "" { // it cannot renew a lease
			continue
		}
		var code strings.Builder
		if err := snippetTemplates.ExecuteTemplate(&code, name, r); err != nil {
			return nil, err
		}
		all = append(all, Snippet{name, strings.TrimSpace(code.String()), strings.Join(notes, " ")})
	}
	return all, nil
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
