package tap

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/natstest"
)

// A rig is a hub that beats only when told to, as one that is starved does, and the host of another node.
type rig struct {
	*Hub
	node *node.Node
	// gaps counts those reported while the node had its tap. An earlier one would come before the loss was over.
	gaps atomic.Int32
}

func newRig(t *testing.T) *rig {
	conn := natstest.Connect(t, natstest.Start(t, &server.Options{}))
	r := &rig{node: &node.Node{Name: "other", Kernel: node.Kernel{Group: new(loop.Group), Log: testkit.Log(t), Interests: new(interest.Table)}}}
	r.Hub = &Hub{Conn: conn, Node: "holder", Gap: func(string) {
		if r.tapped() {
			r.gaps.Add(1)
		}
	}}
	sub, err := r.Listen()
	testkit.Must(t, err)
	r.node.Go(func(ctx context.Context) {
		for ctx.Err() == nil {
			if msg, err := sub.NextMsgWithContext(ctx); err == nil {
				r.receive(msg.Data)
			}
		}
	})
	t.Cleanup(r.node.Stop)
	r.Set("feed", "n > 0")
	return r
}

func (r *rig) tapped() bool { return r.node.Interests.Get(idPrefix+"feed") != nil }

func TestANodeThatGaveUpOnItsHubReportsTheLossWhenItComesBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, err := Follow(r.node, r.Conn, filter.Limits{}, func() {})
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
	_, err := Follow(r.node, r.Conn, filter.Limits{}, func() {})
	r.mu.Unlock()
	testkit.Must(t, err)
	testkit.Eventually(t, "a gap", func() bool { return r.gaps.Load() > 0 })
}

func TestALossIsNotOverInTheMiddleOfARepeat(t *testing.T) {
	t.Parallel()
	gaps := 0
	h := &Hub{Conn: natstest.Connect(t, natstest.Start(t, &server.Options{})), Node: "holder", Gap: func(string) { gaps++ }}
	_, err := h.Listen()
	testkit.Must(t, err)
	begin := h.Set("feed", "n > 0") + 1
	_, err = h.Conn.Request(joinSubject, []byte("other"), testkit.Patience)
	testkit.Must(t, err)

	// The node has given up waiting for that answer, and sends a piece after each of the repeat's three updates.
	for i, step := range []struct {
		flags uint64
		gaps  int
	}{{flagLost, 0}, {0, 0}, {0, 1}} {
		h.receive(pieceHead("other", uint64(i)+1, begin+uint64(i), step.flags))
		if gaps != step.gaps {
			t.Fatalf("%d gaps after update %d, want %d", gaps, i+1, step.gaps)
		}
	}
}
