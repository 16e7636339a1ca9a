package sorter

import (
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// reportEvery spaces the log lines and notices about losses, so that a flood does not cause another.
const reportEvery = 500 * time.Millisecond

// losses are what has not been reported yet.
type losses struct {
	reported time.Time
	// unsorted is the notice for the messages that never came to the sorter, if it has a Reason.
	unsorted wire.Notice
	rejected uint64
	late     uint64
	byEntry  map[*entry]wire.Notice
}

// Reject is for a message that was turned down before it came to the sorter. Its header must be clean.
func (s *Sorter) Reject(m filter.Message, cause error) {
	s.lock()
	defer s.unlock()
	s.reject(m, cause)
	s.poke()
}

// Missed counts published messages that will never come to the sorter, and tells every subscriber of the gap. The count is
// 0 if it is not known.
func (s *Sorter) Missed(count uint64, reason string) {
	s.later(func() {
		s.counts.Dropped += count
		s.losses.unsorted = wire.Notice{Kind: wire.NoticeGap, Reason: reason, Lost: s.losses.unsorted.Lost + count}
	})
}

// reject publishes what could not be sorted, whole, with the reason.
func (s *Sorter) reject(m filter.Message, cause error) {
	s.counts.Rejected++
	s.losses.rejected++
	s.counts.LastRejection = wire.HeaderValue(cause.Error())
	// A message at the server's limit has no room for the reason. It gives up its own headers first, then the reason.
	for _, header := range []filter.Header{
		withHeader(m.Header, wire.HeaderError, s.counts.LastRejection),
		withHeader(nil, wire.HeaderError, s.counts.LastRejection),
		nil,
	} {
		if s.out.fits(header, m.Payload) {
			s.out.publish(wire.Rejected, header, m.Payload)
			return
		}
	}
}

// lose counts a matching message that one interest will not get.
func (s *Sorter) lose(e *entry, reason string) {
	e.Counters.Dropped.Add(1)
	if s.losses.byEntry == nil {
		s.losses.byEntry = map[*entry]wire.Notice{}
	}
	s.losses.byEntry[e] = wire.Notice{Kind: wire.NoticeGap, Reason: reason, Lost: s.losses.byEntry[e].Lost + 1}
	s.poke()
}

// LateReason explains the gap that follows late messages.
const LateReason = "a node delivered messages from before a break in its cluster; a publisher that changed nodes may have newer ones that came earlier or not at all"

// SortedLate says that messages which the sorter has just sent on had waited through a break in the cluster. The notice
// of that break may have gone before them, so every subscriber gets another.
func (s *Sorter) SortedLate(count uint64) {
	s.later(func() {
		s.counts.Late += count
		s.losses.late += count
	})
}

// reportLosses logs what was lost and tells the subscribers. It returns when to call it again, if some is left to report.
func (s *Sorter) reportLosses(now time.Time) time.Time {
	if s.losses.unsorted.Reason == "" && s.losses.rejected == 0 && s.losses.late == 0 && len(s.losses.byEntry) == 0 {
		return time.Time{}
	}
	if due := s.losses.reported.Add(reportEvery); now.Before(due) {
		return due
	}
	log := s.config.Log.With("space", s.config.Space)
	if s.losses.rejected > 0 {
		log.Warn("rejected messages", "count", s.losses.rejected, "latest", s.counts.LastRejection, "see", wire.Rejected)
	}
	for e, notice := range s.losses.byEntry {
		log.Warn("dropped messages for an interest", "interest", e.ID, "count", notice.Lost, "reason", notice.Reason)
		s.notify(e, notice)
	}
	if gap := s.losses.unsorted; gap.Reason != "" {
		log.Warn("dropped messages unsorted", "count", gap.Lost, "reason", gap.Reason)
		for _, e := range s.entries {
			s.notify(e, gap)
		}
	}
	if s.losses.late > 0 {
		log.Warn("delivered messages late, after a break in the cluster", "count", s.losses.late)
		for _, e := range s.entries {
			if !e.Resumes { // or it has had them from a replay
				s.notify(e, wire.Notice{Kind: wire.NoticeGap, Reason: LateReason})
			}
		}
	}
	s.losses = losses{reported: now}
	return time.Time{}
}
