package watch

import (
	"maps"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/sorter/thin"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A merger holds each key to a rate. What it holds back for a key is one event, from what the watcher has to the latest
// record. A leave is never held. A nil merger holds nothing.
type merger struct {
	thinner *thin.Thinner[string]
	held    map[string]event
}

func newMerger(rate float64) *merger {
	return &merger{thinner: thin.New[string](rate), held: map[string]event{}}
}

func (m *merger) offer(now time.Time, e event, send func(event)) {
	key := e.key()
	earlier, isHeld := m.held[key]
	delete(m.held, key)
	if e.name == wire.EventLeave {
		if !isHeld || earlier.name != wire.EventEnter { // or the watcher never had it
			send(e)
		}
		return
	}
	if isHeld {
		e.name, e.before = earlier.name, earlier.before
	}
	switch m.thinner.Offer(now, []byte(key), e.after.Size(), func() string { return key }) {
	case thin.Held, thin.Replaced:
		m.held[key] = e
	default: // too early is better than never
		send(e)
	}
}

func (m *merger) release(now time.Time, send func(event)) {
	if m == nil {
		return
	}
	m.thinner.Due(now, func(key string) {
		if e, isHeld := m.held[key]; isHeld {
			delete(m.held, key)
			send(e)
		}
	})
}

func (m *merger) releaseAll(send func(event)) {
	if m == nil {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(m.held)) {
		send(m.held[key])
	}
}

// next returns when release may next have something.
func (m *merger) next() (time.Time, bool) {
	if m == nil || len(m.held) == 0 {
		return time.Time{}, false
	}
	return m.thinner.Next()
}
