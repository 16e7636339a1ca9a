package sorter

import (
	"bytes"
	"errors"
	"slices"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

var errBadHeader = errors.New("the headers are malformed: they must start with NATS/1.0, " +
	"have one NAME: VALUE a line, and end with an empty line")

// CleanHeader returns the headers with which a published message is delivered, using the room of buffer.
//
// It drops those by which a publisher could pass for the broker (Coppice-*) or instruct a server (Nmqtt-*, and Nats-* bar
// the message's ID), and notes the subject of a message that did not come through the inbox. It keeps the media type that
// a door has given the message: the door has removed the publisher's own.
func CleanHeader(buffer []byte, m filter.Message) (filter.Header, error) {
	out := buffer[:0]
	out = append(out, raw.HeaderStart...)
	if len(m.Header) > 0 {
		status, lines, _ := bytes.Cut(m.Header, []byte("\r\n"))
		lines, ended := bytes.CutSuffix(lines, []byte(raw.HeaderEnd))
		if !ended || !bytes.HasPrefix(status, []byte("NATS/1.0")) {
			return nil, errBadHeader
		}
		for line := range bytes.Lines(lines) {
			name, _, named := bytes.Cut(line, []byte(":"))
			if !named || line[len(line)-1] != '\n' {
				return nil, errBadHeader
			}
			if !reserved(bytes.TrimSpace(name)) {
				out = append(out, line...)
			}
		}
	}
	if m.Subject != wire.Inbox && m.Subject != wire.Ask {
		out = raw.AppendHeader(out, wire.HeaderSubject, m.Subject)
	}
	if len(out) == len(raw.HeaderStart) {
		return out[:0], nil
	}
	return append(out, raw.HeaderEnd...), nil
}

// KeepMarks returns a clean header with the wire.StreamHeaders of the one that it was made from. That must be from a door
// or a linked site, where no publisher can have set them.
func KeepMarks(clean, original filter.Header) filter.Header {
	if !bytes.Contains(original, []byte("\n"+wire.HeaderStream+":")) {
		return clean
	}
	out := append(make([]byte, 0, len(clean)+256), raw.HeaderStart...)
	for _, line := range raw.HeaderLines(clean) {
		out = append(out, line...)
	}
	for name, line := range raw.HeaderLines(original) {
		if slices.Contains(wire.StreamHeaders(), string(name)) {
			out = append(out, line...)
		}
	}
	return append(out, raw.HeaderEnd...)
}

func reserved(name []byte) bool {
	return raw.NameHasPrefix(name, "coppice-") && string(name) != filter.HeaderContentType || raw.NameHasPrefix(name, "nmqtt-") ||
		raw.NameHasPrefix(name, "nats-") && !bytes.EqualFold(name, []byte("nats-msg-id"))
}

// withHeader returns a copy of a well-formed header, or of none, with one more line.
func withHeader(header filter.Header, name, value string) filter.Header {
	out := []byte(raw.HeaderStart)
	if len(header) > 0 {
		out = bytes.Clone(header[:len(header)-len(raw.HeaderEnd)])
	}
	return append(raw.AppendHeader(out, name, wire.HeaderValue(value)), raw.HeaderEnd...)
}
