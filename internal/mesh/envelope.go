package mesh

import (
	"encoding/binary"
	"errors"

	"github.com/coppice-mq/coppice/internal/mesh/packed"
)

const (
	kindMessage = iota
	kindRequest
	kindReply
	kindFailure     // a reply that carries the handler's error
	kindInterrupted // a reply from a site that could not pass the request on
	kindRecord
)

// envelope is a message with its address. The sender names the whole path, so
// sites that disagree about the topology for a moment cannot make a loop.
type envelope struct {
	kind    uint64
	service string
	call    uint64
	// path runs from the sender to the receiver. It is left out between neighbours.
	path []string
	data []byte
}

// encode returns the envelope behind its length, as a class's stream holds it.
func (e envelope) encode() []byte { return append(e.head(len(e.data)), e.data...) }

// head returns all of that but the data, with room for so many more bytes.
func (e envelope) head(room int) []byte {
	head := packed.Uint(packed.Bytes(packed.Uint(make([]byte, 0, 64), e.kind), e.service), e.call)
	if len(e.path) <= 2 {
		e.path = nil
	}
	head = packed.Int(head, len(e.path))
	for _, site := range e.path {
		head = packed.Bytes(head, site)
	}
	size := len(head) + len(e.data)
	return append(packed.Int(make([]byte, 0, binary.MaxVarintLen32+len(head)+room), size), head...)
}

func readEnvelope(message []byte) (envelope, error) {
	r := packed.NewReader(message)
	e := envelope{kind: r.Uint(), service: r.Text(), call: r.Uint()}
	hops := r.Count()
	if e.kind > kindRecord || hops > maxSites || len(e.service) > maxNameBytes {
		return e, errors.New("not an envelope")
	}
	for range hops {
		e.path = append(e.path, r.Text())
	}
	e.data = r.Rest()
	return e, r.Err()
}
