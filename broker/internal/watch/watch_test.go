package watch

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/natstest"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestTheFirstBatchAfterADozeMeetsEverySubscription(t *testing.T) {
	s := natstest.Start(t, &server.Options{})
	nc := natstest.Connect(t, s)

	table := new(interest.Table)
	w := New(Config{Server: s, Account: s.GlobalAccount, Interests: table, MaxInterests: 10, Log: testkit.Log(t)})
	w.Attach(map[wire.Space]*sorter.Sorter{})
	old, err := nc.SubscribeSync(wire.Where("n == 1"))
	testkit.Must(t, err)
	testkit.Must(t, nc.Flush())
	w.scan()

	// One takes the other's place, so the number of subscriptions gives nothing away.
	w.quiet.Store(dozeAfter + 1)
	testkit.Must(t, old.Unsubscribe())
	_, err = nc.SubscribeSync(wire.Where("n == 2"))
	testkit.Must(t, err)
	testkit.Must(t, nc.Flush())
	w.CatchUp()
	if all := table.All(); len(all) != 1 || all[0].Subject != wire.Where("n == 2") {
		t.Errorf("the interests are %+v", all)
	}
	if len(w.roused) == 0 {
		t.Error("the poller was left dozing")
	}
}
