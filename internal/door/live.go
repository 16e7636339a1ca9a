package door

import (
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/door/rules"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// A desk is the room of one goroutine that takes messages in.
type desk struct {
	policy   *access.Policy
	rules    *rules.Set
	messages []interest.Message
	requests []Request
	answers  []byte
}

var notStored = wire.Failure{Error: wire.Errorf(wire.CodeUnavailable,
	"sorted, but not stored: start the broker with --retain for acknowledgements, or publish without a reply subject")}

func rejection(cause error) wire.Failure {
	return wire.Failure{Error: wire.Errorf(wire.CodeBadRequest, "rejected: %s", wire.HeaderValue(cause.Error()))}
}

// published returns a message as its publisher sent it.
func published(f *raw.Frame) filter.Message {
	m := filter.Message{Subject: wire.Inbox, Header: f.Header, Payload: f.Payload}
	switch f.Subscription {
	case kindSource:
		m.Subject = string(f.Subject)
	case kindAsk:
		m.Subject = wire.Ask
	}
	return m
}

// sort has messages sorted where they lie. The sorter checks them as it goes, but for their schemas.
func (d *Door) sort(at *desk, frames []raw.Frame) {
	at.messages = at.messages[:0]
	for i := range frames {
		if f := &frames[i]; f.Subscription != kindCredit {
			m := published(f)
			at.messages = append(at.messages, interest.Message{Message: m, Published: true, Rejected: at.rules.Check(m)})
		}
	}
	d.config.Events.Sort(at.messages...)
	sorted := at.messages
	for i := range frames {
		f := &frames[i]
		if f.Subscription == kindCredit {
			continue
		}
		if cause := sorted[0].Rejected; cause != nil {
			at.answer(f.Reply, rejection(cause))
		} else if f.Subscription == kindInbox && len(f.Reply) > 0 {
			at.answer(f.Reply, notStored)
		}
		sorted = sorted[1:]
	}
}
