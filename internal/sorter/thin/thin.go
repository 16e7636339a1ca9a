// Package thin holds a flow of messages to a rate for each key, keeping the latest of each. It has no clock of its own.
package thin

import "time"

// The bounds on one Thinner.
const (
	MaxKeys  = 100_000
	MaxBytes = 32 << 20
)

// A Verdict is what became of an offered message.
type Verdict int

// The verdicts.
const (
	// Send means that the caller sends the message now.
	Send Verdict = iota
	// Held means that Due will return it, unless a later one replaces it.
	Held
	// Replaced is Held, in the place of an earlier message that now will never be sent.
	Replaced
	// Full means that there was no room to hold it or to track its key, so it is lost.
	Full
)

// A Thinner lets each key through once an interval.
type Thinner[T any] struct {
	interval time.Duration
	keys     map[string]*slot[T]
	// resting holds every key, by the end of its rest. All rest equally long, so appending keeps the order.
	resting []*slot[T]
	bytes   int
}

type slot[T any] struct {
	key   string
	until time.Time
	held  bool
	value T
	size  int
}

// New returns a Thinner for rate messages a second, which must be positive.
func New[T any](rate float64) *Thinner[T] {
	const longest = 365 * 24 * time.Hour
	return &Thinner[T]{
		interval: time.Duration(min(float64(time.Second)/rate, float64(longest))),
		keys:     map[string]*slot[T]{},
	}
}

// Offer decides on a message of size bytes. It calls keep, for a value that stays valid, only if it holds the message.
// Call Due first, so that a key whose rest is over is not held.
func (t *Thinner[T]) Offer(now time.Time, key []byte, size int, keep func() T) Verdict {
	s, resting := t.keys[string(key)]
	if !resting {
		if len(t.keys) >= MaxKeys || t.bytes+len(key) > MaxBytes {
			return Full
		}
		s = &slot[T]{key: string(key), until: now.Add(t.interval)}
		t.keys[s.key], t.resting = s, append(t.resting, s)
		t.bytes += len(key)
		return Send
	}
	if t.bytes+size-s.size > MaxBytes {
		return Full
	}
	verdict := Held
	if s.held {
		verdict = Replaced
	}
	t.bytes += size - s.size
	s.held, s.value, s.size = true, keep(), size
	return verdict
}

// Due passes send each held message whose time has come, and forgets the keys that have been quiet for an interval.
func (t *Thinner[T]) Due(now time.Time, send func(T)) {
	for n := len(t.resting); n > 0 && !t.resting[0].until.After(now); n-- {
		s := t.resting[0]
		t.resting[0], t.resting = nil, t.resting[1:]
		if !s.held {
			delete(t.keys, s.key)
			t.bytes -= len(s.key)
			continue
		}
		send(s.value)
		t.bytes -= s.size
		*s = slot[T]{key: s.key, until: now.Add(t.interval)}
		t.resting = append(t.resting, s)
	}
}

// Next returns the time at which Due next has work, or false if it has none.
func (t *Thinner[T]) Next() (time.Time, bool) {
	if len(t.resting) == 0 {
		return time.Time{}, false
	}
	return t.resting[0].until, true
}
