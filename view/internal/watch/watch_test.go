package watch

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
	"github.com/coppice-mq/coppice/view/internal/table"
)

// A rig is a view with no store, and an outlet that keeps the first letter of each event by subject.
type rig struct {
	t        *testing.T
	table    *table.Table
	post     *Post
	set      *Set
	rejoined atomic.Int64
	// backlog is that of the subject "stuck", and looks counts how often it was asked for.
	backlog, looks atomic.Int64

	mu     sync.Mutex
	events map[string]string
}

func newRig(t *testing.T) *rig {
	id, err := filter.ParseField("id")
	testkit.Must(t, err)
	r := &rig{t: t, events: map[string]string{}}
	r.table = table.New(table.Rules{Filter: r.parse("true"), Key: []filter.Field{id}, Quota: table.Quota{Keys: 1 << 20, Bytes: 1 << 30, RecordBytes: 1 << 20}})
	r.post = NewPost(r, filter.Limits{})
	r.set = r.post.NewSet(r.table)
	t.Cleanup(func() {
		r.set.Close()
		r.post.Close()
	})
	return r
}

func (r *rig) Write(commands []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, message := range strings.Split(string(commands), "HPUB ")[1:] {
		subject, _, _ := strings.Cut(message, " ")
		_, event, _ := strings.Cut(message, raw.HeaderStart+wire.HeaderEvent+": ")
		r.events[subject] += strings.NewReplacer("ready", ".", "reset", "!").Replace(event[:5])[:1]
	}
}

func (r *rig) Backlog(_ context.Context, subject string) int64 {
	if subject != "stuck" {
		return 0
	}
	r.looks.Add(1)
	return r.backlog.Load()
}

func (r *rig) Limit(string, int) int { return 2 << 20 }

func (r *rig) parse(source string) *filter.Filter {
	f, err := filter.Parse(source)
	testkit.Must(r.t, err)
	return f
}

func (r *rig) join(subject, payer, source string) *Watch {
	w := r.post.NewWatch(Spec{Subject: subject, Payer: payer, Counters: new(interest.Counters), Rejoin: func() { r.rejoined.Add(1) }, Ended: func() {}})
	r.t.Cleanup(func() { w.End(nil) })
	r.set.Join(w, r.parse(source), nil, "")
	return w
}

func (r *rig) put(format string, args ...any) {
	testkit.Must(r.t, r.table.Take(time.Time{}, filter.Message{Payload: fmt.Appendf(nil, format, args...)}))
	r.table.Page()
	r.set.Route(r.table.Changes(), time.Time{})
}

func (r *rig) sent(subject string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.events[subject]
}

func (r *rig) await(subject, want string) {
	r.t.Helper()
	testkit.Eventually(r.t, subject+" to be sent "+want, func() bool { return len(r.sent(subject)) >= len(want) })
	if got := r.sent(subject); got != want {
		r.t.Fatalf("%s was sent %s, want %s", subject, got, want)
	}
}

func TestAPayerBeyondItsShareLagsAloneAndComesBack(t *testing.T) {
	r, list := newRig(t), "["+strings.Repeat("1,", 149)+"1]"
	const costly = "none(a, any(b, # == -1 || # == -2 || # == -3 || # == -4 || # + 1 == 0 || # + 2 == 0 || # + 3 == 0 || # + 4 == 0))"
	slow := r.join("slow", "costly", costly+" && n > 0")
	r.join("sibling", "costly", "true")
	r.join("other", "frugal", "true")
	for n := range 3 {
		r.put(`{"id":1,"n":%d,"a":%s,"b":%[2]s}`, n, list)
	}
	l := r.set.lanes["costly"]
	if l == nil || len(r.set.lanes) != 1 {
		t.Fatalf("the lanes are %v", r.set.lanes)
	}
	release := make(chan struct{})
	r.set.enqueue("costly", 0, func(*router) { <-release })
	r.set.Refilter(slow, r.parse("n == 3"))
	r.put(`{"id":1,"n":3}`)
	r.await("other", ".euuu")
	r.await("slow", ".eu")
	close(release)
	r.await("slow", ".eul.e")
	r.await("sibling", ".euuu")

	testkit.Eventually(t, "the lane to be idle", l.isIdle)
	l.opened = l.opened.Add(-laneTime)
	r.put(`{"id":1,"n":4}`)
	if r.await("slow", ".eul.el"); len(r.set.lanes) > 0 {
		t.Error("the lane stays open")
	}

	r.set.openLane("costly")
	r.set.enqueue("costly", mostQueued+1, func(*router) { <-t.Context().Done() })
	r.put(`{"id":1,"n":3}`)
	r.await("slow", ".eul.el!")
	r.await("other", ".euuuuu")
	testkit.Eventually(t, "both watches to ask for a snapshot", func() bool { return r.rejoined.Load() == 2 })
}

func TestASnapshotWaitsForAConnectionThatIsBehind(t *testing.T) {
	const records = 20
	r := newRig(t)
	for id := range records {
		r.put(`{"id":%d,"pad":%q}`, id, strings.Repeat("x", stretch/4))
	}
	r.backlog.Store(mostBacklog + 1)
	r.join("stuck", "one", "true")
	r.join("reading", "one", "true")
	whole := strings.Repeat("e", records) + "."
	r.await("reading", whole)
	testkit.Eventually(t, "a few looks at the backlog", func() bool { return r.looks.Load() > 3 })
	if sent := r.sent("stuck"); len(sent) > 5 {
		t.Fatalf("a connection that takes nothing was sent %s", sent)
	}
	r.put(`{"id":0}`)
	r.backlog.Store(0)
	r.await("stuck", whole+"u")
}
