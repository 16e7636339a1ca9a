package mesh

import (
	"slices"
	"time"
)

const (
	// minCost keeps jitter from deciding between sites that are side by side:
	// among them, the path with the fewest links wins.
	minCost = 10 * time.Millisecond
	maxCost = time.Hour
)

// costEstimate turns a link's round trips into a cost that does not flap.
type costEstimate struct {
	fixed  time.Duration
	recent []time.Duration
	damper
}

// sample takes the best of the last few trips, since a queue can only lengthen one.
func (m *costEstimate) sample(trip time.Duration) {
	const kept = 4
	warm := len(m.recent) == kept
	if warm {
		m.recent = slices.Delete(m.recent, 0, 1)
	}
	m.recent = append(m.recent, min(max(trip, minCost), maxCost))
	if !warm {
		m.smooth = 0 // the first trips include start-up work; do not average it in
	}
	m.add(slices.Min(m.recent))
}

// published is 0 until the link has been measured.
func (m *costEstimate) published() time.Duration {
	if m.fixed > 0 {
		return min(m.fixed, maxCost)
	}
	return m.public
}

// damper is a moving average that is published only when it has moved by a fifth.
type damper struct{ smooth, public time.Duration }

func (d *damper) add(sample time.Duration) {
	if d.smooth == 0 {
		d.smooth = sample
	}
	d.smooth += (sample - d.smooth) / 4
	if (d.smooth - d.public).Abs() > d.public/5 {
		d.public = d.smooth
	}
}
