package dispatch

import (
	"cmp"
	"math/bits"
	"slices"
)

// A set holds sequences, in a word for each run of 64 that has any. So a filter that wants every job costs two bits for each.
type set []word

type word struct{ place, bits uint64 }

func split(sequence uint64) (place, bit uint64) { return sequence / 64, 1 << (sequence % 64) }

// find returns the index of the first word at or after a place.
func (s set) find(place uint64) (int, bool) {
	switch last := len(s) - 1; {
	case last < 0 || s[last].place < place:
		return len(s), false
	case s[0].place >= place:
		return 0, s[0].place == place
	}
	return slices.BinarySearchFunc(s, place, func(w word, place uint64) int { return cmp.Compare(w.place, place) })
}

func (s set) at(place uint64) uint64 {
	if i, found := s.find(place); found {
		return s[i].bits
	}
	return 0
}

func (s set) has(sequence uint64) bool {
	place, bit := split(sequence)
	return s.at(place)&bit != 0
}

func (s *set) add(sequence uint64) {
	place, bit := split(sequence)
	i, found := s.find(place)
	if !found {
		*s = slices.Insert(*s, i, word{place: place})
	}
	(*s)[i].bits |= bit
}

func (s *set) remove(sequence uint64) {
	place, bit := split(sequence)
	i, found := s.find(place)
	if !found {
		return
	}
	switch (*s)[i].bits &^= bit; {
	case (*s)[i].bits != 0:
	case i < len(*s)/2: // jobs mostly leave near one end, so the shorter side moves
		copy((*s)[1:], (*s)[:i])
		*s = (*s)[1:]
	default:
		*s = slices.Delete(*s, i, i+1)
	}
}

// keep removes what another set lacks.
func (s *set) keep(other set) {
	var kept set
	for _, w := range *s {
		if w.bits &= other.at(w.place); w.bits != 0 {
			kept = append(kept, w)
		}
	}
	*s = kept
}

// firstShared returns the least sequence after one that both sets have, or 0.
func firstShared(a, b set, after uint64) uint64 {
	from, bit := split(after + 1)
	for place := from; ; {
		i, _ := a.find(place)
		if a = a[i:]; len(a) == 0 {
			return 0
		}
		place = a[0].place
		if len(b) > 0 && b[0].place == place {
			shared := a[0].bits & b[0].bits
			if place == from {
				shared &^= bit - 1
			}
			if shared != 0 {
				return place*64 + uint64(bits.TrailingZeros64(shared))
			}
			place++
		}
		a, b = b, a
	}
}
