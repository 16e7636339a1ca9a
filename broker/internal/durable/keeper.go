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

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/bell"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Kind is that of the durable interests in the table of interests.
const Kind interest.Kind = "durable"

// A keeper sorts the inbox stream into all the site's durable interests, in one pass. The lease holder runs it.
//
// What it holds in memory is only a picture of the shelves. After any failure it throws that away and reads them again.
type keeper struct {
	inbox  *Inbox
	sorted progress
	// busy says that there are interests to sort for.
	busy atomic.Bool
	// added is signalled when there is a new interest to sort for.
	added chan struct{}
	turns turns

	// mu guards all below, and is held while a batch is sorted and stored.
	mu sync.Mutex
	// picture is nil when the shelves must be read again.
	picture *picture
	// listed is what the keeper has put in the table of interests.
	listed map[string]bool
}

// A picture is the shelves, ready for sorting.
type picture struct {
	// discarded ends when the picture is thrown away.
	discarded  context.Context
	discard    context.CancelFunc
	maxPayload int64

	writer  *writer
	racks   map[string]*rack
	index   *filter.Index[*member]
	matcher *filter.Matcher[*member]
	members int
	rested  time.Time
	// lines is room for the header lines of one copy.
	lines []byte
}

// A rack is a shelf that is being sorted into.
type rack struct {
	*shelf
	members map[string]*member
	copies  []duplicate
	// saved is the cursor's sequence as it is stored, and noted says that its tallies have changed since.
	saved   uint64
	savedAt time.Time
	noted   bool
}

// A member is a durable interest that is being sorted into.
type member struct {
	record
	rack     *rack
	subject  string
	interest *interest.Interest
	handle   filter.Handle
	usage    usage
	// unlogged and unloggedDead count the drops and dead letters since the last log line. why gives the latest drop's reason.
	unlogged, unloggedDead uint64
	why                    string
	loggedAt               time.Time
}

func (in *Inbox) startKeeper(ctx context.Context) (stop func(), err error) {
	in.patience.serve(ctx)
	k := &keeper{inbox: in, added: make(chan struct{}, 1), listed: map[string]bool{}}
	if err := k.with(ctx, func(ctx context.Context, p *picture) (err error) {
		for _, r := range p.racks {
			if in.config.Node == nil && err == nil {
				err = r.recall(ctx)
			}
		}
		return err
	}); err != nil {
		return nil, err
	}
	service, err := in.host.API.Serve("durable", "Add, change, list and remove durable interests",
		api.Handle(wire.DurableAddSubject, api.Subscriber, k.add),
		api.Handle(wire.DurableUpdateSubject, api.Subscriber, k.update),
		api.Handle(wire.DurableRemoveSubject, api.Subscriber, k.remove),
		api.Handle(wire.DurableListSubject, api.Subscriber, k.list),
		api.Handle(wire.DurableDeadSubject, api.Subscriber, k.listDead))
	if err != nil {
		k.close()
		return nil, err
	}
	in.keeper.Store(k)
	stops := []func(){service.Stop, part.Background(k.run), part.Background(k.tend), part.Background(k.buryDead), k.close}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}, nil
}

// Rebind makes the durable interests follow a change to the filters that bound their owners.
func (in *Inbox) Rebind() {
	if k := in.keeper.Load(); k != nil {
		k.putDown()
	}
}

// putDown saves the cursors, so that what matched nothing is not read again, and throws the picture away.
func (k *keeper) putDown() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.picture != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = k.picture.save(ctx, 0) // what is not saved is sorted again
	}
	k.forget()
}

// close is called once nothing else uses the keeper.
func (k *keeper) close() {
	k.inbox.keeper.CompareAndSwap(k, nil)
	k.putDown()
	k.unlistAllBut(nil)
}

func (k *keeper) forget() {
	if k.picture != nil {
		k.picture.discard()
		k.picture.writer.close()
		k.picture = nil
	}
}

// with runs work on the picture, under the lock. If work fails, other than by a refusal, the picture is thrown away.
// In a cluster the loss of a node ends work's context, since what was sent to that node will never be answered.
func (k *keeper) with(ctx context.Context, work func(context.Context, *picture) error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	steady := ctx
	if node := k.inbox.config.Node; node != nil {
		var cancel context.CancelFunc
		steady, cancel = node.UntilLoss(ctx)
		defer cancel()
	}
	var err error
	if k.picture == nil {
		err = k.load(steady)
	}
	if err == nil {
		err = work(steady, k.picture)
	}
	if err == nil || isRefusal(err) {
		return err
	}
	k.forget()
	bell.Ring(k.added)
	if steady.Err() != nil && ctx.Err() == nil {
		return errPictureChanged
	}
	return err
}

// load makes the picture anew, within a time limit.
func (k *keeper) load(ctx context.Context) error {
	if node := k.inbox.config.Node; node != nil {
		if err := node.AwaitLeaders(ctx, leastLoadTime); err != nil {
			return err
		}
		return k.inbox.patience.tryLoad(ctx, k.read)
	}
	ctx, cancel := context.WithTimeout(ctx, loadTime)
	defer cancel()
	return k.read(ctx)
}

