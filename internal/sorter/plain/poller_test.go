package plain

import (
	"testing"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestTheFirstBatchAfterADozeMeetsEverySubscription(t *testing.T) {
	s, err := natsd.Start(natsd.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()})
	testkit.Must(t, err)
	defer s.Close()
	nc := natstest.Connect(t, s.NATS())

	table := new(interest.Table)
	p := New(Config{Server: s, Interests: table, MaxInterests: 10, Log: testkit.Log(t)})
	p.Attach(map[wire.Space]*sorter.Sorter{})
	old, err := nc.SubscribeSync(wire.Where("n == 1"))
	testkit.Must(t, err)
	testkit.Must(t, nc.Flush())
	p.scan()

	// One takes the other's place, so the number of subscriptions gives nothing away.
	p.quiet.Store(dozeAfter + 1)
	testkit.Must(t, old.Unsubscribe())
	_, err = nc.SubscribeSync(wire.Where("n == 2"))
	testkit.Must(t, err)
	testkit.Must(t, nc.Flush())
	p.CatchUp()
	if all := table.All(); len(all) != 1 || all[0].Subject != wire.Where("n == 2") {
		t.Errorf("the interests are %+v", all)
	}
	if len(p.roused) == 0 {
		t.Error("the poller was left dozing")
	}
}
