package backup

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/stream"
)

const (
	// A request to a stream that has no leader is never answered, and neither is one whose leader dies.
	requestTimeout = 5 * time.Second
	chunkTimeout   = 20 * time.Second
	// snapshotMagic starts a snapshot, inside its compression.
	snapshotMagic = "NATSARC1"
)

// snapshot copies JetStream's snapshot of a stream to out. It fills in saved, and returns how many messages the stream had
// when the snapshot began. JetStream reads them one by one, so any that were deleted meanwhile are not in it.
func snapshot(ctx context.Context, nc *nats.Conn, saved *Stream, consumers bool, out io.Writer) (had uint64, err error) {
	sub, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return 0, err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	request := fmt.Appendf(nil, `{"deliver_subject":%q,"chunk_size":%d,"no_consumers":%t}`, sub.Subject, chunkBytes, !consumers)
	asking, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := stream.Ask(asking, nc, "$JS.API.STREAM.SNAPSHOT."+saved.Name, request, saved); err != nil {
		return 0, err
	}
	var state struct {
		Messages uint64 `json:"messages"`
		Bytes    uint64 `json:"bytes"`
		Last     uint64 `json:"last_seq"`
	}
	if err := json.Unmarshal(saved.State, &state); err != nil {
		return 0, err
	}
	source := &chunks{ctx: ctx, sub: sub, out: out}
	saved.Bytes, saved.last = state.Bytes, state.Last
	saved.Messages, err = countMessages(source)
	if source.err != nil && !errors.Is(source.err, io.EOF) {
		err = source.err
	}
	return state.Messages, err
}

// chunks reads a snapshot as it arrives, and copies it to out.
type chunks struct {
	ctx    context.Context
	sub    *nats.Subscription
	out    io.Writer
	unread []byte
	err    error
}

// A writeError is the backup file's, so no other attempt would do better.
type writeError struct{ error }

func (c *chunks) Read(p []byte) (int, error) {
	if len(c.unread) == 0 && c.err == nil {
		c.unread, c.err = c.next()
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, c.err
}

func (c *chunks) next() ([]byte, error) {
	waiting, cancel := context.WithTimeout(c.ctx, chunkTimeout)
	defer cancel()
	chunk, err := c.sub.NextMsgWithContext(waiting)
	if err != nil {
		return nil, fmt.Errorf("wait for JetStream's snapshot: %w", err)
	}
	if len(chunk.Data) == 0 {
		if status := chunk.Header.Get("Status"); status != "" && status != "204" {
			return nil, fmt.Errorf("JetStream gave up: %s", chunk.Header.Get("Description"))
		}
		return nil, io.EOF
	}
	if _, err := c.out.Write(chunk.Data); err != nil {
		return nil, writeError{err}
	}
	if chunk.Reply != "" {
		if err := chunk.Respond(nil); err != nil {
			return nil, err
		}
	}
	return chunk.Data, nil
}

// countMessages reads a snapshot to its end, and fails unless it is whole. Each entry is the length of its name, its time,
// its sequence, the lengths of its headers and its payload, and then those three. The last has no name.
func countMessages(compressed io.Reader) (count uint64, err error) {
	in := bufio.NewReader(s2.NewReader(compressed))
	if magic, err := in.Peek(len(snapshotMagic)); err != nil || string(magic) != snapshotMagic {
		return 0, errors.New("what JetStream sent is not a snapshot that this release can check")
	}
	_, err = in.Discard(len(snapshotMagic))
	for err == nil {
		var numbers [5]uint64
		for i := 0; i < len(numbers) && err == nil; i++ {
			numbers[i], err = binary.ReadUvarint(in)
		}
		if err != nil {
			break
		}
		name, sequence, content := numbers[0], numbers[2], numbers[3]+numbers[4]
		if name == 0 && sequence == 0 {
			_, err = io.Copy(io.Discard, in)
			return count, err
		}
		if sequence > 0 {
			count++
		}
		_, err = in.Discard(int(name + content)) //nolint:gosec // a length that is out of range is an error
	}
	return count, fmt.Errorf("the snapshot is cut short or damaged: %w", err)
}
