package durable

import (
	"bytes"
	"cmp"
	"context"
	"hash/maphash"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/durable/internal/dispatch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/sorter/thin"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// mostFilters bounds those of one user at a queue. One with no taker is kept for keepFilter, unless its room is needed.
	mostFilters = 5000
	keepFilter  = time.Minute
	// A scan stops after scanTime, or once it has found scanMarks matches.
	scanTime  = 50 * time.Millisecond
	scanMarks = 200_000
)

// filters is the part of a shift that finds which takers want which jobs. A job is matched once, as it comes, against all
// the filters. A new filter is tried on the jobs that wait already by a scan, which holds up no round.
type filters struct {
	groups  map[groupKey]*group
	counts  map[string]int // of each user's groups
	matcher *sorter.Matcher[*group]
	// costly and overspent are what the last job showed.
	costly, overspent []*group
	swept             time.Time
	// behind are the groups that need a scan.
	behind map[*group]struct{}
	// scans are the one that is shared, and the one for a payer who has gone beyond a share.
	scans     [2]*scan
	startScan func(*scan)

	order   filter.Slot
	seed    maphash.Seed
	key     []byte
	keyless uint64
	seen    filter.Header
}

type groupKey struct{ user, source string }

type group struct {
	*dispatch.Group
	groupKey
	payer   string
	filter  *filter.Filter
	pattern *sorter.Pattern[*group]
	// joined is the sequence after which the shift's matcher has it. That is never, once it is apart.
	joined uint64
	apart  bool
	// moved is when it came, or a scan last took it further.
	moved time.Time
	// refusal is set once it has proved too costly.
	refusal error
}

func (s *shift) openFilters(ctx context.Context, workers *sync.WaitGroup) {
	limits := s.queues.keeper.service.node.Limits
	s.groups, s.counts, s.behind, s.seed = map[groupKey]*group{}, map[string]int{}, map[*group]struct{}{}, maphash.MakeSeed()
	s.matcher = sorter.NewMatcher(limits, func(g *group) sorter.Remedy {
		s.costly = append(s.costly, g)
		return sorter.Suspend
	})
	s.matcher.Share(func(g *group) string { return g.payer }, func(g *group) { s.overspent = append(s.overspent, g) })
	if s.Ordered {
		field, _ := filter.ParseField(s.defined.OrderBy) // it was checked when the queue was added
		s.order = s.matcher.Watch(field)
	}
	s.startScan = func(next *scan) {
		workers.Go(func() {
			next.run(ctx, s.jobs, limits)
			close(next.done)
			loop.Ring(s.wake)
		})
	}
}

// groupOf returns the group of a request, and makes it if the user may have it.
func (s *shift) groupOf(now time.Time, c call) (*group, error) {
	key := groupKey{c.User, c.take.Filter}
	if g := s.groups[key]; g != nil {
		return g, g.refusal
	}
	caller, _ := s.policy.Caller(c.User)
	if !s.defined.lets(caller) {
		return nil, wire.Errorf(wire.CodeForbidden, "user %q may no longer take from the queue %q", c.User, s.defined.Name)
	}
	in, err := interest.Compile(interest.Spec{Source: key.source, Bound: caller.BoundSource(), Owner: c.User}, s.queues.keeper.service.node.Limits)
	if err != nil {
		return nil, err
	}
	most := min(cmp.Or(caller.MaxInterests, mostFilters), mostFilters)
	if s.counts[c.User] >= most {
		s.dropIdle(now, func(g *group, _ time.Time) bool { return g.user == c.User })
	}
	if s.counts[c.User] >= most {
		return nil, wire.Errorf(wire.CodeLimit, "your takers have %d filters at this queue already; stop some, or have them share filters", most)
	}
	g := &group{Group: s.AddGroup(now, c.User), groupKey: key, payer: node.PayerOf(c.User, c.reply), filter: in.Filter, joined: s.read, moved: now}
	g.pattern, s.groups[key], s.behind[g] = s.matcher.Add(g.filter, g), g, struct{}{}
	s.counts[c.User]++
	return g, nil
}

// retire takes a group out of the matching.
func (s *shift) retire(now time.Time, g *group) {
	s.RemoveGroup(now, g.Group)
	s.matcher.Remove(g.pattern)
	delete(s.behind, g)
}

