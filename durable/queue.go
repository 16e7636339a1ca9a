package durable

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/durable/internal/dispatch"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// mostLoad bounds the calls of one user that wait for a queue, each of which counts callLoad bytes besides its own.
	mostLoad, callLoad = 16 << 20, 256
	// A round reads new jobs for roundTime at most, and sends about roundBytes.
	roundTime  = 10 * time.Millisecond
	roundBytes = 4 << 20
)

var errReread = errors.New("the queue has been rewound")

// A queue is a durable interest whose copies the lease holder hands out itself.
type queue struct {
	queues *queues
	// stop belongs to the lock of queues.
	stop   func()
	target atomic.Pointer[target]
	// end is a sequence of the user stream up to which its copies are stored for certain.
	end atomic.Uint64
	// trimmed says that its oldest jobs have been deleted, and mixed that others have.
	trimmed, mixed atomic.Bool
	wake           chan struct{}

	mu       sync.Mutex
	calls    []call
	loads    map[string]int
	counting []chan<- queueCounts
}

func (q *queue) feed(end uint64) {
	q.end.Store(end)
	loop.Ring(q.wake)
}

// noteTrimmed and reread do nothing for nil.
func (q *queue) noteTrimmed() {
	if q != nil {
		q.trimmed.Store(true)
		loop.Ring(q.wake)
	}
}

func (q *queue) reread() {
	if q != nil {
		q.mixed.Store(true)
		loop.Ring(q.wake)
	}
}

func (q *queue) post(c call, size int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.loads[c.User] > mostLoad {
		return wire.Errorf(wire.CodeLimit, "too many of your requests are waiting for the queue; wait for their answers before you send more")
	}
	q.calls = append(q.calls, c)
	q.loads[c.User] += size + callLoad
	loop.Ring(q.wake)
	return nil
}

func (q *queue) takeCalls() []call {
	q.mu.Lock()
	defer q.mu.Unlock()
	calls := q.calls
	q.calls = nil
	clear(q.loads)
	return calls
}

func (q *queue) send(out []byte) {
	if len(out) > 0 {
		_ = q.queues.line.Write(out) // a job that is lost goes out again when its time is up, and a taker repeats a word
	}
}

// run serves the queue until ctx ends. After any failure it reads the jobs and the journal again.
func (q *queue) run(ctx context.Context) {
	retry, warnings := loop.Backoff{First: 20 * time.Millisecond, Last: retryPause}, rate.Sometimes{Interval: 30 * time.Second}
	for ctx.Err() == nil {
		began := time.Now()
		err := q.serve(ctx)
		if errors.Is(err, errReread) {
			continue
		}
		if t := q.target.Load(); ctx.Err() == nil {
			warnings.Do(func() {
				q.queues.keeper.service.node.Log.Warn("a queue is held up; it loses nothing, and tries again", "name", t.Name, "owner", t.Owner, "error", err)
			})
		}
		var out []byte
		for _, c := range q.takeCalls() {
			out = appendAnswer(out, c.reply, errInterrupted)
		}
		if q.send(out); time.Since(began) > time.Minute {
			retry.Reset()
		}
		retry.Wait(ctx)
	}
}

// A shift is a queue in memory, from one reading of it until a failure. It works in rounds, each with one write to the
// journal. No job is sent before that says who holds it, so no later shift gives it to another meanwhile.
type shift struct {
	*queue
	*dispatch.Dispatcher
	target
	policy  *access.Policy
	jobs    *jobStore
	journal *journal
	exit    *exit
	filters
	// read is the sequence up to which the jobs have been taken in.
	read uint64
	// confirm has the reply subjects of the words on jobs that are leaving.
	confirm map[uint64]string

	// The rest is room. answers go out before the journal is written, and out after.
	answers, out, line, header []byte
	stored                     natsd.Stored
}

