package durable

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/protocol"
)

const (
	// JetStream takes 1,000 messages in an atomic batch unless it is configured otherwise.
	batchMessages = 1000
	batchBytes    = 8 << 20
)

// A writer sends atomic batches to JetStream: all of a batch is stored or none, for one sync of the disk.
type writer struct {
	inbox   *Inbox
	conn    net.Conn
	answers *nats.Subscription
	pinger  sync.WaitGroup

	prefix  string
	batches int
	// id and count describe the batch being built in buffer. header is room for one message's header.
	id             string
	count          int
	buffer, header []byte
}

func newWriter(in *Inbox) (*writer, error) {
	answers, err := in.conn.SubscribeSync(nats.NewInbox() + ".*")
	if err == nil {
		err = in.conn.Flush()
	}
	if err != nil {
		return nil, fmt.Errorf("listen for JetStream's answers: %w", err)
	}
	conn, err := in.config.Dial("durable sorting")
	if err != nil {
		return nil, errors.Join(fmt.Errorf("connect to the embedded server: %w", err), answers.Unsubscribe())
	}
	w := &writer{inbox: in, conn: conn, answers: answers, prefix: rand.Text()[:8]}
	w.pinger.Go(func() {
		defer conn.Close()
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if bytes.HasPrefix(lines.Bytes(), []byte("PING")) {
				_, _ = conn.Write([]byte("PONG\r\n")) // the next batch finds out
			}
		}
	})
	return w, nil
}

func (w *writer) close() {
	w.conn.Close()
	w.pinger.Wait()
	_ = w.answers.Unsubscribe() // fails only on a closed connection
}

// begin starts a batch.
func (w *writer) begin() {
	w.batches++
	w.id, w.count, w.buffer = w.prefix+strconv.Itoa(w.batches), 0, w.buffer[:0]
}

// full reports whether the batch has room for only its last message.
func (w *writer) full() bool { return w.count >= batchMessages-1 || len(w.buffer) >= batchBytes }

// add appends a message. lines are its header lines, each with its line end.
func (w *writer) add(subject string, lines, payload []byte) {
	w.count++
	h := w.header[:0]
	h = append(h, "NATS/1.0\r\nNats-Batch-Id: "...)
	h = append(append(h, w.id...), "\r\nNats-Batch-Sequence: "...)
	h = append(strconv.AppendInt(h, int64(w.count), 10), "\r\n"...)
	w.header = append(append(h, lines...), "\r\n"...)
	w.buffer = protocol.AppendPublish(w.buffer, subject, w.header, payload)
}

// commit ends the batch with a message that replaces the one before it on its subject, whose sequence must be revision.
// It returns the new message's sequence.
func (w *writer) commit(ctx context.Context, subject string, revision uint64, payload []byte) (uint64, error) {
	reply := w.answers.Subject[:len(w.answers.Subject)-1] + w.id
	lines := fmt.Appendf(nil, "%sNats-Expected-Last-Subject-Sequence: %d\r\nNats-Batch-Commit: 1\r\n", replaceLine, revision)
	w.add(subject+" "+reply, lines, payload)
	if _, err := w.conn.Write(w.buffer); err != nil {
		return 0, fmt.Errorf("send a batch: %w", err)
	}
	limit := commitTime
	if w.inbox.config.Node != nil {
		var ended func()
		limit, ended = w.inbox.patience.forCommit()
		defer ended()
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		answer, err := w.answers.NextMsgWithContext(ctx)
		if err != nil {
			return 0, fmt.Errorf("wait for JetStream to store a batch: %w", err)
		}
		if answer.Subject != reply {
			continue
		}
		var ack struct {
			Error    *jetstream.APIError `json:"error"`
			Sequence uint64              `json:"seq"`
		}
		if err := json.Unmarshal(answer.Data, &ack); err != nil {
			return 0, fmt.Errorf("read JetStream's answer to a batch: %w", err)
		}
		if ack.Error != nil {
			return 0, fmt.Errorf("store a batch: %w", ack.Error)
		}
		return ack.Sequence, nil
	}
}

// replaceLine is the header line by which a message replaces those before it on its subject.
const replaceLine = "Nats-Rollup: sub\r\n"
