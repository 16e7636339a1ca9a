package filter

import (
	"slices"

	"github.com/coppice-mq/coppice/filter/internal/boxes"
)

// branch is a fork's lookup for one route.
type branch struct {
	axes
	links   int
	numbers shrinkingMap[uint64, link]
	short   shrinkingMap[shortText, link]
	long    shrinkingMap[string, link]
	lengths []textLength // of prefixes and substrings, ascending
	boxes   boxes.Tree[clause]
}

// axes is a branch's route and, for boxes, their further axes.
type axes struct {
	routes [boxes.MaxAxes]route
	count  int
}

// link is what lies beyond a probe. Most values are sought by only one clause,
// which then needs no cell.
type link struct {
	only *posting
	cell *cell
}

type textLength struct{ bytes, links int }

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

func (b *branch) find(bits uint64, text string) link {
	switch {
	case b.routes[0].kind != String:
		return b.numbers.get(bits)
	case len(text) <= longestShort:
		return b.short.get(shorten(text))
	}
	return b.long.get(text)
}

func (b *branch) lookUp(v *Value) link {
	if bits, text, ok := b.routes[0].read(v); ok {
		return b.find(bits, text)
	}
	return link{}
}

// add files a posting whose probe at depth is of this branch.
func (b *branch) add(p *posting, depth int) {
	probe := &p.Value.probes[depth]
	l := b.find(probe.bits, probe.text)
	if l == (link{}) {
		b.tally(probe, 1)
		b.put(probe, link{only: p})
		return
	}
	if only := l.only; only != nil {
		l = link{cell: &cell{}}
		l.cell.add(only, depth+1)
		b.put(probe, l)
	}
	l.cell.add(p, depth+1)
}

func (b *branch) put(p *probe, l link) {
	switch {
	case p.kind != String:
		b.numbers.put(p.bits, l)
	case len(p.text) <= longestShort:
		b.short.put(shorten(p.text), l)
	default:
		b.long.put(p.text, l)
	}
}

func (b *branch) remove(posting *posting, depth int) {
	p := &posting.Value.probes[depth]
	if l := b.find(p.bits, p.text); l.cell != nil && !l.cell.remove(posting, depth+1) {
		return
	}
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
	if b.links += change; p.op != probePrefix && p.op != probeWithin {
		return
	}
	i, known := slices.BinarySearchFunc(b.lengths, len(p.text), func(l textLength, bytes int) int { return l.bytes - bytes })
	if !known {
		b.lengths = slices.Insert(b.lengths, i, textLength{bytes: len(p.text)})
	}
	if b.lengths[i].links += change; b.lengths[i].links == 0 {
		b.lengths = slices.Delete(b.lengths, i, i+1)
	}
}
