package door

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// An entry is a message that has passed the check, as it is to be stored.
type entry struct {
	subject               string
	lines, payload, reply []byte
	// expects says that it is to be stored only on a condition, which would hold for a whole batch.
	expects bool
	id      idKey
	receipt

	// place is where it lies in its batch, or where the message does of which it is a duplicate. sequence is set instead if
	// that was stored earlier.
	place     int
	sequence  uint64
	duplicate bool
}

// The subjects of the sources leave room for the long reply subject with which they are read.
const mostStoredSubject = wire.MaxSubject - 200

// check refuses all that the sorter would, all that fails a schema, and all that JetStream would drop.
func (s *store) check(at *desk, f *raw.Frame) (entry, error) {
	e := entry{subject: s.inbox, payload: f.Payload, reply: f.Reply, receipt: receipt{silent: len(f.Reply) == 0, mqtt: mqttKey(f)}}
	m := published(f)
	if len(m.Header) > 0 || f.Subscription == kindSource {
		header, err := sorter.CleanHeader(s.header, m)
		if err != nil {
			return e, err
		}
		s.header, m.Header = header, header
		e.lines = s.storedLines(&e, f, header)
	}
	if f.Subscription == kindSource {
		e.subject = wire.From(s.door.config.Server.Name(), m.Subject)
	}
	switch {
	case len(e.subject) > mostStoredSubject:
		return e, fmt.Errorf("the subject has %d bytes, too many to store", len(m.Subject))
	case len(e.reply) > mostStoredSubject-len(e.subject):
		return e, fmt.Errorf("the reply subject has %d bytes, too many to answer on", len(e.reply))
	case bytes.HasPrefix(e.reply, []byte(nats.InboxPrefix)) && at.policy.HasRoles() && !s.door.config.Server.Subscribed(string(e.reply)):
		return e, errors.New("nobody hears the reply subject, so a retry would be stored twice; set the client's inbox prefix to _REPLIES.USER")
	}
	if err := s.Store.Fits(e.lines, e.payload); err != nil {
		return e, err
	}
	if err := at.rules.Check(m); err != nil {
		return e, err
	}
	if err := s.Chain.Intercept(&m); err != nil {
		return e, err
	}
	_, err := s.checker.Match(m)
	return e, err
}

// storedLines returns the header lines to store, given the clean header. A source's Nats-* headers were meant for some other
// stream, and so was a condition whose publisher does not wait to hear of it.
func (s *store) storedLines(e *entry, f *raw.Frame, clean filter.Header) []byte {
	start := len(s.lines)
	if f.Subscription == kindSource {
		s.lines = stream.AppendCarried(s.lines, clean)
		s.addSourceID(e, f.Subject, clean.Get(jetstream.MsgIDHeader))
		return slices.Clip(s.lines[start:])
	}
	for _, line := range raw.HeaderLines(clean) {
		s.lines = append(s.lines, line...)
		if id, is := bytes.CutPrefix(line, []byte(jetstream.MsgIDHeader+":")); is && s.ids != nil && e.id == (idKey{}) {
			e.id = s.ids.key(bytes.TrimLeft(bytes.TrimSuffix(id, []byte("\r\n")), " "))
		}
	}
	for name, line := range raw.HeaderLines(f.Header) {
		if !e.silent && raw.NameHasPrefix(name, "Nats-Expected-") {
			s.lines, e.expects = append(s.lines, line...), true
		}
	}
	return slices.Clip(s.lines[start:])
}

// reject publishes a message among the rejected, with as much of its headers as can be kept there.
func (s *store) reject(at *desk, f *raw.Frame, cause error) {
	const reasonRoom = 2 << 10
	m := published(f)
	header, err := sorter.CleanHeader(nil, m)
	if m.Header = header; err != nil || s.Store.Fits(append(header, make([]byte, reasonRoom)...), nil) != nil {
		m.Header = nil
	}
	s.door.config.Events.Reject(m, cause)
	at.answer(f.Reply, rejection(cause))
}
