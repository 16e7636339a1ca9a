// Package border decides what crosses a leaf node connection. The server has only lists of what may not, and hangs up on a
// message that is too large for the other side.
//
// A border reads the connection's protocol in both directions. It lets through the messages on some subjects and the
// answers to them, and narrows each subscription to those subjects, so that nothing else is even sent.
package border

import (
	"bytes"
	"strconv"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// loopDetection starts the subjects by which servers find a ring of leaf nodes. Nothing is published on them.
const loopDetection = "$LDS."

// A Rule is what may cross in one direction.
type Rule struct {
	// Queued are those of the Subjects whose messages cross only for a queue group.
	Subjects, Queued []string
	// Fits reports whether the receiving side takes a message of so many bytes, and Oversize is told of each that it does not.
	Fits     func(bytes int) bool
	Oversize func(subject string)
}

// A Direction is one half of a connection. It is for one goroutine.
type Direction struct {
	rule, back Rule
	// asking seals the reply subjects of this direction's requests, and answering opens those of the other's.
	asking, answering *sealer
	// listening says that the receiving side has been told where to send answers.
	listening bool
	// wanted holds, for each subscription that has crossed, the weights of those that were narrowed to it.
	wanted map[string]map[string]int
	line   []byte
}

// New returns the two directions of a connection.
func New(there, back Rule) (forth, home *Direction) {
	a, b := newSealer(), newSealer()
	return &Direction{rule: there, back: back, asking: a, answering: b.twin(), wanted: map[string]map[string]int{}},
		&Direction{rule: back, back: there, asking: b, answering: a.twin(), wanted: map[string]map[string]int{}}
}

// Pass appends to out what the whole frames at the start of data become. It returns how many bytes those had, and how
// many the next one needs.
func (d *Direction) Pass(out, data []byte) (_ []byte, used, needed int, err error) {
	var f raw.Frame
	for used < len(data) {
		rest := data[used:]
		if needed, err = f.Parse(rest, true); err != nil || needed > len(rest) {
			return out, used, needed, err
		}
		switch frame := rest[:needed]; {
		case f.Verb == raw.VerbMessage:
			out = d.message(out, &f, frame)
		case (f.Verb == raw.VerbWanted || f.Verb == raw.VerbUnwanted) && !bytes.HasPrefix(f.Subject, []byte(loopDetection)):
			out = d.subscription(out, &f, frame)
		default:
			out = append(out, frame...)
		}
		used += needed
	}
	return out, used, 0, nil
}

func (d *Direction) message(out []byte, f *raw.Frame, frame []byte) []byte {
	subject, isAnswer := d.answering.open(f.Subject)
	if !isAnswer && (!covered(f.Subject, d.rule.Subjects) || len(f.Queues) == 0 && covered(f.Subject, d.rule.Queued)) {
		return out
	}
	if size := len(f.Header) + len(f.Payload); !d.rule.Fits(size) {
		d.rule.Oversize(string(subject))
		if !isAnswer {
			return out
		}
		f.Header, f.Payload = raw.Refusal(wire.Errorf(wire.CodeLimit, "the answer has %d bytes, which is over the max_payload between the broker and the attached NATS", size))
	}
	reply := f.Reply
	switch {
	case len(reply) == 0 || covered(reply, d.back.Subjects):
		if !isAnswer {
			return append(out, frame...)
		}
	case reply[0] == '$' || len(subject)+len(reply)+len(d.asking.prefix)+sealLength >= wire.MaxSubject:
		reply = nil // an answer to the first would be an order to a server
	default:
		if !d.listening {
			out, d.listening = append(out, "LS+ "+d.asking.prefix+">\r\n"...), true
		}
		d.line = d.asking.seal(d.line[:0], reply)
		reply = d.line
	}
	return appendMessage(out, subject, reply, f)
}

func appendMessage(out, subject, reply []byte, f *raw.Frame) []byte {
	verb := "LMSG "
	if len(f.Header) > 0 {
		verb = "HMSG "
	}
	out = append(append(append(out, verb...), subject...), ' ')
	switch {
	case len(f.Queues) > 0 && len(reply) > 0:
		out = append(out, "+ "...)
	case len(f.Queues) > 0:
		out = append(out, "| "...)
	}
	for _, word := range [][]byte{reply, f.Queues} {
		if len(word) > 0 {
			out = append(append(out, word...), ' ')
		}
	}
	if len(f.Header) > 0 {
		out = append(strconv.AppendInt(out, int64(len(f.Header)), 10), ' ')
	}
	out = append(strconv.AppendInt(out, int64(len(f.Header)+len(f.Payload)), 10), "\r\n"...)
	return append(append(append(out, f.Header...), f.Payload...), "\r\n"...)
}

// subscription passes on the parts of a subscription that the other direction would let messages through for. Left as wide as
// it is, one in a queue group would take messages from that group's real members, only for them to be dropped here.
func (d *Direction) subscription(out []byte, f *raw.Frame, frame []byte) []byte {
	subject, weight := string(f.Subject), 1
	if words := bytes.Fields(frame); len(words) > 3 {
		weight, _ = strconv.Atoi(string(words[3])) // the server wrote it
	}
	for _, allowed := range d.back.Subjects {
		key, meets := intersect(subject, allowed)
		if !meets {
			continue
		}
		if len(f.Queues) > 0 {
			key += " " + string(f.Queues)
		}
		sources := d.wanted[key]
		if sources == nil {
			sources = map[string]int{}
			d.wanted[key] = sources
		}
		if sources[subject] = weight; f.Verb == raw.VerbUnwanted {
			delete(sources, subject)
		}
		total := 0
		for _, each := range sources {
			total += each
		}
		switch {
		case len(sources) == 0:
			delete(d.wanted, key)
			out = append(out, "LS- "+key+"\r\n"...)
		case len(f.Queues) > 0:
			out = append(out, "LS+ "+key+" "+strconv.Itoa(total)+"\r\n"...)
		case len(sources) == 1 && f.Verb == raw.VerbWanted:
			out = append(out, "LS+ "+key+"\r\n"...)
		}
	}
	return out
}
