package binscan

import (
	"encoding/binary"
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The major types.
const (
	cborUint = iota
	cborNegative
	cborBytes
	cborText
	cborArray
	cborMap
	cborTag
	cborSimple
)

const (
	cborIndefinite = 31
	cborBreak      = 0xff

	tagEpoch       = 1
	tagBignum      = 2
	tagNegative    = 3
	tagFraction    = 4
	tagStringRef   = 25
	tagSharedValue = 29

	// longestMantissa is more bytes than the greatest float64 has as an integer.
	longestMantissa = 256
)

// argument reads an item's first byte, and the number that goes with it.
func (s *Scanner) argument(doc string, i int) (major, info byte, n uint64, end int) {
	if i >= len(doc) {
		return 0, 0, 0, s.Fail(i, endsTooSoon)
	}
	major, info = doc[i]>>5, doc[i]&31
	switch {
	case info < 24:
		n, end = uint64(info), i+1
	case info < 28:
		n, end = s.number(doc, i+1, 1<<(info-24))
	case info == cborIndefinite && major >= cborBytes && major <= cborMap:
		end = i + 1
	default:
		end = s.Fail(i, "no item starts so; check its Content-Type")
	}
	return major, info, n, end
}

// cbor reads an item with its tags. Only the innermost can give it another meaning.
func (s *Scanner) cbor(doc string, i int, h *Head) int {
	var tag uint64
	major, info, n, end := s.argument(doc, i)
	for ; end >= 0 && major == cborTag; major, info, n, end = s.argument(doc, end) {
		if tag = n; tag == tagStringRef || tag == tagSharedValue {
			return s.Fail(i, "it refers to an earlier value (tag 25 or 29); turn off the encoder's string references and value sharing")
		}
	}
	switch {
	case end < 0:
	case major <= cborNegative:
		*h = integer(major, n)
		h.Epoch = tag == tagEpoch
	case major <= cborText:
		if end = s.cborString(doc, end, major, info, n, h); major == cborBytes && (tag == tagBignum || tag == tagNegative) {
			h.Kind, h.negative = Numeral, tag == tagNegative
		}
	case major == cborSimple:
		if info == 24 && n < 32 {
			return s.Fail(i, "a simple value below 32 takes one byte")
		}
		*h = simple(info, n)
		h.Epoch = tag == tagEpoch && h.Kind == Float
	case info == cborIndefinite:
		*h = Head{Kind: Array + Kind(major-cborArray), Count: -1}
	default:
		if tag == tagFraction && major == cborArray && n == 2 {
			if after := s.fraction(doc, end, h); after >= 0 {
				return after
			}
		}
		return s.sized(doc, end, Array+Kind(major-cborArray), n, h)
	}
	return end
}

func integer(major byte, n uint64) Head {
	switch {
	case major == cborUint:
		return Head{Kind: Uint, Bits: n}
	case n <= math.MaxInt64:
		return Head{Kind: Int, Bits: ^n}
	}
	return Head{Kind: Numeral, Bits: n, negative: true}
}

func (s *Scanner) cborString(doc string, i int, major, info byte, n uint64, h *Head) int {
	kind := Bytes
	if major == cborText {
		kind = String
	}
	if info != cborIndefinite {
		end := s.sized(doc, i, kind, n, h)
		if end >= 0 && kind == String && !utf8.ValidString(h.Text) {
			return s.Fail(i, "text is not UTF-8; convert it, or send it as bytes")
		}
		return end
	}
	start := i
	for i >= len(doc) || doc[i] != cborBreak {
		chunkMajor, info, n, end := s.argument(doc, i)
		if end < 0 {
			return end
		} else if chunkMajor != major || info == cborIndefinite {
			return s.Fail(i, "a piece of a string is of another type")
		}
		if i = s.cborString(doc, end, major, info, n, h); i < 0 {
			return i
		}
	}
	*h = Head{Kind: kind, Chunked: true, Text: doc[start:i]}
	return i + 1
}

// AppendChunks appends the whole of a Chunked item.
func (h *Head) AppendChunks(dst []byte) []byte {
	var s Scanner
	for i := 0; i < len(h.Text); {
		_, _, n, start := s.argument(h.Text, i)
		i = start + int(n)
		dst = append(dst, h.Text[start:i]...)
	}
	return dst
}

// simple reads major type 7. The width of a float says nothing of its precision, since encoders pick the narrowest that is exact.
func simple(info byte, n uint64) Head {
	var f float64
	switch info {
	case 20, 21:
		return Head{Kind: Bool, Bits: n - 20}
	case 25:
		f = halfFloat(n)
	case 26:
		f = float64(math.Float32frombits(uint32(n)))
	case 27:
		f = math.Float64frombits(n)
	default:
		return Head{Kind: Null}
	}
	return Head{Kind: Float, Bits: math.Float64bits(f)}
}

func halfFloat(bits uint64) (f float64) {
	switch exponent, fraction := int(bits>>10&31), float64(bits&1023); {
	case exponent == 0:
		f = math.Ldexp(fraction, -24)
	case exponent < 31:
		f = math.Ldexp(1024+fraction, exponent-25)
	case fraction == 0:
		f = math.Inf(1)
	default:
		return math.NaN()
	}
	if bits>>15 == 1 {
		return -f
	}
	return f
}

// fraction reads the exponent and the mantissa of a decimal fraction, and fails if they are not such.
func (s *Scanner) fraction(doc string, i int, h *Head) int {
	major, _, exponent, i := s.argument(doc, i)
	if i < 0 || major > cborNegative || exponent > math.MaxInt32 {
		return -1
	}
	power := int64(integer(major, exponent).Bits)
	major, _, n, i := s.argument(doc, i)
	switch {
	case i < 0:
		return -1
	case major <= cborNegative:
		*h = Head{Bits: n, negative: major == cborNegative}
	case major == cborTag && (n == tagBignum || n == tagNegative):
		major, info, size, start := s.argument(doc, i)
		if major != cborBytes || info == cborIndefinite || size > longestMantissa {
			return -1
		}
		i = s.sized(doc, start, Bytes, size, h)
		h.negative = n == tagNegative
	default:
		return -1
	}
	h.Kind, h.exponent = Numeral, power
	return i
}

// Numeral spells a bignum or a decimal fraction as JSON would.
func (h *Head) Numeral() string {
	digits := h.Text
	if h.Chunked {
		digits = string(h.AppendChunks(nil))
	} else if digits == "" {
		digits = string(binary.BigEndian.AppendUint64(nil, h.Bits))
	}
	digits = strings.TrimLeft(digits, "\x00")
	n := new(big.Int).SetBytes([]byte(digits[:min(len(digits), longestMantissa)]))
	if h.negative {
		n.Not(n)
	}
	if h.exponent == 0 {
		return n.String()
	}
	return n.String() + "e" + strconv.FormatInt(h.exponent, 10)
}
