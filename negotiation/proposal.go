// Package negotiation is the ChaNE engine: a client bargains with a supplier
// through a chain of middlemen, each of which remembers its commitments so as
// to share them.
//
// The engine is pure. A [Message] goes in, the next comes out, and the caller
// carries it one hop, which costs one tick. The caller also keeps the
// commitments, since only it knows which of them could serve which item.
package negotiation

import "slices"

// A Proposal gives a value to each issue. Lower is always better for the
// client, so negate an issue of which more is better. Issue 0 is the price.
// All proposals of one negotiation have the same length, and the engine never
// changes one.
type Proposal []float64

// tolerance keeps the rounding of a marked-up price from spoiling a match.
const tolerance = 1e-9

// Satisfies reports whether p is no worse than want on any issue.
func (p Proposal) Satisfies(want Proposal) bool {
	for i := range p {
		if p[i] > want[i]+tolerance {
			return false
		}
	}
	return true
}

// Best returns the issue-wise best of p and q, which satisfies both.
func (p Proposal) Best(q Proposal) Proposal {
	return p.each(func(i int) float64 { return min(p[i], q[i]) })
}

// Worst returns the issue-wise worst of p and q, which both satisfy.
func (p Proposal) Worst(q Proposal) Proposal {
	return p.each(func(i int) float64 { return max(p[i], q[i]) })
}

func (p Proposal) each(value func(issue int) float64) Proposal {
	out := make(Proposal, len(p))
	for i := range out {
		out[i] = value(i)
	}
	return out
}

func (p Proposal) priced(price float64) Proposal {
	if price == p[0] {
		return p
	}
	out := slices.Clone(p)
	out[0] = price
	return out
}

// A Scale gives each issue's range, so that unlike issues can be weighed
// together. Issues that it leaves out have a range of 1.
type Scale []float64

// gap is the proximity function: how far have falls short of want. It is 0
// exactly when have satisfies want.
func (s Scale) gap(want, have Proposal) float64 {
	var sum float64
	for i := range have {
		short := have[i] - want[i]
		if short <= tolerance {
			continue
		}
		if i < len(s) {
			short /= s[i]
		}
		sum += short
	}
	return sum / float64(len(want))
}
