package batch

import (
	"bytes"
	"errors"
	"hash/maphash"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh/packed"
)

const (
	memoryBytes    = 16 << 20
	memoryMessages = 1 << 16
)

// The number in front of a body. From bodyRepeated up, it counts back through the memory.
const (
	bodyOnce = iota
	bodyRemembered
	bodyRepeated
)

var seed = maphash.MakeSeed()

// A Memory holds the messages that last crossed a link. A durable interest
// reads the origin's stream, apart from the live flow; with a Memory at each
// end, what both want still crosses once. Its zero value is empty and ready.
type Memory struct {
	bodies [][]byte
	bytes  int
	first  uint64            // the number of bodies[0]
	places map[uint64]uint64 // by hash; only the sending end has it
}

// write appends a body. A nil Memory remembers nothing.
func (y *Memory) write(b []byte, m filter.Message) []byte {
	if y == nil {
		return AppendBody(append(b, bodyOnce), m)
	}
	start := len(b)
	b = AppendBody(append(b, bodyRemembered), m)
	body, next := b[start+1:], y.first+uint64(len(y.bodies))
	hash := maphash.Bytes(seed, body)
	if place, ok := y.places[hash]; ok && bytes.Equal(y.bodies[place-y.first], body) {
		return packed.Uint(b[:start], bodyRepeated+next-1-place)
	}
	if y.places == nil {
		y.places = map[uint64]uint64{}
	}
	y.places[hash] = next
	y.remember(body)
	return b
}

func (y *Memory) remember(body []byte) {
	y.bodies, y.bytes = append(y.bodies, bytes.Clone(body)), y.bytes+len(body)
	for y.bytes > memoryBytes || len(y.bodies) > memoryMessages {
		if y.places != nil {
			if hash := maphash.Bytes(seed, y.bodies[0]); y.places[hash] == y.first {
				delete(y.places, hash)
			}
		}
		y.bytes -= len(y.bodies[0])
		y.bodies[0], y.bodies = nil, y.bodies[1:]
		y.first++
	}
}

func (y *Memory) read(in *packed.Reader) (filter.Message, error) {
	tag := in.Uint()
	if tag >= bodyRepeated {
		back := tag - bodyRepeated
		if back >= uint64(len(y.bodies)) {
			return filter.Message{}, errors.New("a reference to a message that was never sent")
		}
		body := packed.NewReader(y.bodies[uint64(len(y.bodies))-1-back])
		return ReadBody(&body), nil
	}
	before := in.Rest()
	m := ReadBody(in)
	if tag == bodyRemembered && in.Err() == nil {
		y.remember(before[:len(before)-len(in.Rest())])
	}
	return m, in.Err()
}
