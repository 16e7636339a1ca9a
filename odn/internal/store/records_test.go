package store

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/badlink"
)

func TestASaveThatIsAnsweredLateHolds(t *testing.T) {
	routes := []string{testkit.Address(t), testkit.Address(t)}
	var s *server.Server
	for i, route := range routes {
		address := netip.MustParseAddrPort(route)
		s = natstest.Start(t, &server.Options{
			ServerName: fmt.Sprint("n", i), JetStream: true, Routes: server.RoutesFromStr("nats://" + routes[1-i]),
			Cluster: server.ClusterOpts{Name: "site", Host: address.Addr().String(), Port: int(address.Port())},
		})
	}
	link, ctx := badlink.New(t, s.ClientURL()).Delay(0), testkit.Context(t)
	nc, err := nats.Connect(link.URL(), nats.Timeout(testkit.Patience))
	testkit.Must(t, err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	testkit.Must(t, err)
	state := &stream.Store{JS: js, Replicas: len(routes)}
	open := func() *Records {
		r, err := OpenRecords(ctx, state, func(string, []byte) error { return nil })
		testkit.Must(t, err)
		return r
	}
	holder := open()
	testkit.Must(t, holder.Save(ctx, "key", 1))
	deposed := open()

	link.Delay(1100 * time.Millisecond) // a request is repeated after a second
	testkit.Must(t, holder.Save(ctx, "key", 2))
	link.Delay(0)
	if err := deposed.Save(ctx, "key", 2); err == nil {
		t.Error("a node wrote over a revision that it did not know")
	}
	testkit.Must(t, holder.Save(ctx, "key", 3))
}
