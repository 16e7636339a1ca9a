package durable

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

// kind is that of the durable interests in the table of interests.
const kind interest.Kind = "durable"

// A keeper sorts the inbox stream into all the site's durable interests, in one pass. The lease holder runs it.
//
// What it holds in memory is only a snapshot of the user streams. After any failure it throws that away and reads them again.
type keeper struct {
	service *service
	sorted  progress
	// busy says that there are interests to sort for.
	busy atomic.Bool
	// added is signalled when there is a new interest to sort for.
	added chan struct{}
	// stirred is signalled when an interest that is behind may be able to go on.
	stirred chan struct{}
	claims  claims
	queues  *queues
	// burying guards letters, and is held while dead letters are stored, counted or taken out. Take it before mu.
	burying sync.Mutex
	letters *stream.Writer

	// mu guards all below, and is held while a batch is sorted and stored.
	mu     sync.Mutex
	writer *stream.Writer
	// snapshot is nil when the user streams must be read again.
	snapshot *snapshot
	// listed is what the keeper has put in the table of interests.
	listed map[string]bool
	// forwarders are by the IDs of their interests. unstarted is signalled when there is a new one.
	forwarders map[string]*forwarder
	unstarted  chan struct{}
}

func (svc *service) addKeeper() {
	d := node.AddDuty(svc.node, node.Work[*keeper]{Name: "the durable interests", Run: svc.keep})
	d.Serve("durable", "Add, change, list and remove durable interests",
		node.HandleOnDuty(d, wire.DurableAddSubject, access.Subscriber, (*keeper).add),
		node.HandleOnDuty(d, wire.DurableUpdateSubject, access.Subscriber, (*keeper).update),
		node.HandleOnDuty(d, wire.DurableRemoveSubject, access.Subscriber, (*keeper).remove),
		node.HandleOnDuty(d, wire.DurableListSubject, access.Subscriber, (*keeper).list),
		node.HandleOnDuty(d, wire.DurableDeadSubject, access.Subscriber, (*keeper).listDead),
		node.HandleOnDuty(d, wire.DurableRedriveSubject, access.Subscriber, (*keeper).redrive),
		node.HandleOnDuty(d, wire.DurablePurgeSubject, access.Subscriber, (*keeper).purge),
		node.HandleOnDuty(d, wire.DurableRewindSubject, access.Subscriber, (*keeper).rewind),
		node.HandleOnDuty(d, wire.BackupHoldSubject, access.Admin, (*keeper).hold))
	svc.node.OnRights(func() {
		if k, running := d.Current(); running {
			k.putDown() // the next snapshot has the filters that now bound the owners
		}
	})
	svc.keeper, svc.countQueue = d, node.AtHolder(d, "queue-count", (*keeper).countQueue)
	svc.node.Metrics.MustRegister(&backlogCollector{service: svc})
	keep := node.AtHolder(d, "durable-terminate", (*keeper).buryTerminated)
	svc.node.Go(func(ctx context.Context) { svc.keepTerminated(ctx, keep) })
}

// keep runs a keeper until ctx ends.
func (svc *service) keep(ctx context.Context, ready func(*keeper) func()) error {
	svc.holds.reset()
	writer, err := svc.node.Store.NewWriter("durable sorting")
	if err != nil {
		return err
	}
	defer writer.Close()
	letters, err := svc.node.Store.NewWriter("dead letters")
	if err != nil {
		return err
	}
	defer letters.Close()
	k := &keeper{
		service: svc, writer: writer, letters: letters, added: make(chan struct{}, 1), stirred: make(chan struct{}, 1),
		listed: map[string]bool{}, forwarders: map[string]*forwarder{}, unstarted: make(chan struct{}, 1),
	}
	k.queues = newQueues(k)
	if err := k.with(ctx, k.recall); err != nil {
		return err
	}
	defer k.unlistAllBut(nil)
	defer k.putDown()
	if k.queues.line, err = openTakeLine(ctx, svc.node, k.queues.route); err != nil {
		return err
	}
	defer k.queues.line.Close()
	defer ready(k)()
	var workers sync.WaitGroup
	for _, work := range []func(context.Context){k.run, k.catchUp, k.tend, k.buryDead, k.forward, k.queues.run} {
		workers.Go(func() { work(ctx) })
	}
	workers.Wait()
	return nil
}

