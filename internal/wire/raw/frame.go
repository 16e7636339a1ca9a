// Package raw reads and writes the NATS protocol of clients and leaf nodes, for the broker's connections that cannot use a client library:
// that would allocate for each message, and refuse header names that the server takes.
package raw

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
)

// A Verb is the kind of a Frame.
type Verb uint8

// The verbs. VerbOther is one that needs no action.
const (
	VerbOther Verb = iota
	VerbMessage
	VerbPing
	VerbPong
	VerbError
	// VerbWanted and VerbUnwanted tell a leaf node that a subject, in the queue group that Queues names if any, has
	// subscribers, or has none left.
	VerbWanted
	VerbUnwanted
)

// A Frame is one thing that the server sent. Its slices point into what was parsed. An error's text is its Payload.
type Frame struct {
	Verb                            Verb
	Subscription                    int
	Subject, Reply, Header, Payload []byte
	// Queues, on a leaf node, are the queue groups that a message is for, with a space between them.
	Queues []byte
}

// Parse reads the frame at the start of data into f, and returns its length. If that exceeds len(data), the frame is
// incomplete, and at least that much is needed.
func (f *Frame) Parse(data []byte, leaf bool) (int, error) {
	*f = Frame{}
	end := bytes.IndexByte(data, '\n') + 1
	if end == 0 {
		return len(data) + 1, nil
	}
	line := bytes.TrimSuffix(data[:end-1], []byte("\r"))
	verb, rest, _ := bytes.Cut(line, []byte(" "))
	switch string(verb) {
	case "MSG", "LMSG", "HMSG":
		return f.parseMessage(data, end, rest, verb[0] == 'H', leaf)
	case "LS+", "LS-":
		if f.Verb = VerbWanted; verb[2] == '-' {
			f.Verb = VerbUnwanted
		}
		f.Subject, rest, _ = bytes.Cut(rest, []byte(" "))
		f.Queues, _, _ = bytes.Cut(rest, []byte(" "))
	case "PING":
		f.Verb = VerbPing
	case "PONG":
		f.Verb = VerbPong
	case "-ERR":
		f.Verb, f.Payload = VerbError, rest
	}
	return end, nil
}

// parseMessage reads "subject sid [reply] [header size] size", and the body that starts at data[start]. A leaf node has
// no sid, and may have "+ reply queues" or "| queues" for the reply.
func (f *Frame) parseMessage(data []byte, start int, args []byte, hasHeader, leaf bool) (int, error) {
	line := args
	args, size := cutNumber(args)
	headerSize := 0
	if hasHeader {
		args, headerSize = cutNumber(args)
	}
	f.Subject, args, _ = bytes.Cut(args, []byte(" "))
	switch {
	case !leaf:
		args, f.Reply, _ = bytes.Cut(args, []byte(" "))
		_, f.Subscription = cutNumber(args)
	case len(args) < 2 || args[1] != ' ':
		f.Reply = args
	case args[0] == '+':
		f.Reply, f.Queues, _ = bytes.Cut(args[2:], []byte(" "))
	default:
		f.Queues = args[2:]
	}
	if f.Subscription < 0 || headerSize < 0 || size < headerSize {
		return 0, fmt.Errorf("%w: the server sent the message line %q", io.ErrUnexpectedEOF, line)
	}
	length := start + size + len("\r\n")
	if length <= len(data) {
		f.Verb, f.Header, f.Payload = VerbMessage, data[start:start+headerSize], data[start+headerSize:start+size]
	}
	return length, nil
}

// cutNumber takes the last word off args. The number is negative if that word is not one.
func cutNumber(args []byte) ([]byte, int) {
	const mostDigits = 9
	i, n := len(args), 0
	for place := 1; i > 0 && args[i-1] != ' '; i, place = i-1, place*10 {
		digit := args[i-1] - '0'
		if digit > 9 || len(args)-i == mostDigits {
			return nil, -1
		}
		n += int(digit) * place
	}
	if i == len(args) {
		return nil, -1
	}
	for i > 0 && args[i-1] == ' ' {
		i--
	}
	return args[:i], n
}

// AppendPublish appends a message to b. The subject may be followed by a space and a reply subject.
func AppendPublish[Text string | []byte](b []byte, subject Text, header, payload []byte) []byte {
	if len(header) > 0 {
		b = append(b, 'H')
	}
	b = append(b, "PUB "...)
	return appendBody(append(b, subject...), header, payload)
}

// AppendDelivery appends a message as the server sends it to a client's subscription. The reply subject may be empty.
func AppendDelivery(b, subject, subscription []byte, reply string, header, payload []byte) []byte {
	b = slices.Grow(b, len(subject)+len(subscription)+len(reply)+len(header)+len(payload)+32)
	if len(header) > 0 {
		b = append(b, 'H')
	}
	b = append(append(append(append(b, "MSG "...), subject...), ' '), subscription...)
	if reply != "" {
		b = append(append(b, ' '), reply...)
	}
	return appendBody(b, header, payload)
}

func appendBody(b, header, payload []byte) []byte {
	b = append(b, ' ')
	if len(header) > 0 {
		b = strconv.AppendInt(b, int64(len(header)), 10)
		b = append(b, ' ')
	}
	b = strconv.AppendInt(b, int64(len(header)+len(payload)), 10)
	b = append(b, "\r\n"...)
	b = append(b, header...)
	b = append(b, payload...)
	return append(b, "\r\n"...)
}

// Ping is the command that the server answers with a PONG, once it has taken all that came before.
const Ping = "PING\r\n"

// AppendSubscribe appends a subscription to b.
func AppendSubscribe(b []byte, subject string, id int) []byte {
	return fmt.Appendf(b, "SUB %s %d\r\n", subject, id)
}
