package durable

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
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
	inbox  *Inbox
	sorted progress
	// busy says that there are interests to sort for.
	busy atomic.Bool
	// added is signalled when there is a new interest to sort for.
	added chan struct{}
	turns turns
	// letters stores dead letters, for buryDead alone.
	letters *stream.Writer

	// mu guards all below, and is held while a batch is sorted and stored.
	mu     sync.Mutex
	writer *stream.Writer
	// snapshot is nil when the user streams must be read again.
	snapshot *snapshot
	// listed is what the keeper has put in the table of interests.
	listed map[string]bool
}

// A snapshot is the user streams, ready for sorting.
type snapshot struct {
	// discarded ends when the snapshot is thrown away.
	discarded context.Context
	discard   context.CancelFunc
	streams   map[string]*openStream
	matcher   *sorter.Matcher[*member]
	members   int
	// costly are the interests that the last message showed to be too costly.
	costly []*member
	// lines is room for the header lines of one copy.
	lines []byte
}

// An openStream is a user stream that is being sorted into.
type openStream struct {
	*userStream
	members map[string]*member
	copies  []pendingCopy
	// saved is the cursor's sequence as it is stored, and noted says that its losses have changed since.
	saved   uint64
	savedAt time.Time
	noted   bool
}

// A member is a durable interest that is being sorted into.
type member struct {
	record
	stream   *openStream
	subject  string
	interest *interest.Interest
	pattern  *sorter.Pattern[*member]
	usage    usage
	// unlogged and unloggedDead count the drops and dead letters since the last log line. why gives the latest drop's reason.
	unlogged, unloggedDead uint64
	why                    string
	loggedAt               time.Time
}

func (in *Inbox) addKeeper() {
	d := node.AddDuty(in.node, node.Work[*keeper]{Name: "the durable interests", Run: in.keep})
	d.Serve("durable", "Add, change, list and remove durable interests",
		node.HandleOnDuty(d, wire.DurableAddSubject, access.Subscriber, (*keeper).add),
		node.HandleOnDuty(d, wire.DurableUpdateSubject, access.Subscriber, (*keeper).update),
		node.HandleOnDuty(d, wire.DurableRemoveSubject, access.Subscriber, (*keeper).remove),
		node.HandleOnDuty(d, wire.DurableListSubject, access.Subscriber, (*keeper).list),
		node.HandleOnDuty(d, wire.DurableDeadSubject, access.Subscriber, (*keeper).listDead))
	in.node.OnRights(func() {
		if k, running := d.Current(); running {
			k.putDown() // the next snapshot has the filters that now bound the owners
		}
	})
	in.keeper = d
}

// keep runs a keeper until ctx ends.
func (in *Inbox) keep(ctx context.Context, ready func(*keeper) func()) error {
	writer, err := in.node.Store.NewWriter("durable sorting")
	if err != nil {
		return err
	}
	defer writer.Close()
	letters, err := in.node.Store.NewWriter("dead letters")
	if err != nil {
		return err
	}
	defer letters.Close()
	k := &keeper{inbox: in, writer: writer, letters: letters, added: make(chan struct{}, 1), listed: map[string]bool{}}
	if err := k.with(ctx, k.recall); err != nil {
		return err
	}
	defer k.unlistAllBut(nil)
	defer k.putDown()
	defer ready(k)()
	var workers sync.WaitGroup
	for _, work := range []func(context.Context){k.run, k.tend, k.buryDead} {
		workers.Go(func() { work(ctx) })
	}
	workers.Wait()
	return nil
}

