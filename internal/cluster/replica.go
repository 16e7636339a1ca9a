package cluster

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/internal/sorter/interest"
)

// rememberEnded is how long an ended interest is remembered, so that an older word of it does not bring it back. One
// that comes back later than that lapses with its lease.
const rememberEnded = time.Minute

// A record is the state of an interest that was declared through the API, or of a feed. Any node may change the first;
// the later version wins. Only its home changes or sends a feed, and the copies last while that node is in reach.
type record struct {
	ID string `json:"id"`
	version
	// Spec is nil once the interest has ended.
	Spec *interest.Spec `json:"spec,omitempty"`
}

type version struct {
	Clock  uint64 `json:"clock"`
	Writer string `json:"writer"`
	// Home is where the subscriber last declared or renewed the interest, and so, as a rule, where it is connected.
	Home string `json:"home,omitempty"`
}

func (v version) after(other version) bool {
	return cmp.Or(cmp.Compare(v.Clock, other.Clock), cmp.Compare(v.Writer, other.Writer)) > 0
}

func (r record) size() int {
	if r.Spec == nil {
		return 0
	}
	return len(r.Spec.Source) + len(r.Spec.Bound) + len(r.Spec.Name) + len(r.Spec.Suspended)
}

type known struct {
	version
	current *interest.Interest // nil once ended
	since   time.Time          // the last renewal, or the end
}

// A replica keeps this node's table in step with the others'.
type replica struct {
	node     string
	config   Config
	changed  func()
	applying atomic.Pointer[application]
	// tap is the Sink of the copies of other nodes' feeds.
	tap tap

	mu     sync.Mutex
	clock  uint64
	known  map[string]*known
	unsent map[string]bool
	swept  time.Time
}

// A tap passes messages to a Sink, once there is one.
type tap struct{ sink atomic.Pointer[interest.Sink] }

// Take implements interest.Sink.
func (t *tap) Take(m *interest.Message, matched []*interest.Interest) {
	if sink := t.sink.Load(); sink != nil {
		(*sink).Take(m, matched)
	}
}

// Lose implements interest.Sink.
func (t *tap) Lose(payer string, count uint64) {
	if sink := t.sink.Load(); sink != nil {
		(*sink).Lose(payer, count)
	}
}

// TapFeeds has sink take what matches the other nodes' feeds here.
func (c *Cluster) TapFeeds(sink interest.Sink) { c.replica.tap.sink.Store(&sink) }

func (r *replica) isCopy(in *interest.Interest) bool { return in != nil && in.Sink == &r.tap }

// dropFeeds drops the copies of a lost node's feeds. If it comes back, so do they, with its snapshot.
func (r *replica) dropFeeds(node string) {
	for _, in := range r.homedAt(node) {
		if r.isCopy(in) {
			r.config.Interests.Remove(in.ID)
		}
	}
}

// An application is another node's change on its way into the table, which watch must not send back.
type application struct {
	record
	interest *interest.Interest
}

func newReplica(node string, config Config, changed func()) *replica {
	return &replica{node: node, config: config, changed: changed, known: map[string]*known{}, unsent: map[string]bool{}}
}

// watch runs under the table's lock, so known always agrees with the table.
func (r *replica) watch(before, after *interest.Interest) {
	in := cmp.Or(after, before)
	if in.Kind != interest.API && (in.Kind != interest.Feed || in.Relayed) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	k := r.known[in.ID]
	if k == nil {
		k = new(known)
		r.known[in.ID] = k
	}
	lapsed := after == nil && (r.isCopy(in) || in.Lease > 0 && time.Since(k.since) >= in.Lease-heartbeat)
	renewed := after != nil && (before == nil || before.Renewals != after.Renewals)
	k.current = after
	if renewed || after == nil {
		k.since = time.Now()
	}

	switch remote := r.applying.Load(); {
	case remote != nil && remote.ID == in.ID && remote.interest == after && remote.after(k.version):
		k.version = remote.version
	case lapsed:
		// Each node finds that out for itself. One that was cut off must not end what the others saw renewed.
		delete(r.known, in.ID)
		delete(r.unsent, in.ID)
	case r.isCopy(in):
	default:
		r.clock++
		k.Clock, k.Writer = r.clock, r.node
		if renewed {
			k.Home = r.node
		}
		r.unsent[in.ID] = true
		r.changed()
	}
}

