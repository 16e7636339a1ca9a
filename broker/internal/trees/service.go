// Package trees runs reflection in a broker. On every node it samples the traffic of each space, follows the stored
// tree and answers questions about it. On the lease holder it also runs the engine, and stores what that decides.
package trees

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/interceptors"
	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/seen"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/reflection"
)

// A Service looks after the trees of one node.
type Service struct {
	host   *part.Host
	bucket jetstream.KeyValue
	spaces map[wire.Space]*space
	peers  func() int
}

// A space is the tree of one kind of message, and what is known of its traffic and interests.
type space struct {
	name      wire.Space
	host      *part.Host
	log       *slog.Logger
	sorter    *sorter.Sorter
	bucket    jetstream.KeyValue
	metrics   *metrics
	clustered bool

	// following lets one record at a time be put in force.
	following sync.Mutex
	record    atomic.Pointer[record]

	// thinking guards the engine and its interceptors. A policy may hold it for as long as its timeout.
	thinking     sync.Mutex
	engine       *reflection.Engine
	installed    map[string]func()
	intercepting atomic.Pointer[map[string]interceptors.Publisher]
	logged       []reflection.PolicyState
	settings     atomic.Pointer[settings]

	demand  demand
	traffic traffic
	meter   meter
}

// settings are the parts of the config that requests need, without waiting for the engine.
type settings struct {
	admin      hierarchy.Administrator
	vocabulary reflection.Vocabulary
	round      time.Duration
}

// Start puts the stored trees in force, and serves them until the host stops. peers counts the other live nodes of
// the site, and is nil outside a cluster.
func Start(ctx context.Context, host *part.Host, config reflection.Config, peers func() int) (*Service, error) {
	var err error
	s := &Service{host: host, peers: peers, spaces: map[wire.Space]*space{}}
	metrics := newMetrics(host.Metrics)
	for _, name := range wire.Spaces() {
		sp := &space{name: name, host: host, log: host.Log.With("space", name), sorter: host.Sorters[name], metrics: metrics, clustered: peers != nil}
		sp.traffic.catalogue, sp.traffic.arrived = seen.New(host.Limits), make(chan struct{}, 1)
		sp.installed, sp.meter.peers = map[string]func(){}, map[string]reading{}
		if sp.engine, err = reflection.NewEngine(string(name), config, host.Limits); err != nil {
			return nil, err
		}
		sp.record.Store(&record{tree: hierarchy.New()})
		metrics.show(name, sp.record.Load())
		s.spaces[name] = sp
	}
	if err := s.open(ctx); err != nil {
		return nil, err
	}
	if err := s.Configure(config); err != nil {
		return nil, err
	}
	host.OnStop(host.Interests.Watch(s.watch))
	host.Interests.AddStage(s.warn)
	for _, sp := range s.spaces {
		host.Go(sp.observe)
	}
	if peers != nil {
		if err := s.joinCluster(); err != nil {
			return nil, err
		}
	}
	host.Duty("reflection", s.lead)
	host.Status("tree", s.status)
	return s, s.serve()
}

func (s *Service) serve() error {
	return s.host.Serve("tree", "The tree of channels, and how filters are served",
		api.Handle(wire.TreeSubject, api.Subscriber, s.tree),
		api.Handle(wire.HistorySubject, api.Subscriber, s.history),
		api.Handle(wire.FieldsSubject, api.Subscriber, s.fields),
		api.Handle(wire.ExplainSubject, api.Subscriber, s.explain),
		api.Handle(wire.PlanSubject, api.Admin, s.plan),
		api.Handle(wire.PinSubject, api.Admin, s.pin),
		api.Handle(wire.UnpinSubject, api.Admin, s.unpin))
}

// Configure switches and tunes the policies while the broker runs.
func (s *Service) Configure(config reflection.Config) error {
	for _, sp := range s.spaces {
		if err := sp.configure(config); err != nil {
			return err
		}
	}
	return nil
}

func (sp *space) configure(config reflection.Config) error {
	sp.thinking.Lock()
	defer sp.thinking.Unlock()
	if err := sp.engine.Configure(config); err != nil {
		return err
	}
	round := 500 * time.Millisecond
	if most := config.Limits.RewritesPerMinute; most > 0 {
		round = min(max(time.Minute/time.Duration(most), 10*time.Millisecond), round)
	}
	sp.settings.Store(&settings{sp.engine.Administrator(), slices.Clone(config.Vocabulary), round})
	if sp.name == wire.Events {
		sp.install()
	}
	return nil
}

// install keeps one link in the chain for each policy that intercepts. A link that stays is pointed at the new policy
// rather than replaced, so that no message passes a reload without it, or meets it twice.
func (sp *space) install() {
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
			sp.installed[name] = sp.host.Chain.Add("of policy "+name, func(m *filter.Message) error {
				if intercept := (*sp.intercepting.Load())[name]; intercept != nil {
					return intercept(m)
				}
				return nil
			})
		}
	}
}

func (s *Service) space(name wire.Space) (*space, error) {
	parsed, err := wire.ParseSpace(string(name))
	if err != nil {
		return nil, wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	return s.spaces[parsed], nil
}

// spaceOf returns the space whose traffic an interest wants. A durable one names a space of its own, fed by the events.
func spaceOf(in *interest.Interest) wire.Space {
	if in.Space == wire.Objects || in.Space == wire.Bids {
		return in.Space
	}
	return wire.Events
}

// watch runs under the lock of the table of interests, so it only takes note.
func (s *Service) watch(before, after *interest.Interest) {
	in := cmp.Or(after, before)
	sp := s.spaces[spaceOf(in)]
	begun := after != nil && (before == nil || before.Source != after.Source || before.Live() != after.Live())
	if begun {
		sp.traffic.welcome(in.ID)
	}
	if begun || after == nil || before.Subscribers != after.Subscribers || before.CanMigrate() != after.CanMigrate() {
		sp.demand.changes.Add(1)
		if shapesTree(in) || before != nil && shapesTree(before) {
			sp.demand.revision.Add(1)
		}
	}
}

// status also brings the unknown counts up to date, as the interests are listed next.
func (s *Service) status(_ context.Context, caller api.Caller) (any, error) {
	var all []wire.TreeStatus
	for _, name := range wire.Spaces() {
		sp := s.spaces[name]
		sp.drawSoon()
		r := sp.record.Load()
		all = append(all, wire.TreeStatus{
			Space: name, Version: r.tree.Version(), Leaves: r.tree.Leaves(), Pins: len(r.tree.Pins()), Policies: sp.policies(caller),
		})
	}
	if caller.Bound != nil {
		return nil, nil
	}
	return all, nil
}

// policies returns their states as the lease holder last stored them. A problem may quote anything, so it is for admins.
func (sp *space) policies(caller api.Caller) []wire.PolicyState {
	states := slices.Clone(sp.record.Load().Policies)
	for i := range states {
		if !caller.Is(api.Admin) || caller.Bound != nil {
			states[i].Problem = ""
		}
	}
	return states
}
