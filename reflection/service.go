package reflection

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/interceptors"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/seen"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

// A service runs reflection in a broker. On every node it samples the traffic of each space, follows the stored tree and
// answers questions about it. On the lease holder it also runs the engine, and stores what that decides.
type service struct {
	node   *node.Node
	bucket jetstream.KeyValue
	spaces map[wire.Space]*space
	names  *names
}

// A space is the tree of one kind of message, and what is known of its traffic and interests.
type space struct {
	name    wire.Space
	node    *node.Node
	log     *slog.Logger
	sorter  *sorter.Sorter
	bucket  jetstream.KeyValue
	metrics *metrics
	// names is nil but for the events.
	names *names
	// veilKey is for a tree that has none yet.
	veilKey string
	// leading says that this node holds the lease. changed is rung when that, the record or the settings change.
	leading atomic.Bool
	changed chan struct{}
	// refusals says why each subject of a plain subscriber is not served.
	refusals atomic.Pointer[map[string]string]
	measured atomic.Pointer[measurement]

	// following lets one record at a time be put in force.
	following sync.Mutex
	record    atomic.Pointer[storedTree]
	// sorted is the tree that the sorter has last taken.
	sorted *hierarchy.Tree

	// thinking guards the engine and its interceptors. A policy may hold it for as long as its timeout.
	thinking     sync.Mutex
	engine       *engine
	installed    map[string]func()
	intercepting atomic.Pointer[map[string]interceptors.Publisher]
	logged       []policyState
	settings     atomic.Pointer[settings]

	demand  demand
	traffic traffic
	rates   leafRates
}

// settings are the parts of the config that requests need, without waiting for the engine.
type settings struct {
	admin      hierarchy.Administrator
	vocabulary Vocabulary
	fields     Fields
	off        bool
	round      time.Duration
	checkAfter time.Duration
	// linger is how long a held channel outlasts its subscribers.
	linger time.Duration
}

// administrator returns what applies changes to the tree. Where logins have roles, it veils what came from filters.
func (sp *space) administrator() hierarchy.Administrator {
	admin := sp.settings.Load().admin
	if sp.node.Policy().HasRoles() {
		admin.Veil = hierarchy.Veil{Key: sp.veilKey, Policy: monitorName}
	}
	return admin
}

// Start is how package broker runs this part. It puts the stored trees in force, and returns what switches and tunes
// the policies while the broker runs.
func Start(ctx context.Context, n *node.Node, config Config) (reconfigure func(Config) error, err error) {
	s := &service{node: n, spaces: map[wire.Space]*space{}, names: &names{node: n}}
	metrics := newMetrics(n.Metrics)
	for _, name := range wire.Spaces() {
		sp := &space{name: name, node: n, log: n.Log.With("space", name), sorter: n.Sorters[name], metrics: metrics}
		sp.veilKey, sp.changed = rand.Text(), make(chan struct{}, 1)
		sp.traffic.catalogue, sp.traffic.arrived, sp.traffic.drawn = seen.New(n.Limits), make(chan struct{}, 1), make(chan struct{}, 1)
		sp.installed, sp.rates.peers = map[string]func(){}, map[string]reading{}
		if sp.engine, err = newEngine(string(name), config, n.Limits); err != nil {
			return nil, err
		}
		sp.sorted = hierarchy.New()
		sp.record.Store(&storedTree{tree: sp.sorted})
		metrics.show(name, sp.record.Load())
		s.spaces[name] = sp
	}
	s.spaces[wire.Events].names, s.names.changed = s.names, s.spaces[wire.Events].changed
	if err := s.open(ctx); err != nil {
		return nil, err
	}
	if err := s.configure(config); err != nil {
		return nil, err
	}
	n.OnStop(n.Interests.Watch(s.watch))
	n.Interests.AddStage(s.warn)
	for _, sp := range s.spaces {
		n.Go(sp.observe)
		n.Go(sp.keep)
		n.OnRights(func() { loop.Ring(sp.changed) })
	}
	if n.Cluster != nil {
		if err := s.joinCluster(); err != nil {
			return nil, err
		}
	}
	n.Chore("reflection", s.lead)
	n.Status("tree", s.status)
	return s.configure, s.serve()
}