// recall takes back what was in flight when a broker that stands alone stopped. In a cluster the workers may still have it.
func (k *keeper) recall(ctx context.Context, p *snapshot) error {
	if k.service.node.Cluster != nil {
		return nil
	}
	for _, s := range p.streams {
		if err := s.recall(ctx); err != nil {
			return err
		}
	}
	return nil
}

// putDown saves the cursors, so that what matched nothing is not read again, and throws the snapshot away.
func (k *keeper) putDown() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.snapshot != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = k.save(ctx, 0) // what is not saved is sorted again
	}
	k.forget()
}

func (k *keeper) forget() {
	if k.snapshot != nil {
		k.snapshot.discard()
		k.writer.Begin()
		k.snapshot = nil
	}
}

// with runs work on the snapshot, under the lock. If work fails, other than by a refusal, the snapshot is thrown away.
// In a cluster the loss of a node ends work's context, since what was sent to that node will never be answered.
func (k *keeper) with(ctx context.Context, work func(context.Context, *snapshot) error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	steady := ctx
	if nodes := k.service.node.Cluster; nodes != nil {
		var cancel context.CancelFunc
		steady, cancel = nodes.UntilLoss(ctx)
		defer cancel()
	}
	var err error
	if k.snapshot == nil {
		err = k.load(steady)
	}
	if err == nil {
		err = work(steady, k.snapshot)
	}
	if err == nil || isRefusal(err) {
		return err
	}
	k.forget()
	loop.Ring(k.added)
	if steady.Err() != nil && ctx.Err() == nil {
		return errInterrupted
	}
	return err
}

// compile makes a record's entry for the table of interests.
func (k *keeper) compile(r record) (*interest.Interest, error) {
	return interest.Compile(interest.Spec{
		ID: r.ID, Kind: kind, Space: wire.Durables, Source: r.Filter, Bound: r.Bound, Owner: r.Owner, Name: r.Name,
		Subscribers: 1, Local: r.Local, Terms: wire.Terms{Delay: wire.Duration(r.Delay), Price: r.Price},
	}, k.service.node.Limits.Again())
}

// compileStored suspends an interest whose filter the limits no longer allow, so that it stops no other.
func (k *keeper) compileStored(r *openStream, stored record) *interest.Interest {
	in, err := k.compile(stored)
	if err != nil {
		k.suspend(r, stored, fmt.Sprintf("the filter is suspended because it is no longer allowed: %v", err))
		stored.Filter, stored.Bound = "true", ""
		in, _ = k.compile(stored) // the simplest of filters
	}
	return in
}

func (k *keeper) suspend(r *openStream, stored record, reason string) {
	k.service.node.Log.Warn("suspended a durable interest", "name", stored.Name, "owner", stored.Owner, "reason", reason)
	r.note(stored.Name, func(t *losses) { t.Suspended = reason })
}

// install starts sorting for an interest, or goes on with its new record.
func (k *keeper) install(r *openStream, stored record, in *interest.Interest) *member {
	p, m := k.snapshot, r.members[stored.Name]
	if m == nil {
		m = &member{stream: r, subject: r.copySubject(stored.Name)}
		r.members[stored.Name] = m
		p.members++
	}
	listed := *in
	listed.Suspended = r.Losses[stored.Name].Suspended
	k.service.node.Interests.Put(&listed)
	k.listed[stored.ID] = true
	m.record, m.interest, m.stall, m.usage.fullAt = stored, &listed, nil, time.Time{}
	m.forwarder, m.queue = k.forwarderOf(stored), k.queues.put(target{r.userStream, stored})
	p.matcher.Remove(m.pattern)
	if m.isBehind() {
		loop.Ring(k.stirred)
	} else if listed.Suspended == "" {
		m.pattern = p.matcher.Add(in.Filter, m)
	}
	return m
}

func (k *keeper) uninstall(m *member) {
	k.snapshot.matcher.Remove(m.pattern)
	k.snapshot.members--
	delete(m.stream.members, m.Name)
	k.unlist(m.ID)
}

func (k *keeper) unlist(id string) {
	delete(k.listed, id)
	k.service.node.Interests.Remove(id)
	k.queues.drop(id)
}

func (k *keeper) unlistAllBut(present map[string]bool) {
	for id := range k.listed {
		if !present[id] {
			k.unlist(id)
		}
	}
}
