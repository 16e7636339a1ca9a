package broker

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/broker/internal/console"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// consoleOpen makes a request such as "GET /" as user, if there is one. headers alternates names and values.
func consoleOpen(t *testing.T, b *Broker, user, line, body string, headers ...string) *http.Response {
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(testkit.Context(t), method, b.HTTPURL()+path, strings.NewReader(body))
	testkit.Must(t, err)
	if request.Close = true; user != "" {
		request.SetBasicAuth(user, "secret-"+user)
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	response, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	return response
}

func consoleAsk(t *testing.T, b *Broker, user, line, body string, headers ...string) (int, string) {
	t.Helper()
	response := consoleOpen(t, b, user, line, body, headers...)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return response.StatusCode, string(text)
}

// consoleStream opens a stream, and returns once the broker has accepted it. next gives each frame, or why they end.
func consoleStream[F any](t *testing.T, b *Broker, user, path string, wish console.Wish, headers ...string) (next func() (F, *wire.Error), leave func()) {
	t.Helper()
	body, err := json.Marshal(wish)
	testkit.Must(t, err)
	response := consoleOpen(t, b, user, "POST "+path, string(body), headers...) //nolint:bodyclose // leave closes it
	leave = func() { response.Body.Close() }
	if t.Cleanup(leave); response.StatusCode != http.StatusOK {
		t.Fatalf("following %+v: status %d", wish, response.StatusCode)
	}
	lines := json.NewDecoder(response.Body)
	return func() (frame F, _ *wire.Error) {
		t.Helper()
		var line json.RawMessage
		var failure wire.Failure
		testkit.Must(t, errors.Join(lines.Decode(&line), json.Unmarshal(line, &frame), json.Unmarshal(line, &failure)))
		return frame, failure.Error
	}, leave
}

// consoleMatches returns when its interest is in effect. next waits for a frame with matches.
func consoleMatches(t *testing.T, b *Broker, user, filter string) (next func() console.MatchFrame, leave func()) {
	t.Helper()
	frames, leave := consoleStream[console.MatchFrame](t, b, user, "/console/watch", console.Wish{Filter: filter})
	return func() console.MatchFrame {
		t.Helper()
		for {
			frame, end := frames()
			if end != nil {
				t.Fatal(end)
			}
			if frame.Matched > 0 {
				return frame
			}
		}
	}, leave
}

func TestTheConsoleAnswersOnlyItsOwnHostAndOrigin(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{HTTP: "127.0.0.1:0"})
	const status = "POST /console/api/" + wire.StatusSubject
	for _, c := range []struct {
		line, body string
		headers    []string
		want       int
	}{
		{"GET /", "", nil, 200},
		{"GET /console/main.js", "", nil, 200},
		{"GET /console/pages", "", nil, 404},
		{"GET /elsewhere", "", nil, 404},
		{"GET /", "", []string{"Host", "localhost:1"}, 200},
		{"GET /", "", []string{"Host", "rebound.example"}, 403},
		{"GET /", "", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Mode", "navigate"}, 200},
		{"GET /console/main.js", "", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Mode", "no-cors"}, 403},
		{status, "", []string{"Origin", b.HTTPURL()}, 200},
		{status, "", []string{"Origin", "http://other.example"}, 403},
		{status, "", []string{"Origin", "http://127.0.0.1:1"}, 403},
		{status, "", []string{"Origin", "null"}, 403},
		{status, "", []string{"Host", "rebound.example", "Origin", "http://rebound.example", "Sec-Fetch-Site", "same-origin"}, 403},
		{"POST /console/upload?name=a", "", []string{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Mode", "navigate"}, 403},
		{"POST /console/upload?name=../a", "", nil, 400},
		{status, "{", nil, 400},
		{status, strings.Repeat(" ", 4<<20+1), nil, 400},
		{"POST /console/api/" + wire.Inbox, "{}", nil, 404},
		{"POST /console/api/$JS.API.INFO", "", nil, 404},
		{"POST /console/watch/view", `{"view":"vans"}`, nil, 400},
		{"POST /console/durables", `{"offset":"x"}`, nil, 400},
		{"POST /console/sign-in", "", nil, 400},
		{"POST /console/sign-out", "", []string{"Origin", "http://other.example"}, 403},
		{"POST /console/watch", `{"filter":"n >"}`, nil, 400},
		{"POST /console/watch", `{"filter":"true","space":"durable"}`, nil, 400},
	} {
		if got, text := consoleAsk(t, b, "", c.line, c.body, c.headers...); got != c.want {
			t.Errorf("%s with %q: status %d, want %d: %.200s", c.line, c.headers, got, c.want, text)
		}
	}
}

func TestTheConsoleAllowsWhatTheLoginDoes(t *testing.T) {
	t.Parallel()
	config := withPasswords(map[string]User{
		"admin": {Roles: []string{"admin"}}, "publisher": {Roles: []string{"publisher"}},
		"subscriber": {Roles: []string{"subscriber"}}, "cork": {Roles: []string{"subscriber"}, Filter: `city == "Cork"`},
	})
	config.HTTP = "127.0.0.1:0"
	b := startBroker(t, config)
	for _, c := range []struct{ line, body, allowed string }{
		{"GET /", "", "admin publisher subscriber"},
		{"POST /console/api/" + wire.TreeSubject, "", "admin subscriber"},
		{"POST /console/api/" + wire.PinSubject, `{"channel":"n == 1"}`, "admin"},
		{"POST /console/upload?name=notes&replace", "text", "publisher admin"},
		{"POST /console/taken", `{"name":"notes"}`, "publisher admin"},
		{"GET /console/objects/notes", "", "subscriber admin"},
		{"POST /console/who", "", "admin publisher subscriber"},
	} {
		for _, user := range []string{"", "stranger", "publisher", "subscriber", "admin"} {
			want := http.StatusForbidden
			if user == "" || user == "stranger" {
				want = http.StatusUnauthorized
			} else if strings.Contains(c.allowed, user) {
				want = http.StatusOK
			}
			if got, text := consoleAsk(t, b, user, c.line, c.body); got != want {
				t.Errorf("%s as %q: status %d, want %d: %.200s", c.line, user, got, want, text)
			}
		}
	}
	for _, route := range []string{"watch", "watch/view", "durables", "dead"} {
		if got, _ := consoleAsk(t, b, "publisher", "POST /console/"+route, `{"filter":"true"}`); got != http.StatusForbidden {
			t.Errorf("%s as a publisher: status %d", route, got)
		}
	}
	if got, text := consoleAsk(t, b, "publisher", "POST /console/upload?name=notes", "other"); got != http.StatusConflict {
		t.Errorf("an upload under a name in use: status %d: %s", got, text)
	}

	consoleMatches(t, b, "subscriber", "secret == 1")
	next, _ := consoleMatches(t, b, "cork", "true")
	publish(t, connectClient(t, b, passwordOf("publisher")...), `{"city":"Galway"}`, `{"city":"Cork"}`)
	if frame := next(); frame.Matched != 1 || frame.Latest[0].Payload != `{"city":"Cork"}` {
		t.Errorf("a bounded user saw %+v", frame)
	}
	for user, sees := range map[string]bool{"admin": true, "subscriber": true, "cork": false} {
		if _, text := consoleAsk(t, b, user, "POST /console/api/"+wire.StatusSubject, ""); strings.Contains(text, "secret == 1") != sees {
			t.Errorf("status as %s: %s", user, text)
		}
	}
}

func TestTheConsoleCountsEveryMatchUntilItsPageGoes(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{HTTP: "127.0.0.1:0"})
	next, leave := consoleMatches(t, b, "", "true")
	publish(t, connectClient(t, b), append(slices.Repeat([]string{`{"n":1}`}, 2999), strings.Repeat("x", 100_000))...)
	var frame console.MatchFrame
	for matched := 0; matched != 3000; matched += frame.Matched {
		if frame = next(); len(frame.Latest) > 50 {
			t.Fatalf("a frame holds %d matches", len(frame.Latest))
		}
	}
	if last := frame.Latest[len(frame.Latest)-1]; !last.Cut || len(last.Payload) != 16<<10 {
		t.Errorf("the last match has %d bytes, and cut is %v", len(last.Payload), last.Cut)
	}
	leave()
	awaitSubscribers(t, b, 0)

	consoleMatches(t, b, "", "true")
	b.Close() // must not wait for the page
}

func TestEachNodesConsoleReachesTheLeaseHolder(t *testing.T) {
	t.Parallel()
	config := withPasswords(usersByRole)
	config.HTTP, config.Retain = "127.0.0.1:0", time.Hour
	brokers, _ := startCluster(t, config)
	admin := connectClient(t, brokers[0], passwordOf("admin")...)
	addView(t, admin, client.View{Name: "vans", Key: []string{"id"}})
	publish(t, admin, `{"id":7}`)
	for i, b := range brokers {
		name := "from-" + b.node.Name
		testkit.Eventually(t, "the upload to be stored", func() bool {
			got, _ := consoleAsk(t, b, "publisher", "POST /console/upload?replace&name="+name, name)
			return got == http.StatusOK
		})
		testkit.Eventually(t, "another node to list it as the publisher's", func() bool {
			_, text := consoleAsk(t, brokers[(i+1)%3], "subscriber", "POST /console/api/"+wire.ObjectList, `{"prefix":"`+name+`"}`)
			return strings.Contains(text, `"author":"publisher"`)
		})
		consoleWatch(t, b, "subscriber", "vans", "").await("[7]")
		if _, text := consoleAsk(t, b, "publisher", "POST /console/taken", `{"name":"`+name+`"}`); text != "true\n" {
			t.Errorf("is %s taken? %s", name, text)
		}
	}
}
