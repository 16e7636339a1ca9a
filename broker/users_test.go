package broker

import (
	"errors"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"golang.org/x/crypto/bcrypt"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func errorCode(err error) int {
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return refusal.Code
	}
	return 0
}

func TestBadLoginAndClusterConfigsAreRefusedByName(t *testing.T) {
	t.Parallel()
	const ann = "authorization { users: [{user: ann, password: hush}] }\n"
	withOwn := func(permissions string) string {
		return "authorization { users: [{user: ann, password: hush, permissions: {" + permissions + "}}] }"
	}
	subscriber := map[string]User{"ann": {Roles: []string{"subscriber"}}}
	bounded := map[string]User{"ann": {Roles: []string{"subscriber"}, Filter: "n > 1"}}
	for _, c := range []struct {
		nats, attach, from string
		users              map[string]User
		want               string // empty if the config is good
	}{
		{nats: ann},
		{nats: ann, users: subscriber},
		{users: subscriber, want: "asks nobody to log in"},
		{nats: ann, users: map[string]User{"ann": {Roles: []string{"reader"}}}, want: `users.ann: there is no role "reader"`},
		{nats: ann, users: map[string]User{"ann": {}, "anne": {}}, want: "users.anne is no login"},
		{nats: ann, users: map[string]User{"ann": {Roles: []string{"subscriber"}, Filter: "n >"}}, want: "users.ann: filter"},
		{nats: ann, users: map[string]User{"ann": {Roles: []string{"admin"}, Filter: "n > 1"}}, want: "cannot bound an admin"},
		{nats: "authorization { users: [{user: ann, password: hush}, {user: bob, password: hush}] }", users: subscriber, want: `"bob" has no roles`},
		{nats: "authorization { token: hush }", users: subscriber, want: "cannot be given a role"},
		{nats: withOwn(`subscribe: "orders.>", publish: "_INBOX.>"`), users: subscriber, from: "orders.>"},
		{nats: withOwn(`subscribe: "orders.eu"`), users: bounded, from: "orders.>", want: "what its filter hides"},
		{nats: withOwn(`subscribe: ">"`), users: subscriber, want: "only roles give"},
		{nats: withOwn(`publish: "$JS.API.>"`), users: subscriber, want: "only roles give"},
		{nats: withOwn(`publish: "_RELAY.>"`), users: subscriber, want: "only roles give"},
		{nats: withOwn(`publish: "$SRV.PING"`), users: subscriber, want: "answer on any subject"},
		{nats: withOwn(`subscribe: "jobs", allow_responses: true`), users: subscriber, want: "allow_responses"},
		{from: "orders.> jobs.*.new"},
		{from: ">", want: "would loop"},
		{from: "*.new", want: "would loop"},
		{from: "coppice.ch.>", want: "would loop"},
		{from: "coppice.inbox", want: "would loop"},
		{from: "_INBOX.>", want: "would loop"},
		{from: "$KV.>", want: "would loop"},
		{from: "orders..new", want: "not a subject"},
		{from: "orders.> orders.eu", want: "sorted twice"},
		{attach: "http://ann:hush@127.0.0.1:1", want: "leafnodes port"},
		{attach: "127.0.0.1:1", nats: ann, users: subscriber, want: `the one user "attached"`},
		{attach: "127.0.0.1:1", nats: "server_name: a, cluster { name: c, port: 1 }"},
	} {
		err := Config{Attach: c.attach, From: strings.Fields(c.from), NATS: NATSConfig{Config: c.nats}, Users: c.users}.Check()
		if text := fmt.Sprint(err); (err == nil) != (c.want == "") || !strings.Contains(text, c.want) || strings.Contains(text, "hush") {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestInterestsHaveOwnersAndQuotas(t *testing.T) {
	t.Parallel()
	key, err := nkeys.CreateUser()
	testkit.Must(t, err)
	public, err := key.PublicKey()
	testkit.Must(t, err)
	b := startBroker(t, Config{
		NATS:  NATSConfig{Config: fmt.Sprintf("authorization { timeout: 60, users: [{user: a.n@x, password: secret-a.n@x}, {nkey: %s}] }", public)},
		Users: map[string]User{"a.n@x": {Roles: []string{"subscriber"}, MaxInterests: 1}, public: {Roles: []string{"subscriber"}}},
	})
	ctx := testkit.Context(t)
	ann, other := connectStock(t, b, passwordOf("a.n@x")...), connectStock(t, b, nats.Nkey(public, key.Sign))
	wire.UseOwnInbox(ctx, ann)
	wire.UseOwnInbox(ctx, other)

	var declared wire.Declared
	testkit.Must(t, wire.Call(ctx, ann, wire.DeclareSubject, wire.Declare{Filter: "n == 1"}, &declared))
	if err := wire.Call(ctx, ann, wire.DeclareSubject, wire.Declare{Filter: "n == 2"}, nil); errorCode(err) != wire.CodeLimit {
		t.Errorf("a second interest under a quota of one: %v", err)
	}
	over, err := ann.SubscribeSync(wire.Where("n == 3"))
	testkit.Must(t, err)
	if refusal, err := over.NextMsgWithContext(ctx); err != nil || !strings.Contains(string(refusal.Data), "quota of 1") {
		t.Errorf("a where subject beyond the quota: %+v, %v", refusal, err)
	}
	if err := wire.Call(ctx, other, wire.EndSubject, wire.Named{ID: declared.ID}, nil); errorCode(err) != wire.CodeNotFound {
		t.Errorf("ending another user's interest: %v", err)
	}
	var status client.Status
	if testkit.Must(t, wire.Call(ctx, other, wire.StatusSubject, wire.StatusRequest{}, &status)); status.InterestCount != 0 {
		t.Errorf("another user's interests are in status: %+v", status.Interests)
	}
	if err := wire.Call(ctx, ann, wire.APIPrefix+"misspelt", wire.Empty{}, nil); errorCode(err) != wire.CodeUnavailable {
		t.Errorf("an unknown request: %v", err)
	}

	_, err = other.SubscribeSync(over.Subject)
	testkit.Must(t, err)
	testkit.Eventually(t, "the where subject to become the other user's interest", func() bool {
		testkit.Must(t, wire.Call(ctx, other, wire.StatusSubject, wire.StatusRequest{}, &status))
		return status.InterestCount == 1 && status.Interests[0].Owner == public
	})
}

func TestReloadKeepsSortingExactAndAppliesNewRights(t *testing.T) {
	t.Parallel()
	config := withPasswords(usersByRole)
	config.Listen = "127.0.0.1:0"
	b := startBroker(t, config)
	all, some := subscribe(t, connectClient(t, b, passwordOf("subscriber")...), "true"), subscribe(t, connectClient(t, b, passwordOf("bounded")...), "true")
	publisher, ctx := connectClient(t, b, passwordOf("publisher")...), testkit.Context(t)
	var want []string
	for range 10 {
		for range 200 {
			want = append(want, fmt.Sprintf(`{"n":%d}`, len(want)))
			testkit.Must(t, publisher.Publish(ctx, []byte(want[len(want)-1]), nil))
		}
		testkit.Must(t, b.Reload(config))
	}
	testkit.Must(t, publisher.Flush(ctx))
	expect(t, all, want...)

	config.Users["bounded"] = User{Roles: []string{"subscriber"}, Filter: `region == "us"`}
	config.Users["subscriber"] = User{Roles: []string{"publisher"}}
	testkit.Must(t, b.Reload(config))
	publish(t, publisher, `{"region":"eu"}`, `{"region":"us"}`)
	expect(t, some, `{"region":"us"}`)
	if m, err := all.Next(ctx); err == nil {
		t.Errorf("a user who is no subscriber any more got %s", m.Payload)
	}

	config.NATS.Config += "cluster { name: c, port: 1 }, server_name: coppice"
	if err := b.Reload(config); err == nil {
		t.Error("a cluster was added by a reload")
	}
	publish(t, publisher, `{"region":"us","n":2}`)
	expect(t, some, `{"region":"us","n":2}`)
}

func TestHTTPLogin(t *testing.T) {
	t.Parallel()
	hash, err := bcrypt.GenerateFromPassword([]byte("hush"), bcrypt.MinCost)
	testkit.Must(t, err)
	brokers := map[string]*Broker{
		"open":  startBroker(t, Config{}),
		"token": startBroker(t, Config{NATS: NATSConfig{Config: "authorization { token: hush }"}}),
		"users": startBroker(t, Config{
			NATS:  NATSConfig{Config: fmt.Sprintf("authorization { users: [{user: ann, password: %q}, {user: bob, password: hush}] }", hash)},
			Users: map[string]User{"ann": {Roles: []string{"subscriber"}}, "bob": {}},
		}),
	}
	for _, c := range []struct {
		broker, remote, host, login, user string
		code                              int
	}{
		{broker: "open", remote: "127.0.0.1", host: "localhost"},
		{broker: "open", remote: "192.0.2.1", host: "localhost", code: 403},
		{broker: "open", remote: "127.0.0.1", host: "example.com", code: 403},
		{broker: "token", login: "hush"},
		{broker: "token", login: "any:hush"},
		{broker: "token", login: "wrong", code: 401},
		{broker: "users", remote: "127.0.0.1", host: "localhost", code: 401},
		{broker: "users", login: "ann:hush", user: "ann"},
		{broker: "users", login: "ann:hush", user: "ann"},
		{broker: "users", login: "ann:wrong", code: 401},
		{broker: "users", login: "carl:", code: 401},
		{broker: "users", login: "bob:hush", code: 403},
	} {
		r := httptest.NewRequest("GET", "/", nil)
		r.RemoteAddr, r.Host = c.remote+":1", c.host+":2"
		if user, password, basic := strings.Cut(c.login, ":"); basic {
			r.SetBasicAuth(user, password)
		} else if c.login != "" {
			r.Header.Set("Authorization", "Bearer "+c.login)
		}
		if caller, err := brokers[c.broker].node.Policy().Login(r); errorCode(err) != c.code || err == nil && caller.User != c.user {
			t.Errorf("%+v: got %+v, %v", c, caller, err)
		}
	}
}
