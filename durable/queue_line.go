package durable

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/durable/internal/dispatch"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// mostRefusals bounds, in bytes, those that wait to be sent. The taker of one more times out.
	mostRefusals = 16 << 20
	// mostReply leaves room on a job's line for its own reply subject.
	mostReply = 1000
)

// openTakeLine returns a connection on which take gets all that takers send, and must not wait. What it returns is their refusal.
func openTakeLine(ctx context.Context, n *node.Node, take func(*raw.Frame) error) (*raw.Conn, error) {
	conn, err := raw.Open(raw.Config{
		Name: "takers", Dial: n.Server.DialFenced, Log: n.Log,
		Connected: func(conn *raw.Conn, _ bool) {
			// In a queue group, so that an attached NATS sends each to one node. After a failure this is called again.
			_ = conn.Write(raw.AppendSubscribe(nil, wire.TakePrefix+"> queues", 0))
		},
		Receive: func(conn *raw.Conn, frames []raw.Frame) {
			for i := range frames {
				f := &frames[i]
				if len(f.Reply) > 0 && !n.Policy().MayAnswer(string(f.Reply)) {
					f.Reply = nil
				}
				if err := take(f); err != nil {
					conn.Queue(func(waiting []byte) []byte {
						if len(waiting) > mostRefusals {
							return waiting
						}
						return appendAnswer(waiting, string(f.Reply), err)
					})
				}
			}
		},
	})
	if err != nil {
		return nil, fmt.Errorf("listen for takers: %w", err)
	}
	if err := conn.Flush(ctx); err != nil {
		conn.Close()
		return nil, fmt.Errorf("listen for takers: %w", err)
	}
	return conn, nil
}

// appendAnswer confirms or refuses, if there is a reply subject.
func appendAnswer(out []byte, reply string, err error) []byte {
	if reply == "" {
		return out
	}
	var header, payload []byte
	if err != nil {
		header, payload = raw.Refusal(err)
	}
	return raw.AppendPublish(out, reply, header, payload)
}

func appendEnd(out []byte, reply string) []byte {
	return raw.AppendPublish(out, reply, []byte(wire.TimedOut), nil)
}

// A call is what a taker has sent: a request for jobs, or else a word on one.
type call struct {
	dispatch.Word
	take  *wire.Take
	reply string
	until time.Time
}

// route passes what a taker has sent to its queue.
func (all *queues) route(f *raw.Frame) error {
	ticket, err := wire.ParseTicket(string(f.Subject))
	if err != nil {
		return err
	}
	policy := all.keeper.service.node.Policy()
	caller, _ := policy.Caller(ticket.User)
	if !caller.Is(access.Subscriber) {
		return wire.Errorf(wire.CodeForbidden, "%q is no login with the role subscriber; put your own in the subject, as in %sUSER.QUEUE",
			wire.Clip(cmp.Or(ticket.User, "_"), 100), wire.TakePrefix)
	}
	c := call{Word: dispatch.Word{User: caller.User, Sequence: ticket.Sequence, Count: ticket.Count}, reply: string(f.Reply)}
	q := all.get(ticket.Queue)
	switch {
	case ticket.Sequence != 0 && q == nil:
		err = wire.Errorf(wire.CodeNotFound, "the job's queue has been removed")
	case ticket.Sequence != 0:
		err = c.readWord(f.Payload)
	case c.reply == "":
		return nil // there is nowhere to send a job
	default:
		if err = cmp.Or(c.readTake(all.bodies, f.Payload), policy.CheckCarrier(c.reply)); err == nil {
			q, err = all.find(caller, ticket.Queue, c.take.Owner)
		}
	}
	if err != nil {
		return err
	}
	return q.post(c, len(f.Reply)+len(f.Payload))
}

// bodies remembers what requests for jobs have said, since a taker repeats its own for each.
type bodies map[string]wire.Take

func (known bodies) read(body []byte) (wire.Take, error) {
	const mostKnown, longest = 8192, 512
	t, found := known[string(body)]
	if found {
		return t, nil
	}
	if err := node.Decode(body, &t); err != nil {
		return t, wire.Errorf(wire.CodeBadRequest, `the body is not a JSON request for jobs, such as {"filter":"weight < 10"}: %v`, err)
	}
	t.Count, t.Filter, t.Wait = cmp.Or(t.Count, 1), cmp.Or(t.Filter, "true"), cmp.Or(t.Wait, wire.Duration(wire.TakeWait))
	switch wait := time.Duration(t.Wait); {
	case t.Count < 0 || t.Count > wire.MostTaken:
		return t, wire.Errorf(wire.CodeBadRequest, "the count is %d; it must be from 1 to %d", t.Count, wire.MostTaken)
	case wait < wire.LeastTakeWait || wait > wire.MostTakeWait:
		return t, wire.Errorf(wire.CodeBadRequest, "the wait is %v; it must be from %v to %v", wait, wire.LeastTakeWait, wire.MostTakeWait)
	case len(known) >= mostKnown:
		clear(known)
	case len(body) <= longest:
		known[string(body)] = t
	}
	return t, nil
}

func (c *call) readTake(known bodies, body []byte) error {
	if len(c.reply) > mostReply {
		return wire.Errorf(wire.CodeBadRequest, "the reply subject has %d bytes, and may have %d", len(c.reply), mostReply)
	}
	t, err := known.read(body)
	if err != nil {
		return err
	}
	c.take, c.until = &t, time.Now().Add(time.Duration(t.Wait))
	name := fnv.New64a() // short, for the journal
	if t.Taker != "" {
		name.Write([]byte(t.Taker))
	} else {
		name.Write([]byte(wire.InboxOf(c.reply) + " " + t.Filter))
	}
	t.Taker = strconv.FormatUint(name.Sum64(), 36)
	return nil
}

func (c *call) readWord(body []byte) error {
	word, rest, _ := strings.Cut(string(bytes.TrimSpace(body)), " ")
	switch rest = strings.TrimSpace(rest); word {
	case "", wire.WordAck:
		c.Verb = dispatch.Acknowledge
	case wire.WordExtend:
		c.Verb = dispatch.Extend
	case wire.WordTerminate:
		c.Verb, c.Reason = dispatch.Terminate, strings.TrimSuffix("terminated by a taker: "+wire.HeaderValue(rest), ": ")
	case wire.WordHandBack:
		var options struct{ Delay time.Duration } // as JetStream's clients spell it
		if c.Verb = dispatch.HandBack; rest == "" || json.Unmarshal([]byte(rest), &options) == nil {
			c.Delay = options.Delay
		} else if (*wire.Duration)(&c.Delay).UnmarshalText([]byte(rest)) != nil {
			return wire.Errorf(wire.CodeBadRequest, "%q is no delay; write it as in %s 10s", wire.Clip(rest, 100), wire.WordHandBack)
		}
	default:
		return wire.Errorf(wire.CodeBadRequest, "%q says nothing of a job; send %s, %s, %s or %s",
			wire.Clip(word, 100), wire.WordAck, wire.WordHandBack, wire.WordExtend, wire.WordTerminate)
	}
	return nil
}