func (s *shift) dropGroup(now time.Time, g *group) {
	s.retire(now, g)
	delete(s.groups, g.groupKey)
	if s.counts[g.user]--; s.counts[g.user] == 0 {
		delete(s.counts, g.user)
	}
}

func (s *shift) dropGroups(now time.Time) {
	for _, g := range s.groups {
		s.dropGroup(now, g)
	}
}

// dropIdle drops the groups with no taker that chosen accepts.
func (s *shift) dropIdle(now time.Time, chosen func(g *group, used time.Time) bool) {
	for _, g := range s.groups {
		if usage := g.Usage(now); usage.Takers == 0 && chosen(g, usage.Used) {
			s.dropGroup(now, g)
		}
	}
}

// judge deals with the filters that have proved too costly, and those whose payers went beyond a share after a sequence.
func (s *shift) judge(now time.Time, costly, overspent []*group, after uint64) {
	for _, g := range costly {
		g.refusal = wire.Errorf(wire.CodeBadRequest, "%s", sorter.CostlyReason)
		s.retire(now, g)
	}
	for _, g := range overspent {
		if s.groups[g.groupKey] == g && g.refusal == nil {
			s.matcher.Remove(g.pattern)
			s.SetKnown(g.Group, min(g.Known(), after))
			g.apart, g.joined, s.behind[g] = true, dispatch.All, struct{}{}
		}
	}
}

// asPublished returns a stored job as the queue's own filter saw it, with its headers in room.
func asPublished(stored *natsd.Stored, room *filter.Header) filter.Message {
	m := filter.Message{Subject: wire.Inbox, Payload: stored.Payload}
	header := (*room)[:0]
	header = append(header, raw.HeaderStart...)
	for name, line := range raw.HeaderLines(stored.Header) {
		value := func() string { return string(bytes.TrimSpace(line[len(name)+1:])) }
		switch string(name) {
		case wire.HeaderTime:
			m.Time = wire.ParseTime(value())
		case wire.HeaderMsgID:
			header = raw.AppendHeader(header, jetstream.MsgIDHeader, value())
		case wire.HeaderSubject:
			m.Subject, header = value(), append(header, line...)
		case wire.HeaderSequence, wire.HeaderLost, headerOffset:
		default:
			if !raw.NameHasPrefix(name, "Nats-") {
				header = append(header, line...)
			}
		}
	}
	if len(header) > len(raw.HeaderStart) {
		header = append(header, raw.HeaderEnd...)
		m.Header = header
	}
	*room = header
	return m
}

// readNew takes in the jobs up to a sequence, or as many as a round has time for.
func (s *shift) readNew(ctx context.Context, read jobReader, end uint64) error {
	defer read.Rest()
	for began := time.Now(); s.read < end && time.Since(began) < roundTime; {
		found, err := read.Next(s.jobs.subject, s.read, &s.stored)
		if err != nil {
			return err
		}
		if !found || s.stored.Sequence > end {
			s.read = end
			break
		}
		m := asPublished(&s.stored, &s.seen)
		job := dispatch.Job{Sequence: s.stored.Sequence, Published: m.Time.UnixNano()}
		if s.Ordered || s.matcher.Len() > 0 {
			matched, unreadable := s.matcher.MatchAt(m, m.Time)
			for _, g := range matched {
				s.Mark(g.Group, job.Sequence)
			}
			job.Key = s.keyOf(unreadable)
			s.judge(began, s.costly, s.overspent, s.read)
			s.costly, s.overspent = nil, nil
		}
		s.Add(job)
		s.read = job.Sequence
	}
	return ctx.Err()
}

// keyOf returns the key of the job that was last matched. Those that have none share one, so a misspelt field breaks no order.
func (s *shift) keyOf(unreadable error) uint64 {
	if !s.Ordered {
		return 0
	}
	var value filter.Value
	if unreadable == nil {
		value = s.matcher.Value(s.order)
	}
	s.key = thin.AppendKey(s.key[:0], value)
	if _, lacks := thin.Lacks(s.key); lacks {
		if s.keyless++; s.keyless == 1 {
			s.queues.keeper.service.node.Log.Warn("a job lacks the field that its queue is ordered by; all such jobs go out one at a time",
				"name", s.defined.Name, "owner", s.defined.Owner, "field", s.defined.OrderBy)
		}
	}
	return maphash.Bytes(s.seed, s.key)
}
