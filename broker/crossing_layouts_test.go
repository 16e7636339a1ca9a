package broker

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	crossingSource = "orders.new"
	// crossingStreamed is the subject of the stream that is sorted.
	crossingStreamed = "streamed.new"
)

// A place is a server that clients can connect to.
type place struct {
	name, url string
	// logins says that it asks for one. Without, everyone is one user, whom no filter bounds.
	logins bool
	// durables says that it offers durable interests in the messages published at the layout's first place, if that retains them.
	durables bool
	// broker, if set, is where an admin must connect instead.
	broker *place
	// streams, if set, is where users keep their streams instead.
	streams *place
}

func (p place) login(user string) []nats.Option {
	if !p.logins {
		return []nats.Option{nats.Timeout(testkit.Patience)}
	}
	return passwordOf(user)
}

func (p place) stock(t *testing.T, user string) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(p.url, p.login(user)...)
	testkit.Must(t, err)
	t.Cleanup(nc.Close)
	wire.UseOwnInbox(testkit.Context(t), nc)
	return nc
}

func (p place) client(t *testing.T, user string) *client.Client {
	t.Helper()
	c, err := client.Connect(p.url, p.login(user)...)
	testkit.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

// jetStream is that of the streams which users keep at a place.
func (p place) jetStream(t *testing.T) theirStreams {
	js, err := jetstream.New(cmp.Or(p.streams, &p).stock(t, "admin"))
	testkit.Must(t, err)
	return theirStreams{js, t}
}

func placeOf(name string, b *Broker) place {
	return place{name: name, url: b.URL(), logins: len(b.config.Users) > 0, durables: true}
}

// A layout starts brokers, each from a config of its own. Messages are published at the first place that it returns.
type layout struct {
	name  string
	start func(t *testing.T, config func() Config) []place
}

var layouts = []layout{
	{"one node without logins", func(t *testing.T, config func() Config) []place {
		open := config()
		open.Users, open.NATS = nil, NATSConfig{}
		return []place{placeOf("the node", startBroker(t, open))}
	}},
	{"a cluster", func(t *testing.T, config func() Config) []place {
		nodes, _ := startCluster(t, config())
		return []place{placeOf("the same node", nodes[0]), placeOf("another node", nodes[1])}
	}},
	{"two sites", func(t *testing.T, config func() Config) []place {
		near, far := config(), config()
		near.Site, far.Site, far.From, far.FromStream = "near", "far", nil, nil
		a := startBroker(t, near)
		far.Peers = []string{strings.Replace(a.URL(), "://", "://peer:secret-peer@", 1)}
		b := startBroker(t, far)
		testkit.Eventually(t, "the link", func() bool { return len(a.node.Mesh.Links())+len(b.node.Mesh.Links()) == 2 })
		return []place{placeOf("the same site", a), placeOf("another site", b)}
	}},
	{"attached", func(t *testing.T, config func() Config) []place {
		address, attached := testkit.Address(t), config()
		hub := startHub(t, address, "")
		attached.Attach, attached.Users["attached"] = "nats://"+address, User{Roles: []string{"publisher", "subscriber"}}
		attached.Share = []string{"round.*"} // for holdAtOnce
		b := startBroker(t, attached)
		testkit.Eventually(t, "the hub to hear of the broker", func() bool { return hub.GlobalAccount().SubscriptionInterest(wire.HelloSubject) })
		own := placeOf("the broker", b)
		theirs := place{name: "the attached NATS", url: hub.ClientURL(), broker: &own}
		own.streams = &theirs
		return []place{theirs, own}
	}},
}

// A crossing is one running layout.
type crossing struct {
	retained bool
	places   []place
	ways     []*wayIn
}

func newCrossing(t *testing.T, l layout, retained bool) *crossing {
	c := &crossing{retained: retained}
	c.places = l.start(t, func() Config {
		config := withPasswords(map[string]User{
			"admin": {Roles: []string{"admin"}}, "publisher": {Roles: []string{"publisher"}}, "subscriber": {Roles: []string{"subscriber"}},
			"bounded": {Roles: []string{"subscriber"}, Filter: `$header["Region"] == "eu"`}, "peer": {Roles: []string{"peer"}, Site: "far"},
		})
		config.From, config.Retention.Sync = []string{crossingSource}, "interval"
		config.Limits.Payload, config.Payloads = Size(crossingPayload), jobPayloads()
		config.Sites.Timeout, config.Sites.Feeds.Patience = testkit.Patience, testkit.Patience
		if retained {
			config.Retain, config.FromStream = time.Hour, []string{"STREAMED"}
			for _, user := range []string{"subscriber", "bounded"} {
				login := "{user: " + user + ","
				config.NATS.Config = strings.Replace(config.NATS.Config, login, login+` permissions: {publish: "forwarded.>"},`, 1)
			}
			config.NATS.Config = strings.Replace(config.NATS.Config, "{user: publisher,", `{user: publisher, permissions: {publish: "streamed.>"},`, 1)
		}
		return config
	})
	for _, open := range waysIn {
		if way := open(t, c); way != nil {
			c.ways = append(c.ways, way)
		}
	}
	return c
}

// status is that of the site at which messages are published.
func (c *crossing) status(t *testing.T) (status client.Status) {
	nc := c.places[0].stock(t, "admin")
	defer nc.Close()
	testkit.Must(t, wire.Call(testkit.Context(t), nc, wire.StatusSubject, wire.StatusRequest{Limit: 1}, &status))
	return status
}

// A wayIn is a way to publish.
type wayIn struct {
	name string
	// source is the subject, if that is not the inbox.
	source string
	// publish reports false if the publisher itself was told that the message was not sent.
	publish func(sent) bool
}

// waysIn each return nil where they do not apply.
var waysIn = []func(*testing.T, *crossing) *wayIn{
	func(t *testing.T, c *crossing) *wayIn {
		publish := rawPublisher(t, c.places[0])
		return &wayIn{name: "a plain publish", publish: func(m sent) bool { return publish(wire.Inbox, m, false) }}
	},
	func(t *testing.T, c *crossing) *wayIn {
		if !c.retained {
			return nil
		}
		publish := rawPublisher(t, c.places[0])
		return &wayIn{name: "an acknowledged publish", publish: func(m sent) bool { return publish(wire.Inbox, m, true) }}
	},
	func(t *testing.T, c *crossing) *wayIn {
		publish := rawPublisher(t, c.places[0])
		return &wayIn{
			name: "a source", source: crossingSource, publish: func(m sent) bool { return publish(crossingSource, m, false) },
		}
	},
	func(t *testing.T, c *crossing) *wayIn {
		if !c.retained {
			return nil
		}
		c.places[0].jetStream(t).add("STREAMED")
		publish := rawPublisher(t, c.places[0])
		return &wayIn{name: "a stream", source: crossingStreamed, publish: func(m sent) bool { return publish(crossingStreamed, m, true) }}
	},
	func(t *testing.T, c *crossing) *wayIn {
		publisher, ctx := c.places[0].client(t, "publisher"), testkit.Context(t)
		return &wayIn{name: "the Go client", publish: func(m sent) bool {
			err := publisher.Publish(ctx, []byte(m.payload), m.header)
			if errors.Is(err, nats.ErrBadHeaderMsg) {
				return false
			}
			err = errors.Join(err, publisher.Flush(ctx))
			refused := c.retained && m.fate == unmet
			if (err != nil) != (refused || m.fate == rejected) {
				t.Errorf("%s was answered with %v", m.name, err)
			}
			return !refused
		}}
	},
}

// rawClient can send any header, as the clients of some languages do. It yields the headers and payload of each answer.
func rawClient(t *testing.T, at place) (_ *raw.Conn, reply string, _ <-chan string) {
	reply, answers := wire.Replies("publisher")+"."+rand.Text(), make(chan string, 1)
	if !at.logins {
		reply = nats.NewInbox()
	}
	conn, err := raw.Open(raw.Config{
		Log:  testkit.Log(t),
		Dial: func(string) (net.Conn, error) { return net.Dial("tcp", strings.TrimPrefix(at.url, "nats://")) },
		Connected: func(conn *raw.Conn, _ bool) {
			hello := `CONNECT {"headers":true,"verbose":false,"user":"publisher","pass":"secret-publisher"}` + "\r\n"
			_ = conn.Write(raw.AppendSubscribe([]byte(hello), reply, 1))
		},
		Receive: func(_ *raw.Conn, frames []raw.Frame) {
			for _, f := range frames {
				answers <- string(f.Header) + string(f.Payload)
			}
		},
	})
	testkit.Must(t, err)
	t.Cleanup(conn.Close)
	return conn, reply, answers
}

// rawPublisher's function returns once the server has the message, or once that is acknowledged.
func rawPublisher(t *testing.T, at place) func(subject string, m sent, acknowledged bool) bool {
	conn, reply, answers := rawClient(t, at)
	ctx := testkit.Context(t)
	return func(subject string, m sent, acknowledged bool) bool {
		streamed := subject == crossingStreamed
		if acknowledged {
			subject += " " + reply
		}
		testkit.Must(t, conn.Write(raw.AppendPublish(nil, subject, filter.NewHeader(m.header), []byte(m.payload))))
		testkit.Must(t, conn.Flush(ctx))
		if !acknowledged {
			return true
		}
		select {
		case answer := <-answers:
			if streamed { // the stream takes or refuses it by rules of its own
				return !strings.Contains(answer, `"error"`)
			}
			if strings.Contains(answer, `"error"`) != (m.fate == rejected || m.fate == unmet) {
				t.Errorf("%s was answered with %s", m.name, answer)
			}
		case <-ctx.Done():
			t.Fatalf("%s was not acknowledged", m.name)
		}
		return m.fate != unmet
	}
}
