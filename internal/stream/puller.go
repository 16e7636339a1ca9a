package stream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// MostPulled is the largest number of messages that one request asks for.
	MostPulled = 2997 // three of JetStream's atomic batches, each with room for a last message
	// mostBytes bounds what one request brings, unless a single message is larger.
	mostBytes = 2 << 20
	// The server ends a request after expiry, so a silence of answerTimeout means that the request was lost.
	expiry        = time.Second
	answerTimeout = expiry + 2*time.Second
)

// ErrUnanswered says that a request met silence, or found no such consumer. The next call asks again.
var ErrUnanswered = errors.New("the consumer does not answer")

// A Puller keeps one request at a time open on a consumer. It is for one goroutine.
//
// The jetstream package cannot say what has arrived without waiting for more, which batching needs. It also takes a
// stored message with a status header for a word from the server, and any publisher can store one.
type Puller struct {
	nc       *nats.Conn
	subject  string
	inbox    string
	sub      *nats.Subscription
	arrivals chan *nats.Msg

	// mostBatch is under MostPulled on a server that has a max_request_batch.
	mostBatch int

	requests int
	// reply is the open request's, and owed how many more messages that can bring.
	reply string
	owed  int
	// starved says that the latest request has brought nothing, and oversize that it ended so for want of bytes.
	starved, oversize bool
	// since is when Next began to wait in vain, if it is waiting. It outlasts a call, which may be far shorter than answerTimeout.
	since time.Time
}

// NewPuller returns a Puller that has asked for nothing yet.
func NewPuller(nc *nats.Conn, stream, consumer string) (*Puller, error) {
	return newPuller(nc, jetstream.DefaultAPIPrefix, stream, consumer)
}

func newPuller(nc *nats.Conn, api, stream, consumer string) (*Puller, error) {
	p := &Puller{
		nc: nc, subject: api + "CONSUMER.MSG.NEXT." + stream + "." + consumer, mostBatch: MostPulled,
		inbox: nc.NewInbox(), arrivals: make(chan *nats.Msg, 4*MostPulled),
	}
	var err error
	if p.sub, err = nc.ChanSubscribe(p.inbox+".*", p.arrivals); err != nil {
		return nil, fmt.Errorf("listen to consumer %s: %w", consumer, err)
	}
	return p, nil
}

// Ask requests up to n messages, unless a request is open.
func (p *Puller) Ask(n int) error {
	if p.owed > 0 {
		return nil
	}
	n, size := min(n, p.mostBatch), mostBytes
	if p.oversize {
		n, size = 1, 0
	}
	p.requests++
	p.reply = p.inbox + "." + strconv.Itoa(p.requests)
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, n, size, expiry)
	if err := p.nc.PublishRequest(p.subject, p.reply, request); err != nil {
		return fmt.Errorf("ask for messages: %w", err)
	}
	p.owed, p.starved, p.oversize, p.since = n, true, false, time.Time{}
	return nil
}

// Next returns the next message, asking for up to n at a time. One that has arrived is returned even if ctx has ended.
func (p *Puller) Next(ctx context.Context, n int) (*nats.Msg, error) {
	for {
		if msg, err := p.Arrived(); msg != nil || err != nil {
			return msg, err
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := p.Ask(n); err != nil {
			return nil, err
		}
		if p.since.IsZero() {
			p.since = time.Now()
		}
		select {
		case arrival := <-p.arrivals:
			if msg, err := p.take(arrival); msg != nil || err != nil {
				return msg, err
			}
		case <-time.After(answerTimeout - time.Since(p.since)):
			p.owed = 0
			return nil, ErrUnanswered
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Forget gives up the open request, for a caller who knows that it is lost.
func (p *Puller) Forget() { p.owed = 0 }

// Arrived returns the next message if it is here already, and otherwise nil.
func (p *Puller) Arrived() (*nats.Msg, error) {
	for len(p.arrivals) > 0 {
		if msg, err := p.take(<-p.arrivals); msg != nil || err != nil {
			return msg, err
		}
	}
	return nil, nil
}

// take returns an arrival if it is a message, and acts on it if it is the server's word on a request.
func (p *Puller) take(arrival *nats.Msg) (*nats.Msg, error) {
	if strings.HasPrefix(arrival.Reply, "$JS.ACK.") {
		p.owed, p.starved, p.since = max(p.owed-1, 0), false, time.Time{}
		return arrival, nil
	}
	if arrival.Subject != p.reply {
		return nil, nil
	}
	p.owed = 0
	switch status, reason := arrival.Header.Get("Status"), strings.ToLower(arrival.Header.Get("Description")); {
	case strings.Contains(reason, "exceeds maxbytes"):
		p.oversize = p.starved
	case status == "408", strings.Contains(reason, "batch completed"):
	default:
		return nil, fmt.Errorf("%w: status %s %s", ErrUnanswered, status, reason)
	}
	return nil, nil
}

// Stop has the server send no more. What it has sent can still be taken with Arrived.
func (p *Puller) Stop(ctx context.Context) {
	if p.sub.Drain() == nil && p.owed > 0 {
		_ = p.nc.FlushWithContext(ctx) // what is missed for want of it is delivered again
	}
}

// Close drops the open request.
func (p *Puller) Close() { _ = p.sub.Unsubscribe() } // fails only if it has ended already

// A Delivery is what the reply subject of a consumer's message tells of it.
type Delivery struct {
	// Count is 1 for a first delivery.
	Count                            uint64
	StreamSequence, ConsumerSequence uint64
	// Stored is when the stream took the message, in Unix nanoseconds.
	Stored int64
	// Pending is how many more messages the consumer had for delivery.
	Pending uint64
}

// DeliveryOf reads the reply subject of a message that a Puller returned.
func DeliveryOf(msg *nats.Msg) Delivery {
	first := firstNumber(msg.Reply)
	var numbers [5]uint64
	at := 0
	for token := range strings.SplitSeq(msg.Reply, ".") {
		if i := at - first; i >= 0 && i < len(numbers) {
			numbers[i], _ = strconv.ParseUint(token, 10, 64) // the server wrote it
		}
		at++
	}
	return Delivery{
		Count: numbers[0], StreamSequence: numbers[1], ConsumerSequence: numbers[2], Stored: int64(numbers[3]), Pending: numbers[4],
	}
}

// AsDelivered returns a message that was read in another way, as DeliveryOf expects it.
func AsDelivered(subject string, header, payload []byte, sequence uint64, stored int64) *nats.Msg {
	msg := &nats.Msg{Subject: subject, Reply: fmt.Sprintf("$JS.ACK._._.1.%d.0.%d.0", sequence, stored), Data: bytes.Clone(payload)}
	if len(header) > 0 {
		msg.Header, _ = nats.DecodeHeadersMsg(header) // a consumer too gives none for those that are malformed
	}
	return msg
}

// ConsumerOf returns the names in the reply subject of a consumer's message, or none if it is too short.
func ConsumerOf(reply string) (stream, consumer string) {
	tokens, first := strings.Split(reply, "."), firstNumber(reply)
	if len(tokens) < first {
		return "", ""
	}
	return tokens[first-2], tokens[first-1]
}

// firstNumber returns the place of count among the tokens of
// $JS.ACK.[domain.account.]stream.consumer.count.stream sequence.consumer sequence.time.pending[.more].
func firstNumber(reply string) int {
	if strings.Count(reply, ".") > 8 {
		return 6
	}
	return 4
}
