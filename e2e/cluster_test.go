package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

// The short version kills the lease holder. The long one goes on to kill each node in turn, three times over.
func TestASiteIsExactAndOutlivesItsNodes(t *testing.T) {
	t.Parallel()
	// A killed node closes its routes at once. The long ping interval keeps a starved one from passing for dead.
	l := startSite(t, "ping_interval: 30s")
	durable := l.addDurable()
	l.load()
	l.eventually("rewrites", func() bool { return l.rewrites >= 10 })
	if told := l.check(); told > 0 {
		t.Errorf("%d subscribers had gaps with no fault", told)
	}

	victims := []int{l.holder()}
	if testkit.Long() {
		victims = append(victims, slices.Repeat([]int{0, 1, 2}, 3)...)
	}
	for _, victim := range victims {
		l.nodes[victim].kill()
		l.resumes("a kill")
		told := l.check()
		l.nodes[victim].restart()
		if told += l.check(); told > 0 {
			t.Errorf("%d subscribers had gaps, though the site retains messages", told)
		}
	}
	l.checkDurable(durable)
}

func TestAHolderPausedPastItsLeaseIsDeposed(t *testing.T) {
	t.Parallel()
	l := startSite(t, "")
	durable := l.addDurable()
	l.load(nats.PingInterval(time.Second)) // so that clients leave the paused node
	l.check()

	paused := l.holder()
	logged := len(l.nodes[paused].stderr.String())
	stays, err := nats.Connect(l.nodes[paused].url)
	testkit.Must(t, err)
	defer stays.Close()
	l.nodes[paused].signal(syscall.SIGSTOP)
	testkit.Must(t, stays.Publish(wire.Inbox, []byte(`{"kind":-1}`)))
	l.resumes("a pause")
	l.nodes[paused].signal(syscall.SIGCONT)
	testkit.Eventually(t, "the holder to stand down", func() bool { return strings.Contains(l.nodes[paused].stderr.String()[logged:], "lost the lease") })
	l.holder()
	l.check()

	// What waited in the paused node is out of its place in the stream, unless an election lost it. Whoever resumes is told.
	for _, resuming := range []bool{true, false} {
		testkit.Eventually(t, fmt.Sprint("a gap only for who is resuming: ", resuming), func() bool {
			stored, told := replayLate(t, l.nodes[(paused+1)%3].url, resuming)
			return told == resuming || !stored
		})
	}
	l.checkDurable(durable)
}

// replayLate reports whether a replay has the message of kind -1, and a gap for late messages.
func replayLate(t *testing.T, url string, resuming bool) (stored, told bool) {
	nc, err := nats.Connect(url)
	testkit.Must(t, err)
	defer nc.Close()
	var declared wire.Declared
	request := wire.Declare{Filter: "kind == -1", Notices: true, Start: wire.Start{After: new(uint64), Resuming: resuming}}
	testkit.Must(t, wire.Call(testkit.Context(t), nc, wire.DeclareSubject, request, &declared))
	sub, err := nc.SubscribeSync(declared.Subject)
	testkit.Must(t, err)
	testkit.Must(t, wire.Call(testkit.Context(t), nc, wire.StartSubject, wire.Named{ID: declared.ID}, nil))
	for {
		m, err := sub.NextMsg(testkit.Patience)
		testkit.Must(t, err)
		var notice wire.Notice
		if m.Header.Get(wire.HeaderNotice) == "" {
			stored = true
		} else if testkit.Must(t, json.Unmarshal(m.Data, &notice)); notice.Kind == wire.NoticeCaughtUp {
			return stored, told
		}
		told = told || notice.Reason == sorter.LateReason
	}
}

// holder waits until all three nodes are in reach and one holds the lease, and returns that one.
func (l *siteLoad) holder() (holder int) {
	l.t.Helper()
	testkit.Eventually(l.t, "three nodes with one holder", func() bool {
		ctx, cancel := context.WithTimeout(l.t.Context(), 10*time.Second)
		defer cancel()
		status, err := l.admin.Status(ctx, 0, 1)
		var nodes []operator.NodeStatus
		if err != nil || json.Unmarshal(status.Sections["nodes"], &nodes) != nil || len(nodes) != 3 {
			return false
		}
		holds := func(n operator.NodeStatus) bool { return n.Holder }
		holder = slices.IndexFunc(nodes, holds)
		return holder >= 0 && !slices.ContainsFunc(nodes[holder+1:], holds)
	})
	return holder
}

// resumes waits until publishes are acknowledged, live subscribers get them, and the durable interest grows again. It
// logs how long that took, which is mostly JetStream's elections.
func (l *siteLoad) resumes(after string) {
	l.t.Helper()
	began := time.Now()
	l.flows()
	live, first := time.Since(began), uint64(0)
	testkit.Eventually(l.t, "the durable interest to grow", func() bool {
		ctx, cancel := context.WithTimeout(l.t.Context(), time.Second+time.Since(began)/10)
		defer cancel()
		all, err := l.admin.Durables(ctx)
		if err != nil || len(all) != 1 {
			return false
		}
		if first == 0 {
			first = all[0].Waiting
		}
		return all[0].Waiting > first
	})
	l.t.Logf("after %s, live delivery resumed in %v and durable sorting in %v", after, live.Round(100*time.Millisecond), time.Since(began).Round(100*time.Millisecond))
}

func (l *siteLoad) addDurable() client.DurableInfo {
	durable, err := l.admin.AddDurable(testkit.Context(l.t), client.Durable{Name: "all", Filter: "kind != 0"})
	testkit.Must(l.t, err)
	return durable
}

// checkDurable ends the load, and finds each acknowledged message that matches stored once, in its publisher's order.
func (l *siteLoad) checkDurable(durable client.DurableInfo) {
	l.t.Helper()
	l.stop()
	var due [3][]siteMessage
	for p, acknowledged := range l.acknowledged {
		due[p] = slices.DeleteFunc(slices.Clone(acknowledged), func(m siteMessage) bool { return m.Kind == 0 })
	}
	nc, err := nats.Connect(l.nodes[0].url)
	testkit.Must(l.t, err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	testkit.Must(l.t, err)
	var stream jetstream.Stream
	testkit.Eventually(l.t, "the durable interest's stream", func() bool {
		stream, err = js.Stream(l.t.Context(), durable.Stream)
		return err == nil
	})
	stored := map[siteMessage]bool{}
	for sequence := uint64(1); len(due[0])+len(due[1])+len(due[2]) > 0; {
		var msg *jetstream.RawStreamMsg
		testkit.Eventually(l.t, fmt.Sprintf("the message after %d, with %d, %d and %d due", len(stored), len(due[0]), len(due[1]), len(due[2])), func() bool {
			msg, err = stream.GetMsg(l.t.Context(), sequence, jetstream.WithGetMsgSubject(wire.DurablePrefix+"*."+durable.Name))
			return err == nil
		})
		sequence = msg.Sequence + 1
		var m siteMessage
		if err := json.Unmarshal(msg.Data, &m); err != nil || m.Kind == 0 || stored[m] {
			l.t.Fatalf("the durable interest holds %s (twice: %v)", msg.Data, stored[m])
		}
		stored[m] = true
		// Any other is one that was never acknowledged, or is out of order and so leaves its turn unanswered.
		if next := due[m.Publisher]; len(next) > 0 && next[0] == m {
			due[m.Publisher] = next[1:]
		}
	}
	l.t.Logf("%d messages stored, through %d rewrites", len(stored), l.rewrites)
}
