package sorter

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// heavy is a term that holds for each numbered message, and that a heavy one cannot pay for.
const heavy = `text not matches "[x-z]{300}"`

// A lagRig is a sorter whose lanes can be held still.
type lagRig struct {
	*rig
	t    *testing.T
	sent int
}

func newLagRig(t *testing.T, lagBytes int) *lagRig {
	t.Parallel()
	return &lagRig{rig: newRig(t, Config{LagBytes: lagBytes}), t: t}
}

// hold keeps every lane from working until release is called.
func (r *lagRig) hold() (release func()) {
	for range cap(r.lag.turns) {
		r.lag.turns <- struct{}{}
	}
	release = sync.OnceFunc(func() {
		for range cap(r.lag.turns) {
			<-r.lag.turns
		}
	})
	r.t.Cleanup(release)
	return release
}

// publish sorts numbered messages with so many bytes of text.
func (r *lagRig) publish(count, bytes int) {
	for range count {
		r.sent++
		payload := fmt.Appendf(nil, `{"n":%d,"k":%d,"text":%q}`, r.sent, r.sent%2, strings.Repeat("a", bytes))
		r.Sort(interest.Message{Message: filter.Message{Subject: wire.Inbox, Payload: payload}})
		clear(payload) // as the door uses its buffer again
	}
}

func (r *lagRig) publishHeavy() { r.publish(1, 40_000) }

func (r *lagRig) refilter(id, source string) {
	f, err := filter.Parse(source)
	testkit.Must(r.t, err)
	r.table.Update(id, func(in *interest.Interest) { in.Source, in.Filter = source, f })
}

// expect checks what each subject has had since the last call: the numbers of messages, and the kinds of notices.
func (r *lagRig) expect(want map[string]string) {
	r.t.Helper()
	got := map[string]string{}
	for _, m := range r.received(r.t) {
		var body struct{ N, Lost int }
		_ = json.Unmarshal(m.Data, &body)
		what := m.Header.Get(wire.HeaderNotice) + m.Header.Get(wire.HeaderServiceErrorCode)
		if n := body.N + body.Lost; n > 0 {
			what += fmt.Sprint(n)
		}
		subject := strings.TrimPrefix(m.Subject, "coppice.")
		got[subject] = strings.TrimSpace(got[subject] + " " + what)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Fatalf("got  %v\nwant %v", got, want)
	}
}

func (r *lagRig) declare(id, payer, source string, edit func(*interest.Interest)) {
	in, err := interest.Compile(interest.Spec{ID: id, Space: wire.Events, Subject: "coppice." + id, Payer: payer, Source: source, Notices: true}, filter.Limits{})
	testkit.Must(r.t, err)
	if edit != nil {
		edit(in)
	}
	r.table.Put(in)
}

func TestOnlyTheOwnerLagsAndEverythingReachesItInOrder(t *testing.T) {
	r := newLagRig(t, 0)
	release := r.hold()
	r.declare("neighbour", "ann", `n > k`, nil)
	r.declare("indexed", "bob", `k == 0`, nil)
	r.declare("changed", "bob", heavy, nil)
	r.declare("ended", "bob", heavy+` && n > 0`, nil)
	r.declare("thinned", "bob", heavy+` && n > -1`, func(in *interest.Interest) {
		field, _ := filter.ParseField("k")
		in.Terms.Rate, in.Per = 0.001, []filter.Field{field}
	})
	r.publish(1, 1)
	r.publishHeavy()
	r.publish(1, 1)
	r.Notify("changed", wire.Notice{Kind: wire.NoticeGap})
	r.refilter("changed", `k == 1`)
	r.publish(2, 1)
	r.Notify("ended", wire.Notice{Kind: wire.NoticeEnded})
	r.table.Remove("ended")
	r.declare("ended", "bob", `true`, nil)
	r.expect(map[string]string{"neighbour": "2 3 4 5", "indexed": "2 4", "changed": "1", "ended": "1 ended", "thinned": "1"})
	if c := r.Counts(); c.Lagging != 1 || c.LagBytes < 40_000 {
		t.Errorf("the counts are %+v", c)
	}

	release()
	r.CatchUp(testkit.Context(t))
	r.expect(map[string]string{"changed": "2 3 gap 5", "thinned": "2"})
	if c := r.Counts(); c.LagBytes != 0 || c.Unmatched != 0 || c.Suspensions != 0 {
		t.Errorf("the counts are %+v", c)
	}
}

func TestAnOwnerThatLagsTooFarIsToldOfAGapInItsPlace(t *testing.T) {
	r := newLagRig(t, 100_000)
	release := r.hold()
	r.declare("api", "bob", heavy, nil)
	r.declare("stock", "bob", heavy, func(in *interest.Interest) { in.Notices = false })
	r.declare("resumes", "bob", heavy, func(in *interest.Interest) { in.Resumes = true })
	r.publish(1, 1)
	r.publish(3, 40_000)
	r.declare("late", "bob", heavy+` && n > 0`, nil)
	r.publish(1, 33_000)
	release()
	r.CatchUp(testkit.Context(t))
	r.expect(map[string]string{"api": "1 gap2 4 5", "stock": "1 429 4 5", "resumes": "1 reset 4 5", "late": "5"})
	if skipped := r.Counts().Skipped; skipped != 2 || r.table.Get("api").Counters.Dropped.Load() != 2 {
		t.Errorf("%d messages were counted", skipped)
	}
}

