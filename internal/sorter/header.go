package sorter

import (
	"bytes"
	"errors"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	headerStart = "NATS/1.0\r\n"
	headerEnd   = "\r\n"
)

var errBadHeader = errors.New("the headers are malformed: they must start with NATS/1.0, " +
	"have one NAME: VALUE a line, and end with an empty line")

// CleanHeader returns the headers with which a published message is delivered, using the room of buffer.
//
// It drops those by which a publisher could pass for the broker (Coppice-*) or instruct a server (Nats-*, bar the
// message's ID), and notes the subject of a message that did not come through the inbox.
func CleanHeader(buffer []byte, m filter.Message) (filter.Header, error) {
	out := buffer[:0]
	out = append(out, headerStart...)
	if len(m.Header) > 0 {
		status, lines, _ := bytes.Cut(m.Header, []byte("\r\n"))
		lines, ended := bytes.CutSuffix(lines, []byte(headerEnd))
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
	if m.Subject != wire.Inbox {
		out = appendHeader(out, wire.HeaderSubject, m.Subject)
	}
	if len(out) == len(headerStart) {
		return out[:0], nil
	}
	return append(out, headerEnd...), nil
}

func reserved(name []byte) bool {
	return hasPrefixFold(name, "coppice-") || hasPrefixFold(name, "nats-") && !bytes.EqualFold(name, []byte("nats-msg-id"))
}

func hasPrefixFold(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && bytes.EqualFold(b[:len(prefix)], []byte(prefix))
}

func appendHeader(out []byte, name, value string) []byte {
	out = append(out, name...)
	out = append(out, ": "...)
	out = append(out, value...)
	return append(out, "\r\n"...)
}

// withHeader returns a copy of a well-formed header, or of none, with one more line.
func withHeader(header filter.Header, name, value string) filter.Header {
	out := []byte(headerStart)
	if len(header) > 0 {
		out = bytes.Clone(header[:len(header)-len(headerEnd)])
	}
	return append(appendHeader(out, name, wire.HeaderValue(value)), headerEnd...)
}
