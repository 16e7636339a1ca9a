package binscan

func (s *Scanner) messagePack(doc string, i int, h *Head) int {
	if i >= len(doc) {
		return s.Fail(i, endsTooSoon)
	}
	c := doc[i]
	i++
	switch {
	case c < 0x80 || c >= 0xe0:
		*h = Head{Kind: Int, Bits: uint64(int8(c))}
	case c < 0x90:
		return s.sized(doc, i, Map, uint64(c&0x0f), h)
	case c < 0xa0:
		return s.sized(doc, i, Array, uint64(c&0x0f), h)
	case c < 0xc0:
		return s.sized(doc, i, String, uint64(c&0x1f), h)
	case c == 0xc0:
		*h = Head{Kind: Null}
	case c == 0xc1:
		return s.Fail(i-1, "0xc1 starts no item; check its Content-Type")
	case c <= 0xc3:
		*h = Head{Kind: Bool, Bits: uint64(c & 1)}
	case c >= 0xd4 && c <= 0xd8:
		return s.extension(doc, i, 1<<(c-0xd4), h)
	case c >= 0xc7 && c <= 0xc9:
		size, i := s.number(doc, i, 1<<(c-0xc7))
		return s.extension(doc, i, size, h)
	default:
		return s.withNumber(doc, i, c, h)
	}
	return i
}

// numbered has, for each first byte from 0xc0 that a number follows, the item's kind and the bytes of that number.
var numbered = [32]struct {
	kind Kind
	size int
}{
	0x04: {Bytes, 1}, {Bytes, 2}, {Bytes, 4},
	0x0a: {Float32, 4}, {Float, 8}, {Uint, 1}, {Uint, 2}, {Uint, 4}, {Uint, 8}, {Int, 1}, {Int, 2}, {Int, 4}, {Int, 8},
	0x19: {String, 1}, {String, 2}, {String, 4}, {Array, 2}, {Array, 4}, {Map, 2}, {Map, 4},
}

func (s *Scanner) withNumber(doc string, i int, first byte, h *Head) int {
	item := numbered[first&0x1f]
	n, i := s.number(doc, i, item.size)
	if item.kind >= String {
		return s.sized(doc, i, item.kind, n, h)
	}
	if unused := 64 - 8*item.size; item.kind == Int {
		n = uint64(int64(n<<unused) >> unused)
	}
	*h = Head{Kind: item.kind, Bits: n}
	return i
}

// extension reads a timestamp as a Time, and the data of any other type as Bytes.
func (s *Scanner) extension(doc string, i int, size uint64, h *Head) int {
	const timestamp = 0xff
	end := s.sized(doc, i, Bytes, 1+size, h)
	if end < 0 {
		return end
	}
	if h.Text = h.Text[1:]; doc[i] != timestamp {
		return end
	}
	var seconds, nanos uint64
	switch size {
	case 4:
		seconds, _ = s.number(h.Text, 0, 4)
	case 8:
		both, _ := s.number(h.Text, 0, 8)
		seconds, nanos = both&(1<<34-1), both>>34
	case 12:
		nanos, _ = s.number(h.Text, 0, 4)
		seconds, _ = s.number(h.Text, 4, 8)
	default:
		return s.Fail(i, "a timestamp has 4, 8 or 12 bytes")
	}
	if nanos >= 1e9 {
		return s.Fail(i, "a timestamp has over 999,999,999 nanoseconds")
	}
	*h = Head{Kind: Time, Bits: seconds, Nanos: int32(nanos)}
	return end
}
