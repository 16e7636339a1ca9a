package tap

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// A rig is a hub that beats only when told to, as one that is starved does, and the host of another node.
type rig struct {
	*Hub
	host *part.Host
	// gaps counts those reported while the node had its tap. An earlier one would come before the loss was over.
	gaps atomic.Int32
}

func newRig(t *testing.T) *rig {
	s, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	testkit.Must(t, err)
	s.Start()
	t.Cleanup(s.Shutdown)
	testkit.Eventually(t, "the server", func() bool { return s.ReadyForConnections(testkit.Patience) })
	conn, err := nats.Connect("", nats.InProcessServer(s))
	testkit.Must(t, err)
	t.Cleanup(conn.Close)

	r := &rig{host: &part.Host{Node: "other", Log: testkit.Log(t), Interests: new(interest.Table)}}
	r.Hub = &Hub{Conn: conn, Node: "holder", Gap: func(string) {
		if r.tapped() {
			r.gaps.Add(1)
		}
	}}
	sub, err := r.Listen()
	testkit.Must(t, err)
	r.host.Go(func(ctx context.Context) {
		for ctx.Err() == nil {
			if msg, err := sub.NextMsgWithContext(ctx); err == nil {
				r.receive(msg.Data)
			}
		}
	})
	t.Cleanup(r.host.Stop)
	r.Set("feed", "n > 0")
	return r
}

func (r *rig) tapped() bool { return r.host.Interests.Get(idPrefix+"feed") != nil }

func TestANodeThatGaveUpOnItsHubReportsTheLossWhenItComesBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, err := Follow(r.host, r.Conn, filter.Limits{}, func() {})
	if testkit.Must(t, err); !r.tapped() {
		t.Fatal("the node began without the hub's filter")
	}
	testkit.Eventually(t, "the node to give up", func() bool { return !r.tapped() })
	if gaps := r.gaps.Load(); gaps > 0 {
		t.Fatalf("%d gaps before anything was missed", gaps)
	}
	r.beat()
	testkit.Eventually(t, "a gap", func() bool { return r.gaps.Load() > 0 })
}

func TestANodeThatSortedBeforeItsHubAnsweredReportsTheLoss(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.mu.Lock()
	_, err := Follow(r.host, r.Conn, filter.Limits{}, func() {})
	r.mu.Unlock()
	testkit.Must(t, err)
	testkit.Eventually(t, "a gap", func() bool { return r.gaps.Load() > 0 })
}
