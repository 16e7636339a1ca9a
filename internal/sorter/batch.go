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
	// A batch has more than one page only while it holds the lock for less than batchTime.
	batchTime = 8 * time.Millisecond
)

// A job is one message of a batch, or a frame that is no message and only waits its turn.
type job struct {
	message interest.Message
	// frame is nil for a message that did not come through the intake.
	frame *frame
	// header and payload are the message before the interceptors, which is what a rejection carries.
	header  filter.Header
	payload []byte
	verdict
}

func (j *job) isMessage() bool {
	return j.frame == nil || j.frame.kind == frameInbox || j.frame.kind == frameOnCredit || j.frame.kind == frameSource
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
}

// Sort sorts messages that did not come through the intake, in order, and returns when they have been sent on. It
// keeps nothing of them. Pass many at once: each call takes the lock and writes to the server.
//
// Published messages may first change the table, so their caller must hold no lock that a watcher of it takes.
func (s *Sorter) Sort(messages ...interest.Message) {
	if len(messages) > 0 && messages[0].Published {
		s.beforeBatch()
	}
	for batch := range slices.Chunk(messages, pageFrames) {
		s.lock()
		s.beginBatch(false)
		for i := range batch {
			s.scratch.jobs = append(s.scratch.jobs, job{message: batch[i]})
		}
		s.sortJobs()
		s.endBatch()
		if len(s.thinned) > 0 || len(s.costly) > 0 || s.losses.rejected > 0 {
			s.poke()
		}
		s.unlock()
	}
}

// sortPages sorts pages as one batch, and returns how many the next batch may have.
func (s *Sorter) sortPages(pages []*page) int {
	s.beginBatch(s.queue.counts().bytes+(len(pages)-1)*pageBytes > behindBytes)
	for _, p := range pages {
		for i := range p.frames {
			f := &p.frames[i]
			m := filter.Message{Subject: wire.Inbox, Header: f.header, Payload: f.payload}
			if f.kind == frameSource {
				m.Subject = string(f.subject)
			}
			s.scratch.jobs = append(s.scratch.jobs, job{message: interest.Message{Message: m, Published: true}, frame: f})
		}
	}
	s.sortJobs()
	s.endBatch()
	if s.rested.Sub(s.scratch.now) > batchTime {
		return max(len(pages)/2, 1)
	}
	return min(2*len(pages), s.crew.pages())
}

// beginBatch starts the clock on a batch. The time since the last one counts against the debts of costly filters.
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
			if j := &rest[n]; j.isMessage() {
				j.err = s.prepare(j)
				bytes += j.size() + len(j.header)
			}
		}
		for i := s.sortTogether(rest[:n]); i < n; i++ {
			s.sortAlone(&rest[i])
		}
		rest = rest[n:]
	}
	clear(s.scratch.jobs)
	s.scratch.jobs = s.scratch.jobs[:0]
}

// prepare cleans a published message's headers and runs the interceptors. An error rejects the message.
func (s *Sorter) prepare(j *job) error {
	m := &j.message
	j.header, j.payload = m.Header, m.Payload
	if m.Published {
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
		if err := s.config.Chain.Intercept(&m.Message); err != nil {
			return err
		}
	}
	if !s.out.fits(m.Header, m.Payload) {
		return fmt.Errorf("with its headers the message has %d bytes, over the server's max_payload of %d", j.size(), s.out.maxPayload)
	}
	return nil
}

// sortAlone matches and sends one prepared job, with no other worker reading the index.
func (s *Sorter) sortAlone(j *job) {
	own := s.crew.workers[0]
	judged := s.judge(own, j)
	s.send(j)
	if judged {
		for _, e := range own.matcher.Costly() {
			s.unindex(e) // at once, so that it costs no further message
			s.costly = append(s.costly, e.ID)
			s.counts.Suspensions++
		}
	}
}
