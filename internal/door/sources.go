package door

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// Every node hears a source and only one must take it in, so in a cluster, or with a stream, that is a duty.

// SortSources has a cluster's sorter take the sources until ctx ends.
func SortSources(ctx context.Context, ready func(), events *Door, nodes *cluster.Cluster, sources []string) error {
	defer func() {
		events.SetSources(nil)
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_ = events.Sync(ctx) // so that all that was on its way meets the fence, if that is closed
	}()
	events.SetSources(sources)
	if err := events.Sync(ctx); err != nil {
		return err
	}
	if err := nodes.Barrier(ctx); err != nil {
		return err
	}
	ready()
	<-ctx.Done()
	return nil
}

// A copier copies what is published on the sources into the retained stream. The stream does not take those subjects
// itself, because it would answer requests that are meant for someone else.
type copier struct {
	node   string
	store  *stream.Store
	header []byte

	mu sync.Mutex
	// lost counts what has not been reported yet, and reason is the latest.
	lost   uint64
	reason string
}

// RetainSources copies the sources into the retained stream until ctx ends.
func RetainSources(ctx context.Context, ready func(), node string, store *stream.Store, losses *Losses, sources []string) error {
	c := &copier{node: node, store: store}
	conn, err := raw.Open(raw.Config{
		Name: "sources", Dial: store.Dial, Log: store.Log, Receive: c.receive,
		Connected: func(conn *raw.Conn, afterBreak bool) {
			for id, source := range sources {
				_ = conn.Write(raw.AppendSubscribe(nil, source, id)) // after a failure this is called again
			}
			if afterBreak {
				losses.Report(0, "the connection that hears the sources broke")
			}
		},
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Flush(ctx); err != nil {
		return fmt.Errorf("subscribe to the sources: %w", err)
	}
	ready()
	for loop.Rest(ctx, loop.UntilBeat(time.Second)) {
		c.report(losses)
	}
	for id := range sources {
		conn.Queue(func(waiting []byte) []byte { return raw.AppendUnsubscribe(waiting, id) })
	}
	leaving, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = drain(leaving, conn) // fails only on a broken connection
	c.report(losses)
	return nil
}

func (c *copier) receive(conn *raw.Conn, frames []raw.Frame) {
	conn.Queue(func(waiting []byte) []byte {
		for _, f := range frames {
			subject := wire.From(c.node, string(f.Subject))
			// Nats-* headers are meant for some other stream, and an ID need be unique only within that.
			c.header = stream.AppendCarried(append(c.header[:0], raw.HeaderStart...), f.Header)
			if len(c.header) == len(raw.HeaderStart) {
				c.header = c.header[:0]
			} else {
				c.header = append(c.header, raw.HeaderEnd...)
			}
			switch err := c.store.Fits(c.header, f.Payload); {
			case err != nil:
				c.lose(err.Error())
			case len(subject) > wire.MaxSubject-200: // its reader adds a long reply subject to the line
				c.lose("a message from a source had too long a subject")
			case len(waiting) > 2*queueBytes:
				c.lose("messages from a source came too fast")
			default:
				waiting = raw.AppendPublish(waiting, subject, c.header, f.Payload)
			}
		}
		return waiting
	})
}

func (c *copier) lose(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lost, c.reason = c.lost+1, reason
}

func (c *copier) report(losses *Losses) {
	c.mu.Lock()
	lost, reason := c.lost, c.reason
	c.lost = 0
	c.mu.Unlock()
	if lost > 0 {
		losses.Report(lost, reason)
	}
}
