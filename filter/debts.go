package filter

import (
	"maps"
	"time"
)

const (
	stepTime = 10 * time.Nanosecond
	mostDebt = 16 // times Limits.Steps
)

// debts catches the filter that stays within its budget on every message, yet
// slows them all. Each message, and any idle time, earns every filter some
// steps; a filter that spends more runs up a debt.
type debts struct {
	earned int64 // by each filter, ever
	// paidAt is, for each filter in debt, what earned must reach to clear it.
	paidAt map[*check]int64
	sweep  int // the size of paidAt at which to drop the cleared ones
}

func (m *debts) earn(steps int) { m.earned += int64(steps) }

// charge returns the filter's debt.
func (m *debts) charge(c *check, steps int) int {
	if len(m.paidAt) >= m.sweep {
		maps.DeleteFunc(m.paidAt, func(c *check, at int64) bool { return at <= m.earned || c.leftover == nil })
		m.sweep = 2*len(m.paidAt) + 64
	}
	if m.paidAt == nil {
		m.paidAt = map[*check]int64{}
	}
	m.paidAt[c] = max(m.paidAt[c], m.earned) + int64(steps)
	return int(m.paidAt[c] - m.earned)
}
