package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// The users are named for what they are.
var usersByRole = map[string]User{
	"admin":      {Roles: []string{"admin"}},
	"publisher":  {Roles: []string{"publisher"}},
	"subscriber": {Roles: []string{"subscriber"}},
	"bounded":    {Roles: []string{"subscriber"}, Filter: `region == "eu"`},
	"peer":       {Roles: []string{"peer"}, Site: "north"},
	"nobody":     {},
}

// A loginOptions gives the options with which a user logs in.
type loginOptions func(user string) []nats.Option

func passwordOf(user string) []nats.Option {
	return []nats.Option{nats.UserInfo(user, "secret-"+user), nats.Timeout(testkit.Patience), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})}
}

// natsUsers spells each user's entry, in which %[1]s is its name, as a NATS list.
func natsUsers(users map[string]User, entry string) string {
	var entries []string
	for name := range users {
		if name != "attached" {
			entries = append(entries, fmt.Sprintf(entry, name))
		}
	}
	return "users: [" + strings.Join(entries, ", ") + "]"
}

func withPasswords(users map[string]User) Config {
	text := "authorization { timeout: 60, " + natsUsers(users, "{user: %[1]s, password: secret-%[1]s}") + " }\n"
	return Config{Users: maps.Clone(users), NATS: NATSConfig{Config: text}}
}

// withCertificates also puts the users in an account of their own.
func withCertificates(t *testing.T) (Config, loginOptions) {
	authority := testkit.NewAuthority(t)
	cert, key := authority.Issue(t, "broker")
	text := fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %q, verify_and_map: true, timeout: 60 }\n", cert, key, authority.File) +
		"accounts { APP { jetstream: enabled, " + natsUsers(usersByRole, "{user: %s}") + " } }"
	return Config{Users: usersByRole, NATS: NATSConfig{Config: text}}, func(user string) []nats.Option {
		return []nats.Option{
			nats.ClientCert(authority.Issue(t, user)), nats.RootCAs(authority.File),
			nats.Timeout(testkit.Patience), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
		}
	}
}

func TestEachRoleAgainstEachSubjectAndCall(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"passwords", "mutual TLS"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			config, login := withPasswords(usersByRole), passwordOf
			if kind == "mutual TLS" {
				config, login = withCertificates(t)
			}
			config.From, config.Retain = []string{"orders.>"}, time.Hour
			b := startBroker(t, config)
			calls := apiCalls(t, b)
			for user := range usersByRole {
				checkRoleSubjects(t, user, connectStock(t, b, login(user)...))
				if user != "nobody" {
					checkRoleCalls(t, user, connectStock(t, b, login(user)...), calls)
				}
			}

			all, some := subscribe(t, connectClient(t, b, login("subscriber")...), "n > 0"), subscribe(t, connectClient(t, b, login("bounded")...), "n > 0")
			publish(t, connectClient(t, b, login("publisher")...), `{"n":1,"region":"us"}`, `{"n":2,"region":"eu"}`)
			expect(t, all, `{"n":1,"region":"us"}`, `{"n":2,"region":"eu"}`)
			expect(t, some, `{"n":2,"region":"eu"}`)
			replay := subscribe(t, connectClient(t, b, login("bounded")...), "n > 0", client.Since(time.Hour))
			expect(t, replay, `{"n":2,"region":"eu"}`)
			checkRoleReplies(t, b, login)
		})
	}
}

