package durable

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/durable/internal/dispatch"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// A round reads new jobs for roundTime at most, and sends about roundBytes.
const (
	roundTime  = 10 * time.Millisecond
	roundBytes = 4 << 20
)

// A shift is a queue in memory, from one reading of it until a failure. It works in rounds, each with one write to the
// journal. No job is sent before that says who holds it, so no later shift gives it to another meanwhile.
type shift struct {
	*queue
	*dispatch.Dispatcher
	// defined and policy are those that the groups were made under.
	defined *target
	policy  *access.Policy
	jobs    *jobStore
	journal *journal
	exit    *exit
	filters
	// read is the sequence up to which the jobs have been taken in.
	read uint64
	// confirm has the reply subjects of the words on jobs that are leaving, and heard those of the round's other words,
	// which are confirmed once the journal has them.
	confirm map[uint64]string
	heard   []string
	stops   []stop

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
	s := &shift{queue: q, Dispatcher: dispatch.New(dispatch.Settings{}), exit: newExit(q), confirm: map[uint64]string{}}
	s.followSettings(time.Now())
	s.jobs = openJobs(q.queues, *s.defined)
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
	for _, reply := range slices.AppendSeq(s.heard, maps.Values(s.confirm)) {
		out = appendAnswer(out, reply, errInterrupted)
	}
	s.send(out)
}

// followSettings applies a change to the queue, or to anyone's rights, before another job goes out.
func (s *shift) followSettings(now time.Time) {
	t, policy := s.target.Load(), s.queues.keeper.service.node.Policy()
	if policy != s.policy || !slices.Equal(t.Takers, s.defined.Takers) {
		s.dropGroups(now)
	}
	s.defined, s.policy = t, policy
	s.Settings = dispatch.Settings{
		AckWait: time.Duration(t.AckWait), MaxDeliver: t.MaxDeliver, Ordered: t.OrderBy != "", MostHeld: mostUnacknowledged, MostDead: deadPerInterest,
	}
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
	for _, c := range s.takeCalls() {
		if c.take == nil {
			s.hear(now, c)
		} else if err := s.ask(now, c); err != nil {
			s.answers = appendAnswer(s.answers, c.reply, err)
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
	for _, reply := range s.heard {
		s.out = appendAnswer(s.out, reply, nil)
	}
	s.heard = s.heard[:0]
	for _, reply := range work.Ended {
		s.out = appendEnd(s.out, reply)
	}
	s.answerStops(now)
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
		s.heard = append(s.heard, c.reply)
	case c.reply != "":
		s.confirm[c.Sequence] = c.reply
	}
}

func (s *shift) ask(now time.Time, c call) error {
	g, err := s.groupOf(now, c)
	switch {
	case err != nil:
	case c.take.Stop:
		s.Stop(now, g.Group, c.take.Taker)
		s.stops = append(s.stops, stop{g, c.reply, c.until})
	case now.After(c.until):
		s.answers = appendEnd(s.answers, c.reply)
	case s.Ask(now, g.Group, dispatch.Request{Taker: c.take.Taker, Reply: c.reply, Count: c.take.Count, Until: c.until}) != nil:
		err = wire.Errorf(wire.CodeLimit, "you have %d takers or open requests at this queue already; ask for more jobs in each", dispatch.MostRequests)
	}
	return err
}

// A stop is answered once its filter has been tried far enough, so that silence after it means that there is no job.
type stop struct {
	group *group
	reply string
	until time.Time
}

var errSearching = wire.Errorf(wire.CodeUnavailable, "the filter is still being tried on the jobs that wait; try again")

func (s *shift) answerStops(now time.Time) {
	s.stops = slices.DeleteFunc(s.stops, func(st stop) bool {
		switch _, behind := s.behind[st.group]; {
		case !behind || s.IsSettled(st.group.Group):
			s.out = appendEnd(s.out, st.reply)
		case now.After(st.until) || len(s.stops) > dispatch.MostRequests:
			s.out = appendAnswer(s.out, st.reply, errSearching)
		default:
			return false
		}
		return true
	})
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
	s.header = append(raw.AppendHeader(s.header, wire.HeaderHold, strconv.FormatInt(s.AckWait.Milliseconds(), 10)), raw.HeaderEnd...)
	s.line = wire.Ticket{User: h.User, Queue: s.jobs.ID, Sequence: h.Sequence, Count: h.Count}.Append(append(append(s.line[:0], h.Reply...), ' '))
	s.out = raw.AppendPublish(s.out, s.line, s.header, s.stored.Payload)
	return dispatch.Packed, len(s.header) + len(s.stored.Payload), nil
}