// recall takes back what was in flight when a broker that stands alone stopped. In a cluster the workers may still have it.
func (k *keeper) recall(ctx context.Context, p *snapshot) error {
	if k.inbox.node.Cluster != nil {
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
	if nodes := k.inbox.node.Cluster; nodes != nil {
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

// load makes the snapshot anew.
func (k *keeper) load(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if nodes := k.inbox.node.Cluster; nodes != nil {
		if err := nodes.AwaitLeaders(ctx, 2*time.Second); err != nil {
			return err
		}
	}
	streams, err := k.inbox.readUserStreams(ctx, func(string) bool { return true })
	if err != nil {
		return err
	}
	inbox, found, err := k.inbox.node.Store.Existing(ctx, wire.InboxStream, format)
	if !found {
		return cmp.Or(err, fmt.Errorf("stream %s has been deleted", wire.InboxStream))
	}
	end := inbox.CachedInfo().State.LastSeq
	if slices.ContainsFunc(streams, func(s *userStream) bool { return s.passes(end) }) {
		if end, err = k.inbox.End(ctx); err != nil {
			return err
		}
	}
	p := &snapshot{streams: map[string]*openStream{}}
	p.matcher = sorter.NewMatcher(k.inbox.node.Limits, func(m *member) sorter.Remedy {
		p.costly = append(p.costly, m)
		return sorter.Suspend
	})
	p.discarded, p.discard = context.WithCancel(context.Background())
	k.snapshot = p
	present := map[string]bool{}
	for _, s := range streams {
		if err := s.repair(ctx, k.writer); err != nil {
			return err
		}
		if err := k.rewind(ctx, s, end); err != nil {
			return err
		}
		r := p.open(s)
		for name, stored := range s.records {
			if owner, known := k.inbox.node.Policy().Caller(s.owner); known {
				stored.Bound = owner.BoundSource()
				s.records[name] = stored
			}
			k.install(r, stored, k.compileStored(r, stored))
			present[stored.ID] = true
		}
	}
	k.unlistAllBut(present)
	return nil
}

// rewind moves a user stream back if the inbox stream ends before it, lest new messages pass for ones already sorted. That
// takes a stream that was deleted, or a power cut without syncing.
func (k *keeper) rewind(ctx context.Context, s *userStream, end uint64) error {
	if !s.passes(end) {
		return nil
	}
	k.inbox.node.Log.Error("the retained stream has lost its end; sorting goes on from where it stops now", "sorted", s.Sequence, "end", end)
	to := min(end, k.inbox.live.began)
	s.Sequence, s.Through = min(s.Sequence, to), ""
	for _, r := range s.records {
		r.After = min(r.After, to)
		if err := s.put(ctx, k.writer, r); err != nil {
			return err
		}
	}
	return nil
}

func (p *snapshot) open(s *userStream) *openStream {
	r := &openStream{userStream: s, members: map[string]*member{}, saved: s.Sequence}
	p.streams[s.owner] = r
	return r
}

// compile makes a record's entry for the table of interests.
func (k *keeper) compile(r record) (*interest.Interest, error) {
	return interest.Compile(interest.Spec{
		ID: r.ID, Kind: kind, Space: wire.Durables, Source: r.Filter, Bound: r.Bound, Owner: r.Owner, Name: r.Name,
		Subscribers: 1, Local: r.Local, Terms: wire.Terms{Delay: wire.Duration(r.Delay), Price: r.Price},
	}, k.inbox.node.Limits)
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
	k.inbox.node.Log.Warn("suspended a durable interest", "name", stored.Name, "owner", stored.Owner, "reason", reason)
	r.note(stored.Name, func(t *losses) { t.Suspended, t.Vague = reason, true })
}

// note changes an interest's losses, which is stored with the next batch or soon after.
func (r *openStream) note(name string, change func(*losses)) {
	r.userStream.note(name, change)
	r.noted = true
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
	k.inbox.node.Interests.Put(&listed)
	k.listed[stored.ID] = true
	m.record, m.interest = stored, &listed
	p.matcher.Remove(m.pattern)
	if listed.Suspended == "" {
		m.pattern = p.matcher.Add(in.Filter, m)
	}
	return m
}

func (k *keeper) uninstall(m *member) {
	k.snapshot.matcher.Remove(m.pattern)
	k.snapshot.members--
	delete(m.stream.members, m.Name)
	delete(k.listed, m.ID)
	k.inbox.node.Interests.Remove(m.ID)
}

func (k *keeper) unlistAllBut(present map[string]bool) {
	for id := range k.listed {
		if !present[id] {
			delete(k.listed, id)
			k.inbox.node.Interests.Remove(id)
		}
	}
}

// start is the sequence after which some interest still needs messages. It is false if there are no interests.
func (p *snapshot) start() (uint64, bool) {
	after := uint64(math.MaxUint64)
	for _, r := range p.streams {
		if len(r.members) > 0 {
			after = min(after, r.whole())
		}
	}
	return after, p.members > 0
}

// save stores the cursors whose losses have changed, and those that have moved and were last stored longer than age ago.
func (k *keeper) save(ctx context.Context, age time.Duration) error {
	for _, r := range k.snapshot.streams {
		if r.noted || r.Sequence != r.saved && time.Since(r.savedAt) >= age {
			if err := r.commit(ctx, k.writer); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *openStream) commit(ctx context.Context, w *stream.Writer) error {
	r.saved, r.savedAt, r.noted = r.Sequence, time.Now(), false
	return r.userStream.commit(ctx, w)
}
