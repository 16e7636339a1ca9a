// Package board is the blackboard: it holds tasks, matches them, and keeps each deal and its money in step.
//
// It is pure. The caller gives it a clock and a book, calls it from one goroutine at a time, and after each call stores
// the Changes together with the book's, in one atomic step.
package board

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/btree"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/catalogue"
)

// Config is what a Board needs.
type Config struct {
	Site string
	Now  func() time.Time
	Book *ledger.Book
	// Alias makes a name that nobody can trace.
	Alias func() string
	// Linked reports whether any other site can be reached, and Logins whether callers are who they say.
	Linked, Logins func() bool
	// MayTrade reports whether one of this site's owners still may.
	MayTrade func(owner string) bool
	// Barred, if set, says why another site may buy nothing here, or returns nil.
	Barred func(site string) error
	// Lease is how long an attended task outlives its owner's last call.
	Lease time.Duration
	// Grace is the least time that a seller gets to deliver.
	Grace time.Duration
	// Keep is how long an ended task is remembered.
	Keep time.Duration
	// MaxTasks and MaxTasksEach bound the tasks that have not ended, in all and for one owner.
	MaxTasks, MaxTasksEach int
}

// A Viewer is who calls. Name is empty for an admin who acts for nobody in particular.
type Viewer struct {
	Name  string
	Admin bool
	// Bounded is true for one who may see nothing but its own.
	Bounded bool
}

func (v Viewer) owns(owner string) bool { return v.Admin || v.Name == owner }

// A Board is one site's market.
type Board struct {
	config    Config
	catalogue *catalogue.Catalogue
	index     *index

	// now is the clock as of the present call, and stamp the last time stamp handed out, in Unix nanoseconds.
	now, stamp int64

	tasks map[string]*Task
	byAge *btree.BTreeG[*Task]
	named map[[2]string]*Task
	// live counts each owner's tasks that have not ended.
	live  map[string]int
	ended []ending
	// evaluating holds the open tasks by the function that they name, and barred those that a policy held back.
	evaluating map[string]map[*Task]bool
	barred     map[*Task]bool
	alarms     alarms
	counts     struct{ live, requests, offers, proxies int }

	deals   map[string]*Deal
	dealLog *btree.BTreeG[*Deal]
	queue   *btree.BTreeG[job]

	// eased holds the offers whose backlog fell during this call, which a function may now accept.
	eased []*Task

	// news is when an offer last changed, and abroad counts the requests that are roaming.
	news   int64
	abroad int
	round  round

	log     eventLog
	changes Changes
	dirty   map[*Task]bool
}

// Changes are what a call left for the caller to do.
type Changes struct {
	// Records are to be stored by key, in order; a nil value deletes. They are valid until the next call.
	Records []Record
	Events  []client.MarketEvent
	// Touched names the tasks that changed, or that have new jobs.
	Touched []string
	// Errands names the deals that need work which the board cannot do: see Errand.
	Errands []string
	// Roaming names the requests that should visit the other sites.
	Roaming []string
}

// A Record is a value that New needs back after a restart.
type Record struct {
	Key   string
	Value any
}

// New returns the Board that the stored records describe. It empties stored as it reads.
func New(config Config, stored map[string][]byte) (*Board, error) {
	b := &Board{
		config: config, index: newIndex(),
		tasks: map[string]*Task{}, named: map[[2]string]*Task{}, live: map[string]int{},
		evaluating: map[string]map[*Task]bool{}, barred: map[*Task]bool{},
		deals: map[string]*Deal{}, dirty: map[*Task]bool{},
		byAge:   btree.NewG(treeDegree, func(x, y *Task) bool { return earlier(x, y) < 0 }),
		dealLog: btree.NewG(treeDegree, func(x, y *Deal) bool { return x.Stamp < y.Stamp }),
		queue:   btree.NewG(treeDegree, job.before),
		log:     eventLog{totals: totals{Events: map[string]int64{}, Topics: map[string]int64{}}},
	}
	b.catalogue = catalogue.New(b.index)
	b.now = config.Now().UnixNano()
	b.news = b.now
	return b, b.restore(stored)
}

// Drain returns what has changed since the last Drain.
func (b *Board) Drain() Changes {
	eased := b.eased
	b.eased = nil
	b.giveTurns(slices.Compact(eased))
	changes := b.changes
	b.changes = Changes{}
	if len(b.dirty) > 0 {
		for _, t := range slices.SortedFunc(maps.Keys(b.dirty), earlier) {
			changes.Touched = append(changes.Touched, t.ID)
			if b.tasks[t.ID] == t {
				changes.Records = append(changes.Records, Record{taskPrefix + t.ID, t})
			}
		}
		b.dirty = map[*Task]bool{}
	}
	changes.Records = append(changes.Records, b.log.add(changes.Events)...)
	return changes
}

func (b *Board) time() time.Time { return timeOf(b.now) }

func timeOf(nanoseconds int64) time.Time {
	if nanoseconds == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanoseconds).UTC()
}

// nextStamp is later than every stamp before it, even if the clock stands still or steps back.
func (b *Board) nextStamp() int64 {
	b.stamp = max(b.now, b.stamp+1)
	return b.stamp
}

func earlier(x, y *Task) int {
	if x.Stamp != y.Stamp {
		return cmp.Compare(x.Stamp, y.Stamp)
	}
	return strings.Compare(x.ID, y.ID)
}

func (b *Board) find(v Viewer, id string) (*Task, error) {
	if t := b.tasks[id]; t != nil && v.owns(t.Owner) && t.Site == "" {
		return t, nil
	}
	return nil, wire.Errorf(wire.CodeNotFound, "you have no task %q; `coppice market tasks` lists them", id)
}

func invalid(format string, args ...any) error {
	return wire.Errorf(wire.CodeBadRequest, format, args...)
}
