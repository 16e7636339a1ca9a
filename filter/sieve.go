package filter

import (
	"math/bits"
	"slices"

	"github.com/coppice-mq/coppice/filter/internal/boxes"
)

// A sieve holds the clauses that end in != or not in, on the same few fields. Each has a bit, and a message strikes out
// the bits of those that bar one of its values, 64 at a time. What is left has passed.
type sieve struct {
	postings []*posting // by bit; nil where free
	held     []uint64
	free     []int
	// barred has, for each axis and value, the clauses that bar it.
	barred [boxes.MaxAxes]shrinkingMap[Value, *bitSet]
}

// A bitSet is a sparse set of bits.
type bitSet struct {
	words []word // sorted
	len   int
}

type word struct {
	at   int
	bits uint64
}

func (s *bitSet) find(bit int) (int, bool) {
	return slices.BinarySearchFunc(s.words, bit/64, func(w word, at int) int { return w.at - at })
}

func (s *bitSet) add(bit int) {
	i, found := s.find(bit)
	if !found {
		s.words = slices.Insert(s.words, i, word{at: bit / 64})
	}
	s.words[i].bits |= 1 << (bit % 64)
	s.len++
}

func (s *bitSet) remove(bit int) {
	i, _ := s.find(bit)
	if s.words[i].bits &^= 1 << (bit % 64); s.words[i].bits == 0 {
		s.words = slices.Delete(s.words, i, i+1)
	}
	s.len--
}

func (s *sieve) len() int { return len(s.postings) - len(s.free) }

// add files a posting whose probes from depth on bar values.
func (s *sieve) add(p *posting, depth int, fields *fieldTable) {
	bit := len(s.postings)
	if n := len(s.free); n > 0 {
		bit, s.free = s.free[n-1], s.free[:n-1]
	} else if s.postings = append(s.postings, nil); bit%64 == 0 {
		s.held = append(s.held, 0)
	}
	s.postings[bit], p.Value.at = p, bit
	s.held[bit/64] |= 1 << (bit % 64)
	for axis, probe := range p.Value.probes[depth:] {
		for _, v := range fields.barred.get(probe.bits) {
			set := s.barred[axis].get(v)
			if set == nil {
				set = new(bitSet)
				s.barred[axis].put(v, set)
			}
			set.add(bit)
		}
	}
}

func (s *sieve) remove(p *posting, depth int, fields *fieldTable) {
	bit := p.Value.at
	s.postings[bit], s.free = nil, append(s.free, bit)
	s.held[bit/64] &^= 1 << (bit % 64)
	for axis, probe := range p.Value.probes[depth:] {
		for _, v := range fields.barred.get(probe.bits) {
			set := s.barred[axis].get(v)
			if set.remove(bit); set.len == 0 {
				s.barred[axis].delete(v)
			}
		}
	}
	if len(s.postings) > 64 && s.len() < len(s.postings)/16 {
		left := s.postings
		*s = sieve{}
		for _, p := range left {
			if p != nil {
				s.add(p, depth, fields)
			}
		}
	}
}

// sift takes the clauses of b's sieve that bar none of the message's values.
func (m *Matcher[T]) sift(b *branch) {
	var struck [boxes.MaxAxes][]word
	for i, axis := range b.routes[:b.count] {
		v, ok := m.single(axis.slot, b).As(axis.kind)
		if !ok {
			return
		}
		if set := b.sieve.barred[i].get(v); set != nil {
			if set.len == b.clauses {
				return
			}
			struck[i] = set.words
		}
	}
	m.sifted = append(m.sifted[:0], b.sieve.held...)
	passed := m.sifted
	for _, words := range struck[:b.count] {
		for _, w := range words {
			passed[w.at] &^= w.bits
		}
	}
	for at, left := range passed {
		for ; left != 0; left &= left - 1 {
			m.candidate(b.sieve.postings[64*at+bits.TrailingZeros64(left)].Value.entry)
		}
	}
}
