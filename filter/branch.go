package filter

import (
	"slices"

	"github.com/coppice-mq/coppice/filter/internal/boxes"
)

// branch is a fork's lookup for one route.
type branch struct {
	axes
	cells   int
	numbers shrinkingMap[uint64, *cell]
	short   shrinkingMap[shortText, *cell]
	long    shrinkingMap[string, *cell]
	lengths []textLength // of prefixes and substrings, ascending
	boxes   boxes.Tree[clause]
}

// axes is a branch's route and, for boxes, their further axes.
type axes struct {
	routes [boxes.MaxAxes]route
	count  int
}

type textLength struct{ bytes, cells int }

// shortText holds a string and its length, so that a map need not follow a
// pointer to compare it.
type shortText [16]byte

const longestShort = len(shortText{}) - 1

func shorten(s string) (t shortText) {
	t[longestShort] = byte(copy(t[:], s))
	return t
}

// axesOf returns what names the branch for the probes that a clause has left.
// Ranges come last, and go together as one box.
func axesOf(probes []probe) (a axes) {
	a.count = pick(probes[0].op == probeRange, len(probes), 1)
	for i := range a.count {
		a.routes[i] = probes[i].route
	}
	return a
}

func (b *branch) find(bits uint64, text string) *cell {
	switch {
	case b.routes[0].kind != String:
		return b.numbers.get(bits)
	case len(text) <= longestShort:
		return b.short.get(shorten(text))
	}
	return b.long.get(text)
}

func (b *branch) lookUp(v *Value) *cell {
	if bits, text, ok := b.routes[0].read(v); ok {
		return b.find(bits, text)
	}
	return nil
}

// cell finds or makes the cell beyond a probe.
func (b *branch) cell(p *probe) *cell {
	if c := b.find(p.bits, p.text); c != nil {
		return c
	}
	c := &cell{}
	switch b.tally(p, 1); {
	case p.kind != String:
		b.numbers.put(p.bits, c)
	case len(p.text) <= longestShort:
		b.short.put(shorten(p.text), c)
	default:
		b.long.put(p.text, c)
	}
	return c
}

func (b *branch) dropCell(p *probe) {
	switch b.tally(p, -1); {
	case p.kind != String:
		b.numbers.delete(p.bits)
	case len(p.text) <= longestShort:
		b.short.delete(shorten(p.text))
	default:
		b.long.delete(p.text)
	}
}

func (b *branch) tally(p *probe, change int) {
	if b.cells += change; p.op != probePrefix && p.op != probeWithin {
		return
	}
	i, known := slices.BinarySearchFunc(b.lengths, len(p.text), func(l textLength, bytes int) int { return l.bytes - bytes })
	if !known {
		b.lengths = slices.Insert(b.lengths, i, textLength{bytes: len(p.text)})
	}
	if b.lengths[i].cells += change; b.lengths[i].cells == 0 {
		b.lengths = slices.Delete(b.lengths, i, i+1)
	}
}