func checkRoleSubjects(t *testing.T, user string, nc *nats.Conn) {
	t.Helper()
	const anyRole = "admin publisher subscriber bounded peer"
	refused := func(verb, subject string) bool {
		testkit.Must(t, nc.FlushTimeout(testkit.Patience))
		err := nc.LastError()
		unmapped := strings.NewReplacer("_RELAY.coppice.", "", "$JS.API.STREAM.LIST", "coppice.sys.direct.API.STREAM.LIST")
		return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(unmapped.Replace(err.Error()), fmt.Sprintf("%s to %q", verb, subject))
	}
	for _, c := range []struct{ subject, publishers, subscribers string }{
		{"coppice.inbox", "admin publisher", "admin"},
		{"coppice.inbox.coppice", "", "admin"},
		{"_RELAY.other.coppice.inbox", "admin", ""},
		{"coppice.sys.direct.API.STREAM.LIST", "admin", ""},
		{"$SRV.PING", "admin", "admin"},
		{"coppice.ask", "admin publisher", "admin"},
		{"coppice.answer.n>1", "", "admin subscriber"},
		{"coppice.reply.x.y", "admin subscriber", "admin"},
		{"coppice.take.bounded.x", "admin bounded", "admin"},
		{"coppice.credit", "admin publisher", "admin"},
		{"orders.new", "admin publisher", "admin"},
		{"coppice.where.n>1", "", "admin subscriber"},
		{"coppice.ch.country=IE.x", "", "admin subscriber"},
		{"coppice.obj.x", "", "admin subscriber"},
		{"coppice.bid.x", "", "admin subscriber"},
		{"coppice.rejected", "", "admin subscriber"},
		{"coppice.to.subscriber.x", "", "admin subscriber"},
		{"coppice.to.bounded.x", "", "admin bounded"},
		{"coppice.confirm.x", "admin subscriber", "admin"},
		{"coppice.api.status", anyRole, "admin"},
		{"coppice.admin.x", anyRole, "admin"},
		{"coppice.link.north.x", "peer", "peer"},
		{"coppice.link.south.x", "", ""},
		{"coppice.sys.gate.coppice.api.status", "", ""},
		{"coppice.sys.node.coppice.api.status", "", ""},
		{"_INBOX.x.y", "admin", "admin"},
		{"_INBOX.hello.x", "admin", anyRole},
		{"_REPLIES.bounded.x", "admin", "admin bounded"},
		{"_REPLIES.~broker.x", "", ""},
		{"$JS.API.STREAM.NAMES", "admin", "admin"},
		{"$JS.API.CONSUMER.INFO.COPPICE_DURABLE_subscriber.x", "admin subscriber", "admin"},
		{"$JS.API.CONSUMER.MSG.NEXT.COPPICE_DURABLE_bounded.x", "admin bounded", "admin"},
		{"$JS.ACK.COPPICE_DURABLE_bounded.x.1.1.1.1.0", "admin bounded", "admin"},
		{"$JS.API.CONSUMER.CREATE.COPPICE_INBOX", "admin", "admin"},
		{"$JS.API.DIRECT.GET.COPPICE_INBOX", "admin", "admin"},
		{"coppice.dead.bounded.x", "", "admin bounded"},
		{"$KV.COPPICE_LEASE.holder", "admin", "admin"},
		{"elsewhere", "admin", "admin"},
	} {
		testkit.Must(t, nc.Publish(c.subject, []byte("{}")))
		if got, want := !refused("Publish", c.subject), slices.Contains(strings.Fields(c.publishers), user); got != want {
			t.Errorf("%s may publish on %s: %v, want %v", user, c.subject, got, want)
		}
		sub, err := nc.SubscribeSync(c.subject)
		testkit.Must(t, err)
		if got, want := !refused("Subscription", c.subject), slices.Contains(strings.Fields(c.subscribers), user); got != want {
			t.Errorf("%s may subscribe to %s: %v, want %v", user, c.subject, got, want)
		}
		testkit.Must(t, sub.Unsubscribe())
	}
	for _, wide := range []string{">", "*.>", "coppice.>", "coppice.to.*.*", "_INBOX.>", "_INBOX.*.*", "_REPLIES.*.>"} {
		_, err := nc.SubscribeSync(wide)
		testkit.Must(t, err)
		if user != "admin" && !refused("Subscription", wide) {
			t.Errorf("%s may subscribe to %s", user, wide)
		}
	}
	nc.Close()
}

// apiCalls returns every subject of the API, with the roles that its handler asks for.
func apiCalls(t *testing.T, b *Broker) map[string]string {
	t.Helper()
	nc := b.node.Conn
	replies, err := nc.SubscribeSync(nc.NewInbox())
	testkit.Must(t, err)
	testkit.Must(t, nc.PublishRequest("$SRV.INFO", replies.Subject, nil))
	calls := map[string]string{}
	for range b.node.Server.Subscribers("$SRV.INFO") {
		reply, err := replies.NextMsg(testkit.Patience)
		testkit.Must(t, err)
		var info micro.Info
		testkit.Must(t, json.Unmarshal(reply.Data, &info))
		for _, endpoint := range info.Endpoints {
			calls[endpoint.Metadata["subject"]] = endpoint.Metadata["role"]
		}
	}
	for subject, role := range calls {
		if strings.HasPrefix(subject, wire.AdminPrefix) && role != "admin" {
			t.Errorf("%s is open to %s", subject, role)
		}
	}
	for _, subject := range []string{wire.DeclareSubject, wire.StartSubject, wire.ChangeSubject, wire.RenewSubject, wire.EndSubject} {
		if calls[subject] != "subscriber" {
			t.Errorf("%s is open to %q", subject, calls[subject])
		}
	}
	return calls
}

func checkRoleCalls(t *testing.T, user string, nc *nats.Conn, calls map[string]string) {
	t.Helper()
	ctx := testkit.Context(t)
	wire.UseOwnInbox(ctx, nc)
	for subject, roles := range calls {
		// A handler that admits the caller goes on to refuse this body, so nothing is changed. The headers claim to be admin.
		reply, err := nc.RequestMsgWithContext(ctx, &nats.Msg{Subject: subject, Data: []byte("["), Header: nats.Header{
			server.ClientInfoHdr: {`{"user":"admin"}`}, "Coppice-Caller": {`{"user":"admin"}`},
		}})
		testkit.Must(t, err)
		want := "403"
		if user == "admin" || strings.Contains(roles, usersByRole[user].Roles[0]) {
			want = "400"
		}
		if got := reply.Header.Get(wire.HeaderServiceErrorCode); got != want {
			t.Errorf("%s calling %s got %s, want %s: %s", user, subject, got, want, reply.Data)
		}
	}
}
