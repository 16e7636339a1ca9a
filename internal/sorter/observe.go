package sorter

import (
	"math/rand/v2"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
)

// Counts are a sorter's totals since it started.
type Counts struct {
	client.Counts
	// Migrations counts the covers that subscribers have moved onto.
	Migrations uint64
	// Suspensions counts the filters that proved too costly.
	Suspensions uint64
	// Late counts the messages that SortedLate was told of.
	Late uint64
	// Lagging is how many payers' filters are matched apart now, and LagBytes what waits for them. Skipped counts the
	// messages that one of them fell too far behind to get.
	Lagging, LagBytes int
	Skipped           uint64
	// Busy is the time spent sorting.
	Busy time.Duration
}

// Counts returns the totals.
func (s *Sorter) Counts() Counts {
	s.lock()
	defer s.unlock()
	counts := s.counts
	s.lag.count(&counts)
	if s.config.Backlog != nil {
		counts.QueuedBytes = uint64(s.config.Backlog()) //nolint:gosec // never negative
	}
	return counts
}

// Samples returns messages drawn evenly from those sorted since the last call, and how many they were drawn from. While
// there are few, it returns them all. The messages are the caller's to keep.
func (s *Sorter) Samples() (messages []filter.Message, of uint64) {
	s.lock()
	defer s.unlock()
	drawn := s.samples
	s.samples = reservoir{}
	return drawn.messages, drawn.seen
}

const (
	maxSamples     = 512
	maxSampleBytes = 4 << 20
)

// A reservoir keeps an even sample of a flow of unknown length.
type reservoir struct {
	messages []filter.Message
	// sizes are those of the messages when unpacked, which is what it costs to look into them.
	sizes []int
	bytes int
	seen  uint64
}

func (r *reservoir) offer(m filter.Message, unpacked int) {
	r.seen++
	size := max(len(m.Header)+len(m.Payload), unpacked)
	if len(r.messages) < maxSamples && r.bytes+size <= maxSampleBytes {
		r.messages, r.sizes = append(r.messages, m.Clone()), append(r.sizes, size)
		r.bytes += size
		return
	}
	if i := rand.Uint64N(r.seen); i < uint64(len(r.messages)) {
		if bytes := r.bytes + size - r.sizes[i]; bytes <= maxSampleBytes {
			r.messages[i], r.sizes[i], r.bytes = m.Clone(), size, bytes
		}
	}
}
