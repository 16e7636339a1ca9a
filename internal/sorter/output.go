package sorter

import (
	"encoding/json"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// flushBytes is how much output gathers before it is written, within a batch.
const flushBytes = 128 << 10

// output gathers what the sorter sends.
type output struct {
	conn       *raw.Conn
	maxPayload int
	buffer     []byte
	// pings are waiting for the server's PONG, oldest first.
	pings []chan bool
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

// answer replies to a client, unless it chose a subject on which the broker must not publish.
func (o *output) answer(reply []byte, body any) {
	if subject := string(reply); wire.SafeReply(subject) {
		o.publishJSON(subject, nil, body)
	}
}

func (o *output) flush() {
	if len(o.buffer) > 0 {
		_ = o.conn.Write(o.buffer) // the next connection reports the gap
		o.buffer = o.buffer[:0]
	}
}

// ping returns a channel that gets true when the server's answer has come through the queue, or false if it never will.
func (o *output) ping() <-chan bool {
	answered := make(chan bool, 1)
	o.pings = append(o.pings, answered)
	o.buffer = append(o.buffer, raw.Ping...)
	return answered
}

func (o *output) ponged() {
	if len(o.pings) > 0 {
		o.pings[0] <- true
		o.pings = o.pings[1:]
	}
}

func (o *output) abandonPings() {
	for _, answered := range o.pings {
		answered <- false
	}
	o.pings = nil
}
