package protoscan

import (
	"encoding/binary"
	"unicode/utf8"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// A shortcut says how to read the records of one tag, if they are of a scalar field that is not repeated or in a oneof.
type shortcut struct {
	action action
	index  uint16
}

type action uint8

const (
	noShortcut action = iota
	readVarint
	readFixed32
	readFixed64
	readBytes
	readText
)

// mostShortcuts is the first tag beyond those of the fields that are looked up in a table.
const mostShortcuts = 1 << 10

func (m *Message) addShortcuts() {
	for _, f := range m.Fields {
		tag := int(protowire.EncodeTag(f.Number, f.Wire))
		if tag >= mostShortcuts || f.Index >= 1<<16 || f.Repeated || f.mark != 0 || m.Form == Any {
			continue
		}
		how := map[protowire.Type]action{
			protowire.VarintType: readVarint, protowire.Fixed32Type: readFixed32, protowire.Fixed64Type: readFixed64,
			protowire.BytesType: pick(f.UTF8, readText, readBytes),
		}[f.Wire]
		m.shortcuts = append(m.shortcuts, make([]shortcut, max(tag+1-len(m.shortcuts), 0))...)
		m.shortcuts[tag] = shortcut{how, uint16(f.Index)}
	}
}

// skipScalars is where most of the time goes, so it is one loop with no calls. It checks the records from i that have
// shortcuts, and fills their spans unless that is nil. It stops at any other, and at anything unusual, for Checker.message to read.
func (m *Message) skipScalars(text string, i int, spans []Span) int {
	for uint(i) < uint(len(text)) && uint(i+1) < uint(len(text)) {
		tag, at := uint(text[i]), i+1
		if tag >= 0x80 {
			// A third byte would make this too large for the table.
			tag, at = tag&0x7f|uint(text[i+1])<<7, i+2
		}
		if tag >= uint(len(m.shortcuts)) || uint(at) >= uint(len(text)) {
			break
		}
		var bits uint64
		how, end := m.shortcuts[tag], at
		switch how.action {
		case readVarint:
			for shift := uint(0); ; shift += 7 {
				if uint(end) >= uint(len(text)) || shift > 56 {
					return i
				}
				c := text[end]
				if bits, end = bits|uint64(c&0x7f)<<(shift&63), end+1; c < 0x80 {
					break
				}
			}
			at = end
		case readFixed32:
			if end += 4; end > len(text) {
				return i
			}
			bits, at = uint64(binary.LittleEndian.Uint32(bytesAt[[4]byte](text, at)[:])), end
		case readFixed64:
			if end += 8; end > len(text) {
				return i
			}
			bits, at = binary.LittleEndian.Uint64(bytesAt[[8]byte](text, at)[:]), end
		case readBytes, readText:
			length := text[at]
			if at, end = at+1, at+1+int(length); length >= 0x80 || end > len(text) || how.action == readText && !isASCII(text, at, end) {
				return i
			}
		default:
			return i
		}
		if int(how.index) < len(spans) {
			span := &spans[how.index]
			span.Bits, span.From, span.To = bits, int32(at), int32(end)
		}
		i = end
	}
	return i
}

// bytesAt returns the bytes of text from i, which its caller knows to be there.
func bytesAt[Array any](text string, i int) *Array {
	return (*Array)(unsafe.Add(unsafe.Pointer(unsafe.StringData(text)), i)) //nolint:gosec // see above
}

func isASCII(text string, from, to int) bool {
	var all uint64
	for ; from+8 <= to; from += 8 {
		all |= binary.LittleEndian.Uint64(bytesAt[[8]byte](text, from)[:])
	}
	for ; from < to; from++ {
		all |= uint64(text[from])
	}
	return all&(0x0101010101010101*utf8.RuneSelf) == 0
}
