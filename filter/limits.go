package filter

import "errors"

// Limits bound what a filter or a message may cost, and say how messages are read. Zero means the default.
type Limits struct {
	// FilterBytes is the longest filter. The default is 64 KiB.
	FilterBytes int
	// ListItems is the most items in one list. The default is 10,000.
	ListItems int
	// Nesting is the deepest filter or payload. The default is 128.
	Nesting int
	// PayloadBytes is the largest payload, packed or unpacked. The default is 1 MiB.
	PayloadBytes int
	// Steps is the most work that one filter may do on one message, beyond what
	// each of its operators needs to go through the message once. A step is one
	// operator, or a few bytes read: about 10 ns. The default is 1,000,000.
	Steps int
	// Types are those of Protobuf payloads. One of any other type is opaque.
	Types *Types
	// Lenient lets Parse take a term that can never hold, such as n in 9..1.
	Lenient bool
}

// ErrCostly is wrapped by the error of a filter that ran out of steps.
var ErrCostly = errors.New("the filter is too costly")

// DefaultFilterBytes is what Limits.FilterBytes is unless it is set.
const DefaultFilterBytes = 64 << 10

// deepestNesting caps Limits.Nesting, since readers recurse that far.
const deepestNesting = 10_000

func (l Limits) withDefaults() Limits {
	or := func(n, fallback int) int {
		if n > 0 {
			return n
		}
		return fallback
	}
	return Limits{
		FilterBytes:  or(l.FilterBytes, DefaultFilterBytes),
		ListItems:    or(l.ListItems, 10_000),
		Nesting:      min(or(l.Nesting, 128), deepestNesting),
		PayloadBytes: or(l.PayloadBytes, 1<<20),
		Steps:        or(l.Steps, 1_000_000),
		Types:        l.Types,
		Lenient:      l.Lenient,
	}
}

// Again returns the limits for a filter that was accepted before, perhaps by another site or an earlier release.
func (l Limits) Again() Limits {
	l.Lenient = true
	return l
}
