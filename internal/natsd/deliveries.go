package natsd

import (
	"bytes"
	"reflect"
	"strings"
	"sync"

	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// JetStream stores the headers that make an atomic batch, needs them after a crash, and delivers them. A worker that
// passed them on would have its publish refused. No client can relay a delivery to take them out, since the server lets
// none give a reply subject for acknowledgements. So they are taken out where the stream queues what it sends: that
// queue can be given a function to measure each message, which sees the delivery's own copy of the headers.

// CleanDeliveries hides the store's own headers from the workers of each durable interest that this server holds now.
// Other streams get that within a moment of being made.
func (s *Server) CleanDeliveries() {
	for name, held := range s.streams() {
		if !strings.HasPrefix(name, wire.DurableStream("")) {
			continue
		}
		var queue any
		guarded(held, "outq", func(value reflect.Value) { queue = value.Interface() })
		mu, measure := field[sync.Mutex](queue, "Mutex"), anyField(queue, "calc")
		if mu == nil || measure.Kind() != reflect.Func {
			continue
		}
		mu.Lock()
		if measure.IsNil() {
			measure.Set(cleaner(measure.Type()))
		}
		mu.Unlock()
	}
}

// cleaner returns a function that cleans a queued message, and gives it no size. It is nil if the types have changed.
func cleaner(measure reflect.Type) reflect.Value {
	if measure.NumIn() != 1 || measure.NumOut() != 1 || measure.In(0).Kind() != reflect.Pointer {
		return reflect.Zero(measure)
	}
	header, found := measure.In(0).Elem().FieldByName("hdr")
	if !found || header.Type != reflect.TypeFor[[]byte]() {
		return reflect.Zero(measure)
	}
	noSize := []reflect.Value{reflect.Zero(measure.Out(0))}
	return reflect.MakeFunc(measure, func(in []reflect.Value) []reflect.Value {
		hideStoreHeaders(in[0].Elem().FieldByIndex(header.Index).Bytes())
		return noSize
	})
}

// hideStoreHeaders rewrites a copy's header block in place. The block keeps its length, which the server has charged to
// the worker's max_bytes: the room goes to spaces before the value of the sequence, where every client skips them.
func hideStoreHeaders(block []byte) {
	const sequenceLine = "\r\n" + wire.HeaderSequence + ":"
	if !bytes.Contains(block, []byte(sequenceLine)) {
		return
	}
	kept := block[:0]
	for line := range bytes.Lines(block) {
		if !raw.NameHasPrefix(line, stream.BatchHeaders) && !raw.NameHasPrefix(line, wire.HeaderOffset+":") {
			kept = append(kept, line...)
		}
	}
	value, room := bytes.Index(kept, []byte(sequenceLine))+len(sequenceLine), len(block)-len(kept)
	copy(block[value+room:], kept[value:])
	for i := range room {
		block[value+i] = ' '
	}
}