func TestAStopTellsThoseWhoStillLagOfAGap(t *testing.T) {
	r := newLagRig(t, 0)
	r.declare("endless", "bob", `text matches "[a-z]{1000}[a-z]{1000}[a-z]{1000}[0-9]"`, nil)
	r.publish(3, 1_000_000) // minutes of work
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	r.CatchUp(ctx)
	r.expect(map[string]string{"endless": "gap3"})
}

func TestAnInterestLeavesItsCoverWhileItLagsAndReturnsOnceItIsCalm(t *testing.T) {
	r := newLagRig(t, 0)
	release := r.hold()
	r.splitOnK(t)
	for _, id := range []string{"bob", "cat", "dan"} {
		r.declare(id, id, `k == 0`, func(in *interest.Interest) { in.Migrate, in.Started = true, true })
		r.Confirm(wire.Confirm{ID: id, Offer: 1}, nil)
	}
	r.expect(map[string]string{"bob": "offer marker", "cat": "offer marker", "dan": "offer marker"})
	r.lock()
	r.divert(new(job), []filter.Deferral[*entry]{{Value: r.entries["bob"], Payer: "bob"}})
	r.unlock()
	r.publish(2, 1)
	r.splitOnK(t)
	r.Confirm(wire.Confirm{ID: "bob", Offer: 1}, nil)
	r.expect(map[string]string{"bob": "offer", "ch.k=0._a": "2"})

	release()
	testkit.Eventually(t, "the lane to end", func() bool { return r.Counts().Lagging == 0 })
	r.publish(2, 1)
	r.Confirm(wire.Confirm{ID: "bob", Offer: 3}, nil)
	r.publish(2, 1)
	r.expect(map[string]string{"bob": "2 offer 4 marker", "ch.k=0._a": "4 6"})
	if unmatched := r.Counts().Unmatched; unmatched != 3 {
		t.Errorf("%d messages were unmatched", unmatched)
	}
}

// A diary is a Sink that notes what it is given.
type diary struct{ lines []string }

func (d *diary) Take(m *interest.Message, matched []*interest.Interest) {
	var ids []string
	for _, in := range matched {
		ids = append(ids, in.ID)
	}
	slices.Sort(ids)
	d.lines = append(d.lines, fmt.Sprint(m.Serial, ids))
}

func (d *diary) Lose(payer string, count uint64) {
	d.lines = append(d.lines, fmt.Sprint(payer, " lost ", count))
}

func TestAPayersSinksLagTogetherAndTakeEachMessageOnce(t *testing.T) {
	r := newLagRig(t, 100_000)
	release, d := r.hold(), new(diary)
	sunk := func(in *interest.Interest) { in.Sink = d }
	r.declare("b1", "b", heavy, sunk)
	r.declare("b2", "b", `k == 1`, sunk)
	r.declare("c", "c", `k == 1`, sunk)
	r.publish(3, 40_000)
	r.Behind("b", func() { d.lines = append(d.lines, "behind b") })
	r.Behind("c", func() { d.lines = append(d.lines, "behind c") })
	r.declare("b3", "b", `true`, sunk)
	r.publish(2, 1)
	if !r.Lags("b") || r.Lags("c") {
		t.Error("the wrong payer lags")
	}
	release()
	r.CatchUp(testkit.Context(t))
	if want := []string{"1 [c]", "3 [c]", "behind c", "5 [c]", "b lost 2", "3 [b1 b2]", "behind b", "4 [b1 b3]", "5 [b1 b2 b3]"}; !slices.Equal(d.lines, want) {
		t.Errorf("got %q", d.lines)
	}
}

func TestInterestsComeAndGoWhileTheirOwnersLag(t *testing.T) {
	r := newLagRig(t, 0)
	const messages = 300
	want := map[string]string{}
	for n := 1; n <= messages; n++ {
		if id := fmt.Sprint("i", n); n%10 == 1 {
			r.declare(id, fmt.Sprint(n%3), fmt.Sprintf(`%s && n %% 7 == %d && n > -%d`, heavy, n%7, n), nil)
			for next := n; next <= messages; next += 7 {
				want[id] = strings.TrimSpace(fmt.Sprint(want[id], " ", next))
			}
		}
		r.declare("passing", fmt.Sprint(n%3), `text matches "[x-z]{300}"`, nil)
		if n%50 == 20 {
			r.publishHeavy()
		} else {
			r.publish(1, 10)
		}
		r.table.Remove("passing")
	}
	r.CatchUp(testkit.Context(t))
	r.expect(want)
}
