package sorter

import (
	"slices"
	"strconv"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/interceptors/migration"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// An entry is what the sorter keeps for an interest.
type entry struct {
	// subject and counters repeat the Interest's. With them a delivery does not read the Interest, which among many
	// is seldom in the processor's cache. subject is empty for a sink.
	subject   string
	counters  *interest.Counters
	thinner   *thinner
	selection *filter.Selection
	sender    migration.Sender
	// needs are the levels that a channel must have to be in the cover.
	needs hierarchy.Levels
	// named says that it is a named channel, which is published only while someone listens.
	named bool

	*interest.Interest
	handle  filter.Handle
	indexed bool
	// lagging is set while it is in a lane, and not in the index.
	lagging *member
}

// watch follows the table.
func (s *Sorter) watch(before, after *interest.Interest) {
	switch {
	case after != nil && after.Space == s.config.Space:
		s.later(func() { s.put(after) })
	case after == nil && before.Space == s.config.Space:
		s.later(func() { s.remove(before.ID) })
	}
}

func (s *Sorter) put(in *interest.Interest) {
	e := s.entries[in.ID]
	if e == nil {
		e = &entry{Interest: new(interest.Interest)}
		if len(in.Select) > 0 {
			e.selection, _ = s.config.Limits.Select(in.Select...) // Compile has checked it
		}
		s.entries[in.ID] = e
	}
	before := e.Interest
	e.Interest, e.subject, e.counters = in, in.Subject, in.Counters
	e.named = in.Kind == interest.Named
	if in.Sink != nil {
		e.subject = ""
	}
	refiltered := before.Filter != in.Filter || before.Live() != in.Live()
	rekeyed := !slices.Equal(before.Per, in.Per)
	switch {
	case e.lagging != nil && (refiltered || rekeyed):
		e.lagging.refile(in)
	case refiltered:
		s.file(e)
	}
	if before.Terms.Rate != in.Terms.Rate || rekeyed {
		s.setThinner(e)
	}
	if refiltered || before.Started != in.Started || before.CanMigrate() != in.CanMigrate() {
		s.offer(e, s.cover(s.tree, in))
	} else if notice, waiting := e.sender.Remind(s.token); waiting {
		s.notify(e, notice)
	}
	if in.Suspended != "" && (before.Suspended == "" || in.Subscribers > before.Subscribers) {
		s.notify(e, wire.Notice{Kind: wire.NoticeEnded, Reason: in.Suspended})
	}
}

func (s *Sorter) remove(id string) {
	e := s.entries[id]
	if s.unindex(e); e.lagging != nil {
		s.leaveLane(e)
	}
	s.dropThinner(e)
	delete(s.entries, id)
	if len(s.entries) == 0 { // lets go of the room that a crowd of interests left behind
		s.entries, s.scratch = map[string]*entry{}, scratch{}
	}
}

// file has an entry that is in no lane matched as its interest says.
func (s *Sorter) file(e *entry) {
	s.unindex(e)
	switch l := s.lag.lanes[laneKey{e.ChargedTo(), true}]; {
	case l != nil && e.Sink != nil:
		s.enterLane(e, l)
	case e.Live():
		e.handle, e.indexed = s.index.Add(e.Filter, e), true
	}
}

// condemn stops matching a filter that has proved too costly, until suspend has recorded that.
func (s *Sorter) condemn(e *entry) {
	s.unindex(e)
	s.costly = append(s.costly, e.ID)
	s.counts.Suspensions++
	s.poke()
}

func (s *Sorter) unindex(e *entry) {
	if e.indexed {
		s.index.Remove(e.handle)
		e.indexed = false
	}
}

// suspend records in the table that filters proved too costly. That in turn tells their owners.
func (s *Sorter) suspend(ids []string) {
	for _, id := range ids {
		if in := s.config.Interests.Update(id, func(in *interest.Interest) { in.Suspended = CostlyReason }); in != nil {
			s.config.Log.Warn("suspended a costly filter", "interest", id, "owner", in.Owner, "filter", wire.HeaderValue(in.Source))
		}
	}
}

// Notify sends a notice to an interest that asked for notices, after all that it has been sent so far.
func (s *Sorter) Notify(id string, notice wire.Notice) {
	s.later(func() {
		if e := s.entries[id]; e != nil {
			s.notify(e, notice)
		}
	})
}

// NotifyAll is Notify for every interest.
func (s *Sorter) NotifyAll(notice wire.Notice) {
	s.later(func() {
		for _, e := range s.entries {
			s.notify(e, notice)
		}
	})
}

func (s *Sorter) notify(e *entry, notice wire.Notice) {
	if e.Sink == nil && (e.Notices || notice.Kind == wire.NoticeEnded) {
		s.inTurn(e, notice)
	}
}

func (s *Sorter) tell(e *entry, notice wire.Notice) {
	switch {
	case e.Notices:
		s.out.publishJSON(e.Subject, withHeader(nil, wire.HeaderNotice, notice.Kind), notice)
	case notice.Kind == wire.NoticeEnded:
		s.refuse(e.Subject, wire.CodeBadRequest, notice.Reason)
	}
}

// Refuse tells the subscribers of a subject that they will be sent nothing, in the way that stock clients show an error.
func (s *Sorter) Refuse(subject, reason string) {
	s.later(func() { s.refuse(subject, wire.CodeBadRequest, reason) })
}

func (s *Sorter) refuse(subject string, code int, reason string) {
	header := withHeader(withHeader(nil, wire.HeaderServiceError, reason), wire.HeaderServiceErrorCode, strconv.Itoa(code))
	if len(subject) <= wire.MaxSubject && s.out.fits(header, []byte(reason)) {
		s.out.publish(subject, header, []byte(reason))
	}
}

// ReportGap tells the interests that concerned accepts, or all if it is nil, of a break in which anything may have been lost.
func (s *Sorter) ReportGap(reason string, concerned func(*interest.Interest) bool) {
	s.later(func() {
		for _, e := range s.entries {
			if concerned == nil || concerned(e.Interest) {
				notice := e.Gap(reason)
				notice.Unretained = true
				s.notify(e, notice)
			}
		}
	})
}
