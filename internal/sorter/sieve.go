package sorter

import (
	"context"

	"github.com/coppice-mq/coppice/filter"
)

// A Sieve is a Matcher for one filter at a time, on a goroutine that holds up nobody else.
type Sieve struct {
	matcher *Matcher[*filter.Filter]
	pattern *Pattern[*filter.Filter]
	costly  bool
}

// NewSieve returns a Sieve with no filter. A match is cut short when ctx ends, and then means nothing.
func NewSieve(ctx context.Context, limits filter.Limits) *Sieve {
	s := new(Sieve)
	s.matcher = NewMatcher(limits, func(*filter.Filter) Remedy {
		s.costly = true
		return Suspend
	})
	s.matcher.Yield(func() bool { return ctx.Err() == nil })
	return s
}

// Use puts a filter in force, also one that has proved too costly.
func (s *Sieve) Use(f *filter.Filter) {
	if s.pattern == nil || s.pattern.value != f || !s.pattern.isIn() {
		s.matcher.Remove(s.pattern)
		s.pattern = s.matcher.Add(f, f)
	}
}

// Test reports whether a message matches, or else shows the filter to be too costly. Then nothing matches until the next
// Use, and the caller must tell the filter's owner.
func (s *Sieve) Test(m filter.Message) (matches, costly bool) {
	s.costly = false
	matched, _ := s.matcher.Match(m) // what is unreadable matches nothing
	return len(matched) > 0, s.costly
}
