package sorter

import (
	"encoding/json"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// flushBytes is how much output gathers before it is written, within a batch.
const flushBytes = 128 << 10

// output gathers what the sorter sends.
type output struct {
	conn       *raw.Conn
	maxPayload int
	buffer     []byte
}

// fits reports whether the server would take a message. It closes the connection of whoever sends one that does not fit.
func (o *output) fits(header filter.Header, payload []byte) bool {
	return len(header)+len(payload) <= o.maxPayload
}

// publish sends a message that fits. The subject may be followed by a space and a reply subject.
func (o *output) publish(subject string, header filter.Header, payload []byte) {
	o.buffer = raw.AppendPublish(o.buffer, subject, header, payload)
	if len(o.buffer) >= flushBytes {
		o.flush()
	}
}

func (o *output) publishJSON(subject string, header filter.Header, body any) {
	if payload, err := json.Marshal(body); err == nil && o.fits(header, payload) {
		o.publish(subject, header, payload)
	}
}

func (o *output) flush() {
	if len(o.buffer) > 0 {
		_ = o.conn.Write(o.buffer) // the next connection reports the gap
		o.buffer = o.buffer[:0]
	}
}

// Send writes whole commands to the server, behind all that has been sorted so far.
func (s *Sorter) Send(commands []byte) {
	if len(commands) > 0 {
		s.lock()
		defer s.unlock()
		s.out.buffer = append(s.out.buffer, commands...)
	}
}
