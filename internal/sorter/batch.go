package sorter

import (
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// preparedBytes bounds the messages that are prepared ahead of being sent, since an interceptor may enlarge them.
	preparedBytes = 4 << 20
	// A page is pageMessages, or fewer that take pageBytes. A batch has more than one only while it holds the lock for less
	// than batchTime.
	pageMessages = 256
	pageBytes    = 64 << 10
	batchTime    = 8 * time.Millisecond
)

// A job is one message of a batch.
type job struct {
	message interest.Message
	// header and payload are the message before the interceptors, which is what a rejection carries.
	header  filter.Header
	payload []byte
	verdict
}

func (j *job) size() int { return len(j.message.Header) + len(j.message.Payload) }

// scratch is room that each batch uses afresh.
type scratch struct {
	now  time.Time
	jobs []job
	// header is being cleaned, and headers are those of the prepared jobs.
	header, headers []byte
	key             []byte
	sunk, ofSink    []*interest.Interest
	numbered        numbered
}

// Sort sorts messages in order, and returns when they have been sent on, or copied for those who lag. It keeps none of their
// memory, and sets Rejected in
// those that it rejects. Pass many at once: each call takes the lock and writes to the server.
func (s *Sorter) Sort(messages ...interest.Message) {
	for len(messages) > 0 {
		s.lock()
		s.awaitChannels()
		n := s.sortBatch(messages)
		if len(s.thinned) > 0 || len(s.costly) > 0 || s.losses.rejected > 0 {
			s.poke()
		}
		s.lag.wakeLanes()
		s.unlock()
		messages = messages[n:]
	}
}

// sortBatch sorts the first of messages, and returns how many.
func (s *Sorter) sortBatch(messages []interest.Message) int {
	n := 0
	for bytes := 0; n < min(len(messages), s.batchPages*pageMessages) && bytes < s.batchPages*pageBytes; n++ {
		s.scratch.jobs = append(s.scratch.jobs, job{message: messages[n]})
		bytes += s.scratch.jobs[n].size()
	}
	s.beginBatch(len(messages) > behindMessages)
	s.sortJobs()
	s.endBatch()
	for i := range s.scratch.jobs {
		messages[i].Rejected = s.scratch.jobs[i].err
	}
	clear(s.scratch.jobs)
	s.scratch.jobs = s.scratch.jobs[:0]
	if s.rested.Sub(s.scratch.now) > batchTime {
		s.batchPages = max(s.batchPages/2, 1)
	} else {
		s.batchPages = min(2*s.batchPages, s.crew.pages())
	}
	return n
}

// beginBatch starts the clock on a batch. The time since the last one may be spent on filters that no lookup answers.
func (s *Sorter) beginBatch(behind bool) {
	s.scratch.now = time.Now()
	s.setPlacing(behind)
	if !s.rested.IsZero() {
		for _, w := range s.crew.workers {
			w.matcher.Idle(s.scratch.now.Sub(s.rested))
		}
	}
}

func (s *Sorter) endBatch() {
	s.rested = time.Now()
	s.counts.Busy += s.rested.Sub(s.scratch.now)
}

// sortJobs prepares the batch's jobs in order, matches them on as many cores as is worthwhile, and sends them in order.
func (s *Sorter) sortJobs() {
	for rest := s.scratch.jobs; len(rest) > 0; {
		n, bytes := 0, 0
		for s.scratch.headers = s.scratch.headers[:0]; n < len(rest) && bytes < preparedBytes; n++ {
			j := &rest[n]
			j.err = s.prepare(j)
			bytes += j.size() + len(j.header)
		}
		for i := s.sortTogether(rest[:n]); i < n; i++ {
			s.sortAlone(&rest[i])
		}
		rest = rest[n:]
	}
}

// prepare cleans a published message's headers and runs the interceptors. An error rejects the message.
func (s *Sorter) prepare(j *job) error {
	m := &j.message
	j.header, j.payload = m.Header, m.Payload
	if m.Published {
		if m.Time.IsZero() {
			m.Time = s.scratch.now
		}
		if len(m.Header) > 0 || m.Subject != wire.Inbox {
			header, err := CleanHeader(s.scratch.header, m.Message)
			if err != nil {
				j.header = nil
				return err
			}
			s.scratch.header, s.scratch.headers = header, append(s.scratch.headers, header...)
			m.Header = slices.Clip(s.scratch.headers[len(s.scratch.headers)-len(header):])
			j.header = m.Header
		}
		if m.Rejected != nil { // by the door
			return m.Rejected
		}
		if err := s.config.Chain.Intercept(&m.Message); err != nil {
			return err
		}
	}
	if !s.out.fits(m.Header, m.Payload) || m.Sequence > 0 && j.size()+sequenceRoom > s.out.maxPayload {
		return fmt.Errorf("with its headers the message has %d bytes, over the server's max_payload of %d", j.size(), s.out.maxPayload)
	}
	return nil
}

// sortAlone matches and sends one prepared job, with no other worker reading the index.
func (s *Sorter) sortAlone(j *job) {
	own := s.crew.workers[0]
	judged := s.judge(own, j)
	if judged && len(own.matcher.Deferred()) > 0 {
		s.divert(j, own.matcher.Deferred())
	}
	s.finish(j)
	if judged {
		for _, e := range own.matcher.Costly() {
			if e.lagging == nil { // or its lane finds out for itself
				s.condemn(e)
			}
		}
	}
}