func (s *service) serve() error {
	return s.node.Serve("tree", "The tree of channels, and how filters are served",
		inTurn(wire.TreeSubject, access.Subscriber, s.tree),
		inTurn(wire.HistorySubject, access.Subscriber, s.history),
		inTurn(wire.FieldsSubject, access.Subscriber, s.fields),
		inTurn(wire.ExplainSubject, access.Subscriber, s.explain),
		inTurn(wire.PlanSubject, access.Admin, s.plan),
		inTurn(wire.PinSubject, access.Admin, s.pin),
		inTurn(wire.UnpinSubject, access.Admin, s.unpin),
		inTurn(wire.NameSubject, access.Admin, s.name),
		inTurn(wire.UnnameSubject, access.Admin, s.unname))
}

func (s *service) configure(config Config) error {
	named, err := config.namedChannels(s.node.Limits)
	if err != nil {
		return err
	}
	s.names.configure(named)
	for _, sp := range s.spaces {
		if err := sp.configure(config); err != nil {
			return err
		}
	}
	return nil
}

func (sp *space) configure(config Config) error {
	sp.thinking.Lock()
	defer sp.thinking.Unlock()
	if err := sp.engine.Configure(config); err != nil {
		return err
	}
	round := 500 * time.Millisecond
	if most := config.Limits.RewritesPerMinute; most > 0 {
		round = min(max(time.Minute/time.Duration(most), 10*time.Millisecond), round)
	}
	sp.settings.Store(&settings{
		admin: sp.engine.Administrator(), vocabulary: slices.Clone(config.Vocabulary), fields: config.Fields, off: config.Off,
		round: round, checkAfter: sp.engine.config.CheckAfter, linger: sp.engine.linger(),
	})
	loop.Ring(sp.changed)
	if sp.name == wire.Events {
		sp.intercept()
	}
	return nil
}

// intercept keeps one link in the chain for each policy that intercepts. A link that stays is pointed at the new policy
// rather than replaced, so that no message passes a reload without it, or meets it twice.
func (sp *space) intercept() {
	wanted := sp.engine.Interceptors()
	sp.intercepting.Store(&wanted)
	for name, remove := range sp.installed {
		if wanted[name] == nil {
			remove()
			delete(sp.installed, name)
		}
	}
	for _, policy := range sp.engine.Policies(time.Now()) {
		if name := policy.Name; wanted[name] != nil && sp.installed[name] == nil {
			sp.installed[name] = sp.node.Chain.Add("of policy "+name, func(m *filter.Message) error {
				if intercept := (*sp.intercepting.Load())[name]; intercept != nil {
					return intercept(m)
				}
				return nil
			})
		}
	}
}

func (s *service) space(name wire.Space) (*space, error) {
	parsed, err := wire.ParseSpace(string(name))
	if err != nil {
		return nil, wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	return s.spaces[parsed], nil
}

// spaceOf returns the space whose traffic an interest wants. A durable one names a space of its own, fed by the events.
func spaceOf(in *interest.Interest) wire.Space {
	if in.Space == wire.Objects || in.Space == wire.Bids || in.Space == wire.Answers {
		return in.Space
	}
	return wire.Events
}

// watch runs under the lock of the table of interests, so it only takes note.
func (s *service) watch(before, after *interest.Interest) {
	in := cmp.Or(after, before)
	sp := s.spaces[spaceOf(in)]
	if sp == nil { // requests have no tree
		return
	}
	begun := after != nil && (before == nil || before.Source != after.Source || before.Live() != after.Live())
	if begun {
		sp.traffic.welcome(in.ID)
	}
	if begun || after == nil || before.Subscribers != after.Subscribers || before.CanMigrate() != after.CanMigrate() ||
		before.Bound != after.Bound {
		sp.demand.changes.Add(1)
		sp.demand.note(before, after)
	}
}

// status also brings the unknown counts up to date, as the interests are listed next.
func (s *service) status(_ context.Context, caller access.Caller) (any, error) {
	var all []operator.TreeStatus
	for _, name := range wire.Spaces() {
		sp := s.spaces[name]
		sp.drawSoon()
		r := sp.record.Load()
		status := operator.TreeStatus{
			Space: name, Version: r.tree.Version(), Leaves: r.tree.Leaves(), Pins: len(r.tree.Pins()), Policies: sp.policies(caller),
		}
		if sp.names != nil {
			status.Named = len(sp.names.all())
		}
		status.Subscribers, status.Subjects = sp.plainStatus(caller)
		all = append(all, status)
	}
	if caller.Bound != nil {
		return nil, nil
	}
	return all, nil
}

// policies returns their states as the lease holder last stored them. A problem may quote anything, so it is for admins.
func (sp *space) policies(caller access.Caller) []client.PolicyState {
	states := slices.Clone(sp.record.Load().Policies)
	for i := range states {
		if !caller.Is(access.Admin) || caller.Bound != nil {
			states[i].Problem = ""
		}
	}
	return states
}
