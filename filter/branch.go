package filter

import (
	"encoding/binary"
	"slices"

	"github.com/coppice-mq/coppice/filter/internal/boxes"
)

// branch is a fork's lookup for one route.
type branch struct {
	axes
	// anchor is the field that its first route needs, and at is its place among its fork's branches with that anchor.
	anchor int32
	at     int
	// clauses is how many lie beyond it.
	clauses int
	links   int
	numbers shrinkingMap[uint64, link]
	texts   shrinkingMap[string, link]
	lengths []textLength // of prefixes and substrings, ascending
	pieces  *pieces
	boxes   boxes.Tree[clause]
	sieve   *sieve
}

// axes is a branch's route and, for boxes and sieves, their further axes.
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

// packedKey returns what a value is filed under in numbers, or false if it goes in
// texts. A string of up to eight bytes is packed into an integer, which is
// quicker to hash and has no pointer to follow.
func packedKey(bits uint64, text string) (uint64, bool) {
	switch n := len(text); {
	case n == 0:
		return bits, true
	case n > 8 || text[n-1] == 0: // zeros are the padding
		return 0, false
	case n >= 4:
		first, last := binary.LittleEndian.Uint32([]byte(text[:4])), binary.LittleEndian.Uint32([]byte(text[n-4:]))
		return uint64(first) | uint64(last)<<(8*(n-4)), true
	default:
		return uint64(text[0]) | uint64(text[n/2])<<(8*(n/2)) | uint64(text[n-1])<<(8*(n-1)), true
	}
}

// axesOf returns what names the branch for the probes that a clause has left.
// Ranges come last, and go together as one box; and so do barred values, in a sieve.
func axesOf(probes []probe) (a axes) {
	a.count = pick(probes[0].op.isLast(), len(probes), 1)
	for i := range a.count {
		a.routes[i] = probes[i].route
	}
	return a
}

func (b *branch) find(bits uint64, text string) link {
	if key, ok := packedKey(bits, text); ok {
		return b.numbers.get(key)
	}
	return b.texts.get(text)
}

func (b *branch) lookUp(v *Value) link {
	if bits, text, ok := b.routes[0].read(v); ok {
		return b.find(bits, text)
	}
	return link{}
}

// add files a posting whose probe at depth is of this branch.
func (b *branch) add(p *posting, depth int, fields *fieldTable) {
	b.clauses++
	switch left := p.Value.probes[depth:]; left[0].op {
	case probeRange:
		box := make([]float64, 0, 2*boxes.MaxAxes)
		for i := range left {
			box = append(box, left[i].low(), left[i].high)
		}
		b.boxes.Insert(box, p)
	case probeOther:
		if b.sieve == nil {
			b.sieve = new(sieve)
		}
		b.sieve.add(p, depth, fields)
	default:
		b.link(p, depth, fields)
	}
}

func (b *branch) link(p *posting, depth int, fields *fieldTable) {
	probe := &p.Value.probes[depth]
	l := b.find(probe.bits, probe.text)
	if l == (link{}) {
		b.recount(probe, 1)
		b.put(probe, link{only: p})
		if probe.op == probeWithin {
			b.markPiece(probe.text)
		}
		return
	}
	if only := l.only; only != nil {
		l = link{cell: &cell{}}
		l.cell.add(only, depth+1, fields)
		b.put(probe, l)
	}
	l.cell.add(p, depth+1, fields)
}

func (b *branch) put(p *probe, l link) {
	if key, ok := packedKey(p.bits, p.text); ok {
		b.numbers.put(key, l)
	} else {
		b.texts.put(p.text, l)
	}
}

func (b *branch) remove(p *posting, depth int, fields *fieldTable) {
	b.clauses--
	switch b.routes[0].op {
	case probeRange:
		b.boxes.Remove(p)
	case probeOther:
		b.sieve.remove(p, depth, fields)
	default:
		b.unlink(p, depth, fields)
	}
}

func (b *branch) unlink(posting *posting, depth int, fields *fieldTable) {
	p := &posting.Value.probes[depth]
	if l := b.find(p.bits, p.text); l.cell != nil && !l.cell.remove(posting, depth+1, fields) {
		return
	}
	b.recount(p, -1)
	if key, ok := packedKey(p.bits, p.text); ok {
		b.numbers.delete(key)
	} else {
		b.texts.delete(p.text)
	}
}

func (b *branch) recount(p *probe, change int) {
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

// steps returns what it costs to look a value up.
func (b *branch) steps(v *Value) int {
	switch op := b.routes[0].op; {
	case op == probeWithin && v.isText():
		searching, lookingUp := b.withinCosts(v.text)
		return 1 + min(searching, lookingUp)/int(stepTime)
	case op == probePrefix:
		return min(len(b.lengths), 1+len(v.text))
	default:
		return op.steps(v)
	}
}

func (b *branch) eachPosting(visit func(*posting)) {
	for _, l := range b.numbers.m {
		l.eachPosting(visit)
	}
	for _, l := range b.texts.m {
		l.eachPosting(visit)
	}
	b.boxes.Each(visit)
	if b.sieve != nil {
		for _, p := range b.sieve.postings {
			if p != nil {
				visit(p)
			}
		}
	}
}

func (l link) eachPosting(visit func(*posting)) {
	if l.cell != nil {
		l.cell.eachPosting(visit)
	} else {
		visit(l.only)
	}
}
