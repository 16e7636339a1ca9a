package filter

import (
	"encoding/binary"
	"math/bits"
	"strings"
)

// longestPiece is the most bytes that a probe seeks within a text.
const longestPiece = 8

// stemOf returns how many bytes begin every piece of about a length. One pass through a text seeks all pieces with one length of stem.
func stemOf(length int) int { return pick(length >= 4, 4, min(length, 2)) }

// pieces has a bit set for each substring that a branch seeks, and for its stem, so that most of a text needs no lookup.
// The bits of those that are no longer sought stay until it is drawn again.
type pieces struct {
	bits   []uint64
	shift  uint8
	marked int
}

func (p *pieces) place(piece uint64) uint64 { return piece * 0x9e3779b97f4a7c15 >> (p.shift & 63) }

func (p *pieces) mark(piece uint64, length int) {
	for _, at := range [...]uint64{p.place(piece), p.place(piece & lowBytes(stemOf(length)))} {
		p.bits[at/64] |= 1 << (at % 64)
	}
	p.marked++
}

func (p *pieces) mayHave(piece uint64) bool {
	at := p.place(piece)
	return p.bits[at/64]&(1<<(at%64)) != 0
}

func lowBytes(n int) uint64 { return ^uint64(0) >> (8 * (longestPiece - n)) }

// pieceOf packs up to eight bytes.
func pieceOf(s string) (piece uint64) {
	for i := len(s) - 1; i >= 0; i-- {
		piece = piece<<8 | uint64(s[i])
	}
	return piece
}

// markPiece notes a substring that has just been filed.
func (b *branch) markPiece(text string) {
	if b.pieces != nil && b.pieces.marked < len(b.pieces.bits) {
		b.pieces.mark(pieceOf(text), len(text))
		return
	}
	words := bits.Len(uint(b.links + b.links/2 + 8))
	b.pieces = &pieces{bits: make([]uint64, 1<<words), shift: uint8(64 - 6 - words)} //nolint:gosec // under 64
	for piece := range b.numbers.m {
		b.pieces.mark(piece, (bits.Len64(piece)+7)/8)
	}
	for text := range b.texts.m {
		b.pieces.mark(pieceOf(text), len(text))
	}
}

// withinCosts returns about how many nanoseconds it takes to search a text for each substring of b, and to look up each piece of it.
func (b *branch) withinCosts(text string) (searching, lookingUp int) {
	lookingUp = min(len(b.lengths), 3) * len(text)
	if b.texts.len() > 0 || b.links > 64 {
		return lookingUp, lookingUp
	}
	return 50 + b.links*(20+len(text)/8), lookingUp
}

// within visits what lies beyond each substring of b that text contains.
func (m *Matcher[T]) within(b *branch, text string, depth int) {
	if searching, lookingUp := b.withinCosts(text); searching < lookingUp {
		for key, l := range b.numbers.m {
			var sought [longestPiece]byte
			binary.LittleEndian.PutUint64(sought[:], key)
			if strings.Contains(text, view(sought[:(bits.Len64(key)+7)/8])) {
				m.enter(l, depth)
			}
		}
		return
	}
	for rest := b.lengths; len(rest) > 0; {
		stem, alike := stemOf(rest[0].bytes), 1
		for alike < len(rest) && stemOf(rest[alike].bytes) == stem {
			alike++
		}
		for i := b.pieces.next(text, 0, stem); i >= 0; i = b.pieces.next(text, i+1, stem) {
			ahead := pieceOf(text[i:min(i+longestPiece, len(text))])
			for _, length := range rest[:alike] {
				if i+length.bytes <= len(text) && b.pieces.mayHave(ahead&lowBytes(length.bytes)) {
					m.enter(b.find(0, text[i:i+length.bytes]), depth)
				}
			}
		}
		rest = rest[alike:]
	}
}

// next returns the first place in text, from i, whose next length bytes may be sought, or -1.
func (p pieces) next(text string, i, length int) int {
	mask := lowBytes(length)
	for ; i+longestPiece <= len(text); i++ {
		if p.mayHave(wordAt(text, i) & mask) {
			return i
		}
	}
	for rest := pieceOf(text[min(i, len(text)):]); i+length <= len(text); i, rest = i+1, rest>>8 {
		if p.mayHave(rest & mask) {
			return i
		}
	}
	return -1
}
