package transfer

import (
	"fmt"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

const day = 24 * time.Hour

// A Policy says when content may cross a link. The zero Policy is "always".
type Policy struct {
	every    time.Duration
	from, to time.Duration // since midnight UTC
}

// ParsePolicy reads "always", "batch 15m" or "window 22:00-06:00".
func ParsePolicy(text string) (Policy, error) {
	word, rest, _ := strings.Cut(strings.TrimSpace(text), " ")
	rest = strings.TrimSpace(rest)
	switch word {
	case "", "always":
		if rest == "" {
			return Policy{}, nil
		}
	case "batch":
		if every, err := wire.ParseLength(rest); err == nil && every > 0 {
			return Policy{every: every}, nil
		}
	case "window":
		start, end, _ := strings.Cut(rest, "-")
		from, fromOK := timeOfDay(start)
		if to, toOK := timeOfDay(end); fromOK && toOK && from != to {
			return Policy{from: from, to: to}, nil
		}
	}
	return Policy{}, fmt.Errorf(`%.80q is not a transfer policy; write "always", "batch 15m" or "window 22:00-06:00" (in UTC)`, text)
}

func timeOfDay(text string) (time.Duration, bool) {
	for _, layout := range []string{"15:04", time.TimeOnly} {
		if t, err := time.Parse(layout, strings.TrimSpace(text)); err == nil {
			return t.Sub(t.Truncate(day)), true
		}
	}
	return 0, false
}

// Span gives the next stretch, from now on, in which a transfer that has waited since queued may
// run. A zero end means that it may run until it is done.
func (p Policy) Span(queued, now time.Time) (start, end time.Time) {
	switch {
	case p.every > 0:
		if batch := queued.Truncate(p.every).Add(p.every); batch.After(now) {
			return batch, time.Time{}
		}
		return now, time.Time{}
	case p.from == p.to:
		return now, time.Time{}
	}
	end = now.Truncate(day).Add(p.to)
	if !end.After(now) {
		end = end.Add(day)
	}
	start = end.Add(-((p.to - p.from + day) % day))
	if start.After(now) {
		return start, end
	}
	return now, end
}
