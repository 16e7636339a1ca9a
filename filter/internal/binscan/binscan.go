// Package binscan validates MessagePack and CBOR (RFC 8949), and reads them an item at a time, without allocation.
//
// Its functions take a document and a position in it, and return the position after what they read, which is negative after a fault.
package binscan

import (
	"errors"
	"fmt"
	"unicode/utf8"
)

// Kind is the type of an item.
type Kind uint8

// The kinds of item, with the parts of a Head that hold them.
const (
	Null    Kind = iota
	Bool         // Bits
	Int          // Bits, as an int64
	Uint         // Bits
	Float        // Bits, as a float64
	Float32      // Bits, as a float32: its writer had no more precision
	Numeral      // see Head.Numeral
	String       // Text
	Bytes        // Text
	Time         // Bits, as an int64 of seconds, and Nanos
	Array        // Count items follow
	Map          // Count keys follow, each with its value
)

// A Head is a whole item, or the start of an array or a map.
type Head struct {
	Kind Kind
	// Epoch says that a number counts the seconds since 1970.
	Epoch bool
	// Chunked says that Text is in pieces, for AppendChunks.
	Chunked bool
	Nanos   int32
	Bits    uint64
	// Count is negative if a mark ends the items instead.
	Count int
	Text  string

	negative bool
	exponent int64
}

// ErrTooDeep is the fault of a document that nests too far.
var ErrTooDeep = errors.New("nested too deep")

// A Scanner reads MessagePack, unless CBOR is set.
type Scanner struct {
	CBOR bool

	problem string
	at      int
}

const (
	endsTooSoon = "it ends too soon"
	tooDeep     = "too deep"
)

// Language names what the scanner reads.
func (s *Scanner) Language() string {
	if s.CBOR {
		return "CBOR"
	}
	return "MessagePack"
}

// Fail records a fault at i, and returns the result that stands for it.
func (s *Scanner) Fail(i int, problem string) int {
	s.problem, s.at = problem, i
	return -1
}

// Err describes the last fault, which was in doc.
func (s *Scanner) Err(doc string) error {
	switch s.problem {
	case tooDeep:
		return ErrTooDeep
	case endsTooSoon:
		return fmt.Errorf("broken %s: it ends too soon, after %d bytes; send the whole document, and check its Content-Type", s.Language(), len(doc))
	}
	return fmt.Errorf("broken %s at byte %d: %s", s.Language(), s.at+1, s.problem)
}

// Head reads the item at i, which is broken if it is an array or a map and has no room to nest.
func (s *Scanner) Head(doc string, i, room int, h *Head) int {
	if s.CBOR {
		i = s.cbor(doc, i, h)
	} else {
		i = s.messagePack(doc, i, h)
	}
	if room <= 0 && i >= 0 && h.Kind >= Array {
		return s.Fail(i, tooDeep)
	}
	return i
}

// More reports whether an array has another item at i, or a map another key, and counts it off. If not, end is the container's.
func More(doc string, i int, count *int) (end int, more bool) {
	switch {
	case i < 0 || *count == 0:
		return i, false
	case *count > 0:
		*count--
	case i < len(doc) && doc[i] == cborBreak:
		return i + 1, false
	}
	return i, true
}

// Skip validates the item at i, which may nest room levels deep.
func (s *Scanner) Skip(doc string, i, room int) int {
	if uint(i) < uint(len(doc)) {
		if size := s.plainSize(doc[i]); size > 0 && size <= len(doc)-i {
			return i + size
		}
		if _, end := s.ShortText(doc, i); end >= 0 {
			return end
		}
	}
	var h Head
	if i = s.Head(doc, i, room, &h); i < 0 || h.Kind < Array {
		return i
	}
	return s.SkipInside(doc, i, room, &h)
}

// plainSize returns the size of a number, a boolean or a null that starts so, or else 0.
func (s *Scanner) plainSize(first byte) int {
	switch major, info := first>>5, first&31; {
	case !s.CBOR && (first < 0x80 || first >= 0xe0 || first == 0xc0 || first == 0xc2 || first == 0xc3):
		return 1
	case !s.CBOR && first >= 0xca && first <= 0xd3:
		return 1 + numbered[info].size
	case !s.CBOR || major > cborNegative && major != cborSimple || first == 0xf8 || info > 27:
		return 0
	case info < 24:
		return 1
	default:
		return 1 + 1<<(info-24)
	}
}

// ShortText reads the item at i if it is a few bytes of ASCII, as nearly every key is. If not, end is negative, and nothing is at fault.
func (s *Scanner) ShortText(doc string, i int) (text string, end int) {
	if uint(i) >= uint(len(doc)) {
		return "", -1
	}
	length, most := doc[i]-0xa0, byte(32)
	if s.CBOR {
		length, most = doc[i]-cborText<<5, 24
	}
	if end = i + 1 + int(length); length >= most || end > len(doc) {
		return "", -1
	}
	text = doc[i+1 : end]
	for j := range len(text) {
		if text[j] >= utf8.RuneSelf {
			return "", -1
		}
	}
	return text, end
}

// SkipInside is the rest of Skip for the array or map whose head ends at i.
func (s *Scanner) SkipInside(doc string, i, room int, h *Head) int {
	for count, more := h.Count, false; ; {
		if i, more = More(doc, i, &count); !more {
			return i
		}
		if i = s.Skip(doc, i, room-1); i >= 0 && h.Kind == Map {
			i = s.Skip(doc, i, room-1)
		}
	}
}

// number reads a big-endian number of so many bytes.
func (s *Scanner) number(doc string, i, size int) (n uint64, end int) {
	if size > len(doc)-i {
		return 0, s.Fail(i, endsTooSoon)
	}
	for end = i; end < i+size; end++ {
		n = n<<8 | uint64(doc[end])
	}
	return n, end
}

// sized fills in a head whose length or count is n. Neither is believed beyond the bytes that are left.
func (s *Scanner) sized(doc string, i int, kind Kind, n uint64, h *Head) int {
	if i < 0 {
		return i
	}
	if n > uint64(len(doc)-i) {
		return s.Fail(i, endsTooSoon)
	}
	if kind >= Array {
		*h = Head{Kind: kind, Count: int(n)}
		return i
	}
	*h = Head{Kind: kind, Text: doc[i : i+int(n)]}
	return i + int(n)
}
