package mesh

import "time"

const (
	minWindow   = 32 << 10
	firstWindow = 128 << 10
	maxWindow   = 16 << 20
	// queueTarget is how much delay the link's own backlog may add.
	queueTarget = 100 * time.Millisecond
)

// window limits the bytes that have been sent and not yet seen by the peer.
// Whatever is in flight is beyond the reach of priorities, and a large backlog
// makes NATS cut the connection as a slow consumer. So the window grows while
// round trips stay near their best, and shrinks once they lengthen.
type window struct {
	size    int
	flying  int
	flights []flight
	best    time.Duration
}

type flight struct {
	number uint64
	bytes  int
	sent   time.Time
}

func (w *window) open() bool { return w.flying < w.size }

func (w *window) sent(number uint64, bytes int, now time.Time) {
	w.flying += bytes
	w.flights = append(w.flights, flight{number, bytes, now})
}

// seen takes the peer's word that it has every frame up to number.
func (w *window) seen(number uint64, now time.Time) {
	busy := w.flying >= w.size/2
	var bytes int
	var last flight
	for len(w.flights) > 0 && w.flights[0].number <= number {
		last, w.flights = w.flights[0], w.flights[1:]
		bytes += last.bytes
	}
	w.flying -= bytes
	if bytes == 0 {
		return
	}
	trip := now.Sub(last.sent)
	w.observe(trip)
	switch {
	case !busy:
	case trip <= w.best+max(queueTarget, w.best/4):
		w.size = min(maxWindow, w.size+bytes)
	default:
		w.size = max(minWindow, w.size-bytes/2)
	}
}

// observe notes a round trip. With nothing in flight, the backlog is not what
// made it long, so the best one drifts up to it: the path may have changed.
func (w *window) observe(trip time.Duration) {
	if w.best == 0 || trip < w.best {
		w.best = trip
	} else if w.flying == 0 {
		w.best += (trip - w.best) / 8
	}
}
