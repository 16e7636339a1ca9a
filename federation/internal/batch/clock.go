package batch

import (
	"time"

	"github.com/coppice-mq/coppice/internal/mesh/packed"
)

// A clock is the last $time in a batch, in nanoseconds since 1970, or 0 for none. The next is sent as a step from it, and
// apart from its message's body, so that equal bodies still cross once.
type clock int64

func clockAt(t time.Time) clock {
	if t.IsZero() {
		return 0
	}
	return clock(t.UnixNano())
}

func (c *clock) time() time.Time {
	if *c == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(*c))
}

// write puts the step's sign in its lowest bit, so that a small one is short either way.
func (c *clock) write(b []byte, t time.Time) []byte {
	step := clockAt(t) - *c
	*c += step
	return packed.Uint(b, uint64(step<<1^step>>63))
}

func (c *clock) read(in *packed.Reader) time.Time {
	step := in.Uint()
	*c += clock(step>>1) ^ -clock(step&1)
	return c.time()
}

// AppendTime appends one time by itself.
func AppendTime(b []byte, t time.Time) []byte { return new(clock).write(b, t) }

// ReadTime reads what AppendTime wrote.
func ReadTime(in *packed.Reader) time.Time { return new(clock).read(in) }