func (k *keeper) read(ctx context.Context) error {
	shelves, err := k.inbox.readShelves(ctx, func(string) bool { return true })
	if err != nil {
		return err
	}
	inbox, found, err := k.inbox.host.State.Existing(ctx, wire.InboxStream, format)
	if !found {
		return cmp.Or(err, fmt.Errorf("stream %s has been deleted", wire.InboxStream))
	}
	end := inbox.CachedInfo().State.LastSeq
	if slices.ContainsFunc(shelves, func(s *shelf) bool { return s.passes(end) }) {
		if end, err = k.inbox.End(ctx); err != nil {
			return err
		}
	}
	w, err := newWriter(k.inbox)
	if err != nil {
		return err
	}
	p := &picture{writer: w, racks: map[string]*rack{}, index: filter.NewIndex[*member](k.inbox.host.Limits)}
	p.discarded, p.discard = context.WithCancel(context.Background())
	k.picture, p.matcher, p.maxPayload = p, p.index.NewMatcher(), k.inbox.conn.MaxPayload()
	present := map[string]bool{}
	for _, s := range shelves {
		if err := s.repair(ctx, w); err != nil {
			return err
		}
		if err := k.rewind(ctx, s, end); err != nil {
			return err
		}
		r := p.addRack(s)
		for name, stored := range s.records {
			if owner, known := k.inbox.config.Lookup(s.owner); known {
				stored.Bound = boundOf(owner)
				s.records[name] = stored
			}
			k.install(r, stored, k.compileStored(r, stored))
			present[stored.ID] = true
		}
	}
	k.unlistAllBut(present)
	return nil
}

// rewind moves a shelf back if the inbox stream ends before it, lest new messages pass for ones already sorted. That
// takes a stream that was deleted, or a power cut without syncing.
func (k *keeper) rewind(ctx context.Context, s *shelf, end uint64) error {
	if !s.passes(end) {
		return nil
	}
	k.inbox.host.Log.Error("the retained stream has lost its end; sorting goes on from where it stops now", "sorted", s.Sequence, "end", end)
	to := min(end, k.inbox.feed.began)
	s.Sequence, s.Through = min(s.Sequence, to), ""
	for _, r := range s.records {
		r.After = min(r.After, to)
		if err := s.put(ctx, k.picture.writer, r); err != nil {
			return err
		}
	}
	return nil
}

func (p *picture) addRack(s *shelf) *rack {
	r := &rack{shelf: s, members: map[string]*member{}, saved: s.Sequence}
	p.racks[s.owner] = r
	return r
}

// compile makes a record's entry for the table of interests.
func (k *keeper) compile(r record) (*interest.Interest, error) {
	return interest.Compile(interest.Spec{
		ID: r.ID, Kind: Kind, Space: wire.Durables, Source: r.Filter, Bound: r.Bound, Owner: r.Owner, Name: r.Name,
		Subscribers: 1, Local: r.Local, Terms: wire.Terms{Delay: r.Delay, Price: r.Price},
	}, k.inbox.host.Limits)
}

// compileStored suspends an interest whose filter the limits no longer allow, so that it stops no other.
func (k *keeper) compileStored(r *rack, stored record) *interest.Interest {
	in, err := k.compile(stored)
	if err != nil {
		k.suspend(r, stored, fmt.Sprintf("the filter is suspended because it is no longer allowed: %v", err))
		stored.Filter, stored.Bound = "true", ""
		in, _ = k.compile(stored) // the simplest of filters
	}
	return in
}

func (k *keeper) suspend(r *rack, stored record, reason string) {
	k.inbox.host.Log.Warn("suspended a durable interest", "name", stored.Name, "owner", stored.Owner, "reason", reason)
	r.note(stored.Name, func(t *tally) { t.Suspended, t.Vague = reason, true })
}

// note changes an interest's tally, which is stored with the next batch or soon after.
func (r *rack) note(name string, change func(*tally)) {
	r.shelf.note(name, change)
	r.noted = true
}

// install starts sorting for an interest, or goes on with its new record.
func (k *keeper) install(r *rack, stored record, in *interest.Interest) *member {
	p, m := k.picture, r.members[stored.Name]
	if m == nil {
		m = &member{rack: r, subject: r.copySubject(stored.Name)}
		r.members[stored.Name] = m
		p.members++
	}
	listed := *in
	listed.Suspended = r.Tallies[stored.Name].Suspended
	k.inbox.host.Interests.Put(&listed)
	k.listed[stored.ID] = true
	m.record, m.interest = stored, &listed
	if p.index.Remove(m.handle); listed.Suspended == "" {
		m.handle = p.index.Add(in.Filter, m)
	}
	return m
}

func (k *keeper) uninstall(m *member) {
	k.picture.index.Remove(m.handle)
	k.picture.members--
	delete(m.rack.members, m.Name)
	delete(k.listed, m.ID)
	k.inbox.host.Interests.Remove(m.ID)
}

func (k *keeper) unlistAllBut(present map[string]bool) {
	for id := range k.listed {
		if !present[id] {
			delete(k.listed, id)
			k.inbox.host.Interests.Remove(id)
		}
	}
}

// start is the sequence after which some interest still needs messages. It is false if there are no interests.
func (p *picture) start() (uint64, bool) {
	after := uint64(math.MaxUint64)
	for _, r := range p.racks {
		if len(r.members) > 0 {
			after = min(after, r.whole())
		}
	}
	return after, p.members > 0
}

// save stores the cursors whose tallies have changed, and those that have moved and were last stored longer than age ago.
func (p *picture) save(ctx context.Context, age time.Duration) error {
	for _, r := range p.racks {
		if r.noted || r.Sequence != r.saved && time.Since(r.savedAt) >= age {
			p.writer.begin()
			if err := r.commit(ctx, p.writer); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *rack) commit(ctx context.Context, w *writer) error {
	r.saved, r.savedAt, r.noted = r.Sequence, time.Now(), false
	return r.shelf.commit(ctx, w)
}
