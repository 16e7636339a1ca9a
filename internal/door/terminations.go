package door

import (
	"bytes"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// mostTerminations bounds those that wait. The message of one more is delivered again.
const mostTerminations = 16384

// A Termination is a worker's word that it gives a message of a durable interest up. JetStream would delete the message
// at once, so the relay holds the word back until the message has been kept.
type Termination struct {
	Stream, Consumer string
	// Sequence is the message's place in Stream.
	Sequence uint64
	Reason   string
	// line is the subject on which JetStream is to hear of it, with any reply subject.
	line string
}

// Terminations yields what the relay is holding back. Each waits for Release.
func (r *Relay) Terminations() <-chan Termination { return r.terminations }

// Release lets JetStream act on a Termination.
func (r *Relay) Release(t Termination) {
	r.conn.Queue(func(waiting []byte) []byte {
		return raw.AppendPublish(waiting, t.line, nil, []byte(wire.WordTerminate+" "+t.Reason))
	})
}

// holdBack reports whether an acknowledgement is a Termination, which is then not to be passed on yet.
func (r *Relay) holdBack(f *raw.Frame) bool {
	reason, terminates := bytes.CutPrefix(f.Payload, []byte(wire.WordTerminate))
	if !terminates {
		return false
	}
	subject := string(f.Subject[len(r.arrivals):])
	t := Termination{
		Sequence: stream.DeliveryOf(&nats.Msg{Reply: subject}).StreamSequence,
		Reason:   wire.HeaderValue(string(bytes.TrimSpace(reason))), line: string(r.line),
	}
	t.Stream, t.Consumer = stream.ConsumerOf(subject)
	if !strings.HasPrefix(t.Stream, wire.DurableStream("")) || t.Sequence == 0 {
		return false
	}
	select {
	case r.terminations <- t:
	default:
	}
	return true
}
