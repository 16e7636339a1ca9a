package broker

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/broker/internal/console"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A consoleTable applies a watch's frames as a page does.
type consoleTable struct {
	t    *testing.T
	next func() (console.TableFrame, *wire.Error)
	rows map[string]console.Row
}

func consoleWatch(t *testing.T, b *Broker, user, view, filter string, headers ...string) *consoleTable {
	t.Helper()
	next, _ := consoleStream[console.TableFrame](t, b, user, "/console/watch/view", console.Wish{View: view, Filter: filter}, headers...)
	return &consoleTable{t: t, next: next}
}

// await reads frames until the table is ready and has just these keys.
func (c *consoleTable) await(keys ...string) {
	c.t.Helper()
	for ready := false; !ready || !slices.Equal(slices.Sorted(maps.Keys(c.rows)), keys); {
		frame, end := c.next()
		if end != nil {
			c.t.Fatal(end)
		}
		if ready = frame.Ready; frame.Reset {
			c.rows = map[string]console.Row{}
		}
		maps.DeleteFunc(c.rows, func(key string, _ console.Row) bool { return frame.Left[key] != "" })
		maps.Copy(c.rows, frame.Rows)
	}
}

func (c *consoleTable) awaitEnd(code int) {
	c.t.Helper()
	_, end := c.next()
	for end == nil {
		_, end = c.next()
	}
	if end.Code != code {
		c.t.Errorf("the watch ended with %d, %v; want %d", end.Code, end, code)
	}
}

func TestASessionWatchesWithinItsRightsUntilItEnds(t *testing.T) {
	t.Parallel()
	config := withPasswords(map[string]User{"admin": {Roles: []string{"admin"}}, "cork": {Roles: []string{"subscriber"}, Filter: `city == "Cork"`}})
	config.Listen, config.HTTP, config.Retain = "127.0.0.1:0", "127.0.0.1:0", time.Hour
	b := startBroker(t, config)
	admin := connectClient(t, b, passwordOf("admin")...)
	addView(t, admin, client.View{Name: "vans", Key: []string{"id"}})
	_, err := admin.AddDurable(testkit.Context(t), client.Durable{Name: "all", Filter: "true"})
	testkit.Must(t, err)
	publish(t, admin, `{"id":1,"city":"Cork"}`, `{"id":2,"city":"Sligo"}`)

	response := consoleOpen(t, b, "cork", "POST /console/sign-in", "", "Origin", strings.Replace(b.HTTPURL(), "http:", "https:", 1))
	response.Body.Close()
	cookie := response.Cookies()[0]
	if !cookie.HttpOnly || !cookie.Secure || cookie.SameSite != http.SameSiteStrictMode || strings.Contains(cookie.Value, "secret") {
		t.Errorf("the cookie is %s", cookie)
	}
	session := []string{"Cookie", cookie.Name + "=" + cookie.Value}
	for _, route := range []string{"durables", "dead"} {
		if got, text := consoleAsk(t, b, "", "POST /console/"+route, `{"name":"all","owner":"admin"}`, session...); got != http.StatusForbidden && got != http.StatusNotFound {
			t.Errorf("another's %s: status %d: %s", route, got, text)
		}
	}

	table := consoleWatch(t, b, "", "vans", "", session...)
	table.await("[1]")
	publish(t, admin, `{"id":1,"city":"Sligo"}`, `{"id":3,"city":"Cork"}`)
	table.await("[3]")
	config.Users["cork"] = User{Roles: []string{"subscriber"}, Filter: `city == "Sligo"`}
	testkit.Must(t, b.Reload(config))
	table.await("[1]", "[2]")

	consoleAsk(t, b, "", "POST /console/sign-out", "", session...)
	table.awaitEnd(http.StatusUnauthorized)
	testkit.Eventually(t, "the watch to end with its page", func() bool { return viewInfo(t, admin, "vans").Watches == 0 })
	response = consoleOpen(t, b, "", "POST /console/who", "", append(session, "X-Requested-With", "console")...)
	response.Body.Close()
	if challenge := response.Header.Get("WWW-Authenticate"); response.StatusCode != http.StatusUnauthorized || strings.Contains(challenge, "Basic") {
		t.Errorf("after signing out: status %d, with the challenge %q", response.StatusCode, challenge)
	}

	table = consoleWatch(t, b, "admin", "vans", "")
	testkit.Must(t, admin.RemoveView(testkit.Context(t), "vans"))
	table.awaitEnd(http.StatusNotFound)
}

func TestTheConsoleWatchesAndGivesSnippetsUnderEachKindOfLogin(t *testing.T) {
	t.Parallel()
	authority := testkit.NewAuthority(t)
	cert, key := authority.Issue(t, "broker")
	for name, c := range map[string]struct {
		nats, user, variable string
		headers              []string
		login                nats.Option
	}{
		"a token":  {"authorization { timeout: 60, token: hush }", "", "NATS_TOKEN", []string{"Authorization", "Bearer hush"}, nats.Token("hush")},
		"one user": {"authorization { timeout: 60, user: ann, password: secret-ann }", "ann", "NATS_PASSWORD", nil, nats.UserInfo("ann", "secret-ann")},
		"no_auth_user over TLS": {
			fmt.Sprintf("tls { cert_file: %q, key_file: %q, timeout: 60 }, no_auth_user: guest, authorization { timeout: 60, users: [{user: guest, password: p}] }", cert, key),
			"", "", nil, nats.RootCAs(authority.File),
		},
	} {
		b := startBroker(t, Config{HTTP: "127.0.0.1:0", Retain: time.Hour, NATS: NATSConfig{Config: c.nats}})
		owner := connectClient(t, b, c.login, nats.Timeout(testkit.Patience))
		addView(t, owner, client.View{Name: "vans", Key: []string{"id"}})
		publish(t, owner, `{"id":7}`)
		consoleWatch(t, b, c.user, "vans", "id > 1", c.headers...).await("[7]")
		_, text := consoleAsk(t, b, c.user, "POST /console/snippets", `{"filter":"true"}`, c.headers...)
		for _, variable := range []string{"NATS_TOKEN", "NATS_PASSWORD"} {
			if strings.Contains(text, "process.env."+variable) != (variable == c.variable) || strings.Contains(text, "hush") || strings.Contains(text, "secret") {
				t.Errorf("with %s the snippets are %s", name, text)
			}
		}
	}
}

func TestATableIsFilledAgainWhenItsRowsHaveLeft(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{HTTP: "127.0.0.1:0", Retain: time.Hour})
	c := connectClient(t, b)
	addView(t, c, client.View{Name: "vans", Key: []string{"id"}})
	table := consoleWatch(t, b, "", "vans", "")
	table.await()
	var records []string
	for id := range 502 {
		records = append(records, fmt.Sprintf(`{"id":%d}`, id))
	}
	publish(t, c, records...)
	_, err := c.DeleteRecords(testkit.Context(t), "vans", "id < 500")
	testkit.Must(t, err)
	table.await("[500]", "[501]")
}
