package sorter

import (
	"io"
	"log/slog"
	"net"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A rig is a sorter on a server of its own, and a client that hears all that it sends.
type rig struct {
	*Sorter
	table    *interest.Table
	client   *nats.Conn
	incoming chan *nats.Msg
}

func newRig(t *testing.T, config Config) *rig {
	t.Helper()
	ns := natstest.Start(t, &server.Options{})
	r := &rig{table: new(interest.Table), incoming: make(chan *nats.Msg, 1<<18)}
	config.Name, config.Space, config.MaxPayload = "_a", wire.Events, 1<<20
	config.Interests, config.Chain, config.Log = r.table, new(Chain), slog.New(slog.DiscardHandler)
	config.Dial = func(string) (net.Conn, error) {
		conn, err := net.Dial("tcp", ns.Addr().String())
		if err == nil {
			_, err = io.WriteString(conn, "CONNECT {\"verbose\":false,\"headers\":true}\r\n")
		}
		return conn, err
	}
	var err error
	r.Sorter, err = Start(config)
	testkit.Must(t, err)
	t.Cleanup(r.Close)
	r.client, err = nats.Connect(ns.ClientURL())
	testkit.Must(t, err)
	t.Cleanup(r.client.Close)
	_, err = r.client.ChanSubscribe("coppice.>", r.incoming)
	testkit.Must(t, err)
	testkit.Must(t, r.client.Flush())
	return r
}

// splitOnK puts in force a tree with channels for k == 0 and k == 1.
func (r *rig) splitOnK(t *testing.T) {
	field, err := filter.ParseField("k")
	testkit.Must(t, err)
	tree, err := hierarchy.Administrator{}.Apply(hierarchy.New(), "test", hierarchy.Plan{Root: hierarchy.ByValue(field, filter.IntValue(0), filter.IntValue(1))})
	testkit.Must(t, err)
	r.Rewrite(tree)
}

// received returns all that the sorter has sent since the last call.
func (r *rig) received(t *testing.T) (messages []*nats.Msg) {
	testkit.Must(t, r.Sync(testkit.Context(t)))
	testkit.Must(t, r.client.Flush())
	for len(r.incoming) > 0 {
		messages = append(messages, <-r.incoming)
	}
	return messages
}