func (q *queue) serve(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()
	q.mixed.Store(false)
	s := &shift{queue: q, target: *q.target.Load(), confirm: map[uint64]string{}}
	s.Dispatcher = dispatch.New(dispatch.Settings{Ordered: s.OrderBy != "", MostHeld: mostUnacknowledged, MostDead: deadPerInterest})
	s.jobs, s.exit = openJobs(q.queues, s.target), newExit(q)
	s.followSettings(time.Now())
	s.openFilters(ctx, &workers)
	var err error
	if s.journal, err = openJournal(ctx, s.jobs); err != nil {
		return err
	}
	defer s.journal.close()
	if err := s.load(ctx); err != nil {
		return err
	}
	workers.Go(func() { s.exit.delete(ctx, s.jobs) })
	workers.Go(func() { s.exit.bury(ctx, s.jobs) })
	defer s.dismiss()
	for timer := time.NewTimer(0); ; timer.Reset(s.rest()) {
		select {
		case <-q.wake:
		case <-timer.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		if q.mixed.Load() {
			return errReread
		}
		if err := s.round(ctx); err != nil {
			return err
		}
	}
}

func (s *shift) load(ctx context.Context) error {
	for end := s.end.Load(); s.read < end; {
		if err := s.readNew(ctx, s.jobs.reader(ctx, max(end, s.journal.last)), end); err != nil {
			return err
		}
	}
	entries, err := s.journal.read(s.jobs.reader(ctx, s.journal.last))
	s.Restore(time.Now(), entries)
	return err
}

// rest returns the time until the next round, unless something happens.
func (s *shift) rest() time.Duration {
	switch due := s.Due(); {
	case s.Stirred() || s.read < s.end.Load():
		return 0
	case !due.IsZero():
		return time.Until(due)
	case len(s.groups) > 0:
		return keepFilter
	}
	return time.Hour
}

// dismiss has the takers ask again.
func (s *shift) dismiss() {
	s.dropGroups(time.Now())
	out := s.answers
	for _, reply := range s.Work().Ended {
		out = appendEnd(out, reply)
	}
	for _, reply := range s.confirm {
		out = appendAnswer(out, reply, errInterrupted)
	}
	s.send(out)
}

// followSettings applies a change to the queue, or to anyone's rights, before another job goes out.
func (s *shift) followSettings(now time.Time) {
	t, policy := s.queue.target.Load(), s.queues.keeper.service.node.Policy()
	if policy != s.policy || !slices.Equal(t.Takers, s.Takers) {
		s.dropGroups(now)
	}
	s.target, s.policy = *t, policy
	s.Settings.AckWait, s.Settings.MaxDeliver = time.Duration(t.AckWait), t.MaxDeliver
}

func (s *shift) round(ctx context.Context) error {
	end := s.end.Load()
	read, now := s.jobs.reader(ctx, end), time.Now()
	s.followSettings(now)
	gone, err := s.exit.gone()
	for _, sequence := range gone {
		s.Remove(sequence)
		s.answers = appendAnswer(s.answers, s.confirm[sequence], nil)
		delete(s.confirm, sequence)
	}
	if err != nil {
		return err
	}
	var stopped []string
	for _, c := range s.takeCalls() {
		if c.take == nil {
			s.hear(now, c)
		} else if err := s.ask(now, c); err != nil {
			s.answers = appendAnswer(s.answers, c.reply, err)
		} else if c.take.Stop || now.After(c.until) {
			stopped = append(stopped, c.reply)
		}
	}
	s.send(s.answers)
	s.answers, s.out = s.answers[:0], s.out[:0]
	s.Expire(now)
	if err := errors.Join(s.dropTrimmed(ctx), s.readNew(ctx, read, end), s.followScans(now)); err != nil {
		return err
	}
	s.Dispatch(now, func(h dispatch.Handout) (outcome dispatch.Outcome, size int) {
		outcome, size, err = s.pack(read, h)
		return outcome, size
	})
	read.Rest()
	work := s.Work()
	if err == nil {
		err = s.journal.write(ctx, work.Entries, s.Dispatcher)
	}
	if err != nil {
		return err
	}
	for _, reply := range append(work.Ended, stopped...) {
		s.out = appendEnd(s.out, reply)
	}
	s.exit.add(work.Leaving)
	s.send(s.out)
	s.Sent(time.Now())
	s.answerCounts()
	return nil
}

func (s *shift) hear(now time.Time, c call) {
	switch leaving, err := s.Hear(now, c.Word); {
	case err != nil:
		s.answers = appendAnswer(s.answers, c.reply, wire.Errorf(wire.CodeConflict, "%v", err))
	case !leaving:
		s.answers = appendAnswer(s.answers, c.reply, nil)
	case c.reply != "":
		s.confirm[c.Sequence] = c.reply
	}
}

func (s *shift) ask(now time.Time, c call) error {
	g, err := s.groupOf(now, c)
	switch {
	case err != nil, now.After(c.until):
	case c.take.Stop:
		s.Stop(now, g.Group, c.take.Taker)
	case s.Ask(now, g.Group, dispatch.Request{Taker: c.take.Taker, Reply: c.reply, Count: c.take.Count, Until: c.until}) != nil:
		err = wire.Errorf(wire.CodeLimit, "you have %d takers or open requests at this queue already; ask for more jobs in each", dispatch.MostRequests)
	}
	return err
}

// dropTrimmed forgets the jobs that a purge or a quota has deleted.
func (s *shift) dropTrimmed(ctx context.Context) error {
	if !s.trimmed.Swap(false) {
		return nil
	}
	found, err := s.jobs.fromLeader(ctx).Next(s.jobs.subject, 0, &s.stored)
	if found {
		s.RemoveBefore(s.stored.Sequence)
	} else if err == nil {
		s.RemoveBefore(dispatch.All)
	}
	return err
}

// pack adds a job to what is to be sent.
func (s *shift) pack(read jobReader, h dispatch.Handout) (dispatch.Outcome, int, error) {
	if len(s.out) >= roundBytes {
		return dispatch.Full, 0, nil
	}
	if !s.queues.keeper.service.node.Server.Subscribed(h.Reply) {
		return dispatch.Unheard, 0, nil
	}
	found, err := read.Next(s.jobs.subject, h.Sequence-1, &s.stored)
	if err != nil {
		return dispatch.Full, 0, err
	}
	if !found || s.stored.Sequence != h.Sequence {
		return dispatch.Gone, 0, nil
	}
	s.header = append(s.header[:0], raw.HeaderStart...)
	for name, line := range raw.HeaderLines(s.stored.Header) {
		if !raw.NameHasPrefix(name, "Nats-") && string(name) != headerOffset && string(name) != wire.HeaderTime {
			s.header = append(s.header, line...)
		}
	}
	s.header = raw.AppendHeader(s.header, wire.HeaderDelivery, strconv.Itoa(h.Count))
	s.header = append(raw.AppendHeader(s.header, wire.HeaderHold, strconv.FormatInt(s.Settings.AckWait.Milliseconds(), 10)), raw.HeaderEnd...)
	s.line = wire.Ticket{User: h.User, Queue: s.ID, Sequence: h.Sequence, Count: h.Count}.Append(append(append(s.line[:0], h.Reply...), ' '))
	s.out = raw.AppendPublish(s.out, s.line, s.header, s.stored.Payload)
	return dispatch.Packed, len(s.header) + len(s.stored.Payload), nil
}
