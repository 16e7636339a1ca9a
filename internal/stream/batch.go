package stream

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// BatchMessages is the most that JetStream takes in an atomic batch, unless it is configured otherwise.
	BatchMessages = 1000
	batchBytes    = 8 << 20
	// BatchHeaders begins the names of the headers that make a batch. JetStream stores them with each message.
	BatchHeaders = "Nats-Batch-"
	// headerRoom is more than all the headers that the broker adds to a message that it stores.
	headerRoom = 512
	// mostHeader is the most bytes of headers that JetStream stores with a message.
	mostHeader = math.MaxUint16

	// commitTimeout bounds the wait for a batch to be stored. In a cluster a batch that meets an election is never
	// answered, so there it is leastCommitTimeout more than the last batch took.
	commitTimeout      = 15 * time.Second
	leastCommitTimeout = 1500 * time.Millisecond
)

// Fits says why a message cannot be stored, or returns nil. It leaves room for the headers that the broker adds.
func (s *Store) Fits(header, payload []byte) error {
	if most := mostHeader - headerRoom; len(header) > most {
		return fmt.Errorf("a message has %d bytes of headers, and one that is stored may have %d", len(header), most)
	}
	if most := int(s.JS.Conn().MaxPayload()) - headerRoom; len(header)+len(payload) > most {
		return fmt.Errorf("a message has %d bytes with its headers, and one that is stored may have %d; raise the server's max_payload",
			len(header)+len(payload), most)
	}
	return nil
}

// AppendCarried appends the lines of a message's header block, but for the Nats-* ones, on which JetStream would act.
func AppendCarried(lines, header []byte) []byte {
	for name, line := range raw.HeaderLines(header) {
		if !raw.NameHasPrefix(name, "Nats-") {
			lines = append(lines, line...)
		}
	}
	return lines
}

// AppendExpected appends the header line by which a batch is refused unless the last message on the same subject has a sequence.
func AppendExpected(lines []byte, sequence uint64) []byte {
	return raw.AppendHeader(lines, jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(sequence, 10))
}

// AppendReplace appends the header line by which a message replaces those before it on its subject.
func AppendReplace(lines []byte) []byte {
	return raw.AppendHeader(lines, jetstream.MsgRollup, jetstream.MsgRollupSubject)
}

// A Writer stores atomic batches: all of a batch or none, for one sync of the disk. Unlike a client library, it carries
// any header name that the server takes. It is for one goroutine.
type Writer struct {
	store   *Store
	conn    *raw.Conn
	inbox   string
	answers chan answer
	// took is how long the last commit waited.
	took time.Duration

	prefix  string
	batches int
	id      string
	count   int
	buffer  []byte
	header  []byte
	// The latest message is held back from the buffer, since the last of a batch says that it is.
	subject        string
	lines, payload []byte
}

// An answer is JetStream's to one batch. One with no subject says that the connection broke.
type answer struct {
	subject, status string
	body            []byte
}

// NewWriter opens a connection for batches, under a name for the log. Make one for each term as lease holder.
func (s *Store) NewWriter(name string) (*Writer, error) {
	w := &Writer{store: s, inbox: s.JS.Conn().NewInbox() + ".", answers: make(chan answer, 16), prefix: rand.Text()[:8]}
	conn, err := raw.Open(raw.Config{Name: name, Dial: s.Dial, Log: s.Log, Connected: w.subscribe, Receive: w.receive})
	if err != nil {
		return nil, fmt.Errorf("connect to the embedded server: %w", err)
	}
	w.conn = conn
	w.Begin()
	return w, nil
}

func (w *Writer) subscribe(conn *raw.Conn, afterBreak bool) {
	_ = conn.Write(raw.AppendSubscribe(nil, w.inbox+"*", 0)) // after a failure this is called again
	if afterBreak {
		w.tell(answer{})
	}
}

func (w *Writer) receive(_ *raw.Conn, frames []raw.Frame) {
	for _, f := range frames {
		status, _, _ := bytes.Cut(f.Header, []byte("\r\n"))
		w.tell(answer{string(f.Subject), string(status), bytes.Clone(f.Payload)})
	}
}

func (w *Writer) tell(a answer) {
	select {
	case w.answers <- a:
	default: // they are all for batches that were given up
	}
}

// Close drops the connection.
func (w *Writer) Close() { w.conn.Close() }

// Begin starts a batch, in place of any that was not committed.
func (w *Writer) Begin() {
	w.batches++
	w.id, w.count, w.buffer, w.payload = w.prefix+strconv.Itoa(w.batches), 0, w.buffer[:0], nil
}

// ID differs for each batch.
func (w *Writer) ID() string { return w.id }

// Len returns the number of messages in the batch.
func (w *Writer) Len() int { return w.count }

// Full reports whether the batch has room for only one more message.
func (w *Writer) Full() bool { return w.count >= BatchMessages-1 || len(w.buffer) >= batchBytes }

// Add appends a message that Fits. lines are its header lines, each with its line end. The payload must not change until
// the next call.
func (w *Writer) Add(subject string, lines, payload []byte) {
	if w.count > 0 {
		w.appendHeld(w.subject, false)
	}
	w.count++
	w.subject, w.lines, w.payload = subject, append(w.lines[:0], lines...), payload
}

func (w *Writer) appendHeld(subject string, last bool) {
	h := w.header[:0]
	h = append(h, raw.HeaderStart...)
	if alone := last && w.count == 1; !alone { // a batch takes milliseconds to stage, and one message is atomic as it is
		h = raw.AppendHeader(h, "Nats-Batch-Id", w.id)
		h = raw.AppendHeader(h, "Nats-Batch-Sequence", strconv.Itoa(w.count))
		if last {
			h = raw.AppendHeader(h, "Nats-Batch-Commit", "1")
		}
	}
	w.header = append(append(h, w.lines...), raw.HeaderEnd...)
	w.buffer = raw.AppendPublish(w.buffer, subject, w.header, w.payload)
}

// Commit stores the batch, which must not be empty, and begins the next. The acknowledgement is that of its last message.
// A refusal is a *jetstream.APIError. After any other error nobody knows whether the batch was stored.
func (w *Writer) Commit(ctx context.Context) (jetstream.PubAck, error) {
	defer w.Begin()
	for len(w.answers) > 0 {
		<-w.answers
	}
	reply := w.inbox + w.id
	w.appendHeld(w.subject+" "+reply, true)
	if err := w.conn.Write(w.buffer); err != nil {
		return jetstream.PubAck{}, fmt.Errorf("send a batch: %w", err)
	}
	limit, began := commitTimeout, time.Now()
	if w.store.Replicas > 1 {
		limit = min(limit, leastCommitTimeout+w.took)
	}
	defer func() { w.took = time.Since(began) }()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		select {
		case a := <-w.answers:
			if a.subject == reply || a.subject == "" {
				return a.decode()
			}
		case <-ctx.Done():
			return jetstream.PubAck{}, fmt.Errorf("wait for JetStream to store a batch: %w", ctx.Err())
		}
	}
}

func (a answer) decode() (jetstream.PubAck, error) {
	var reply struct {
		Error *jetstream.APIError `json:"error"`
		jetstream.PubAck
	}
	var err error
	switch {
	case a.subject == "":
		err = raw.ErrBroken
	case a.status == "NATS/1.0 503":
		err = nats.ErrNoResponders
	default:
		err = json.Unmarshal(a.body, &reply)
	}
	if err == nil && reply.Error != nil {
		err = reply.Error
	}
	if err != nil {
		return jetstream.PubAck{}, fmt.Errorf("store a batch: %w", err)
	}
	return reply.PubAck, nil
}