// take returns the records that have changed here since the last call, or all of them.
func (r *replica) take(all bool) []record {
	r.mu.Lock()
	defer r.mu.Unlock()
	ids := maps.Keys(r.unsent)
	if all {
		ids = maps.Keys(r.known)
	}
	var records []record
	for id := range ids {
		k := r.known[id]
		if r.isCopy(k.current) {
			continue
		}
		next := record{ID: id, version: k.version}
		if k.current != nil {
			next.Spec = &k.current.Spec
		}
		records = append(records, next)
	}
	r.unsent = map[string]bool{}
	return records
}

// apply takes another node's records. Only one goroutine calls it.
func (r *replica) apply(records []record) {
	defer r.applying.Store(nil)
	for _, next := range records {
		current, newer := r.admit(next)
		if !newer {
			continue
		}
		if next.Spec == nil {
			r.applying.Store(&application{record: next})
			r.config.Interests.Remove(next.ID)
			continue
		}
		in, err := r.compile(*next.Spec, current)
		if err != nil {
			r.config.Log.Error("cannot serve an interest that another node accepted; give every node the same limits",
				"interest", next.ID, "node", next.Writer, "error", err)
			continue
		}
		r.applying.Store(&application{next, in})
		r.config.Interests.Put(in)
	}
}

// admit reports whether next changes the table, and returns the interest that it replaces.
func (r *replica) admit(next record) (current *interest.Interest, newer bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.clock = max(r.clock, next.Clock)
	k := r.known[next.ID]
	switch {
	case k != nil && !next.after(k.version):
		return nil, false
	case k != nil && k.current != nil:
		return k.current, true
	case next.Spec == nil:
		r.known[next.ID] = &known{version: next.version, since: time.Now()}
		return nil, false
	}
	return nil, true
}

// compile keeps the parsed filter through a renewal, so that the sorter has nothing to do.
func (r *replica) compile(spec interest.Spec, current *interest.Interest) (*interest.Interest, error) {
	if spec.Kind == interest.Feed {
		limits := r.config.Limits.Again()
		limits.FilterBytes = math.MaxInt32 // it has grown by the bounds of the sites on its way, and its home has checked it
		f, err := limits.Parse(spec.Source)
		return &interest.Interest{Spec: spec, Filter: f, Sink: &r.tap}, err
	}
	if current == nil || current.Source != spec.Source || current.Bound != spec.Bound {
		return interest.Compile(spec, r.config.Limits.Again())
	}
	in := *current
	in.Spec = spec
	return &in, nil
}

// forget lets go of interests that ended long enough ago.
func (r *replica) forget(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.swept) < rememberEnded/4 {
		return
	}
	r.swept = now
	maps.DeleteFunc(r.known, func(id string, k *known) bool {
		return k.current == nil && !r.unsent[id] && now.Sub(k.since) > rememberEnded
	})
}

// homedAt returns the interests whose home is among homes.
func (r *replica) homedAt(homes ...string) (found []*interest.Interest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, k := range r.known {
		if k.current != nil && slices.Contains(homes, k.Home) {
			found = append(found, k.current)
		}
	}
	return found
}

// reportGap tells the subscribers whose home is among homes. Every other node does the same for its own.
func (c *Cluster) reportGap(reason string, homes ...string) {
	for _, in := range c.replica.homedAt(homes...) {
		c.sorters[in.Space].Notify(in.ID, in.Gap(reason))
	}
}

// IsHome reports whether an interest was last declared or renewed through this node.
func (c *Cluster) IsHome(id string) bool { return c.replica.home(id) == c.name }

func (r *replica) home(id string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if k := r.known[id]; k != nil {
		return k.Home
	}
	return ""
}
