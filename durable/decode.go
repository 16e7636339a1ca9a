package durable

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Decode returns a stored message as subscribers see it. It reports false for one that came from another site, or that
// is rejected before its payload is read.
func (svc *service) Decode(msg *nats.Msg) (filter.Message, bool) {
	if isRemote(msg.Subject) {
		return filter.Message{}, false
	}
	return svc.decode(msg)
}

// decode cleans and intercepts a stored message, as the sorter does. Another site has intercepted its own already.
func (svc *service) decode(msg *nats.Msg) (filter.Message, bool) {
	if msg.Subject == probeSubject || isLoss(msg) {
		return filter.Message{}, false
	}
	m := published(msg)
	stored := m.Header
	if len(m.Header) > 0 || m.Subject != wire.Inbox {
		var err error
		if m.Header, err = sorter.CleanHeader(make([]byte, 0, len(m.Header)+len(m.Subject)), m); err != nil {
			return m, false
		}
	}
	if !isRemote(msg.Subject) && svc.node.Chain.Intercept(&m) != nil {
		return m, false
	}
	if isPaged(msg.Subject) {
		m.Header = sorter.KeepMarks(m.Header, stored)
	}
	return m, true
}

// published returns a stored message as its publisher sent it.
func published(msg *nats.Msg) filter.Message {
	// Most messages have no headers but the door's own, and then need no header block.
	maps.DeleteFunc(msg.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, stream.BatchHeaders) })
	if id := msg.Header[wire.HeaderMsgID]; id != nil { // it was kept from JetStream, where only the inbox's IDs are unique
		msg.Header[jetstream.MsgIDHeader] = id
	}
	m := filter.Message{Subject: wire.Inbox, Header: filter.NewHeader(msg.Header), Payload: msg.Data}
	if nodeAndSubject, is := strings.CutPrefix(msg.Subject, wire.FromPrefix); is {
		_, m.Subject, _ = strings.Cut(nodeAndSubject, ".")
	} else if isPaged(msg.Subject) {
		m.Subject = cmp.Or(msg.Header.Get(wire.HeaderSubject), wire.Inbox)
		if own := msg.Header.Get(wire.HeaderStreamTime); own != "" {
			m.Time, _ = time.Parse(time.RFC3339Nano, own) // the broker wrote it
		}
	}
	if m.Time.IsZero() {
		m.Time = wire.ParseTime(msg.Header.Get(wire.HeaderTime))
	}
	if m.Time.IsZero() {
		m.Time = time.Unix(0, stream.DeliveryOf(msg).Stored)
	}
	return m
}

func isRemote(subject string) bool { return strings.HasPrefix(subject, wire.RemotePrefix) }

// isPaged reports whether a stored message was read from another site or from a user's stream. Those are stored in pages,
// so their times in the inbox stream say nothing of their pace.
func isPaged(subject string) bool { return isRemote(subject) || wire.IsFromStream(subject) }

// isLoss reports whether a stored message is a node.RemoteLoss.
func isLoss(msg *nats.Msg) bool { return isPaged(msg.Subject) && msg.Header.Get(wire.HeaderLost) != "" }
