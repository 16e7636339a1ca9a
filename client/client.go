// Package client publishes to a Coppice broker and subscribes to it by filter.
//
// Any NATS client can do both. This one adds publishing on credit, so that overload slows a publisher and loses nothing;
// migration onto shared channels; and a report of each gap.
package client

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

// ErrClosed is returned once a Client or Subscription has been closed.
var ErrClosed = errors.New("coppice: closed")

// A Client is one connection to a broker. It is safe for concurrent use.
type Client struct {
	nc *nats.Conn
	// ctx ends when the client closes.
	ctx       context.Context
	cancel    context.CancelCauseFunc
	workers   sync.WaitGroup
	publisher publisher
	receiver
	watcher watcher

	onlineMu sync.Mutex
	// online ends when the connection breaks, or the server refuses something on it. Another then takes its place.
	online    context.Context
	interrupt context.CancelCauseFunc
}

var errDisconnected = errors.New("the connection to the broker broke")

// Connect connects to the broker at url, or to any of several separated by commas. Unless the options say otherwise it
// reconnects for as long as it takes, and declares its interests again.
func Connect(url string, options ...nats.Option) (*Client, error) {
	c := &Client{publisher: newPublisher(), receiver: newReceiver()}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.online, c.interrupt = context.WithCancelCause(c.ctx)
	all := []nats.Option{nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond)}
	if strings.Contains(url, ",") { // with another node to go to, one that hangs is left within 6 s
		all = append(all, nats.PingInterval(2*time.Second))
	}
	all = append(all, options...)
	nc, err := nats.Connect(url, append(all, c.listen)...)
	if err != nil {
		c.cancel(ErrClosed)
		return nil, fmt.Errorf("connect to the broker: %w", err)
	}
	c.nc = nc
	wire.UseOwnInbox(c.ctx, nc)
	c.workers.Go(c.dispatch)
	c.workers.Go(c.keep)
	return c, nil
}

// listen is the option by which the client hears of the connection's events, without displacing the program's handlers.
func (c *Client) listen(o *nats.Options) error {
	theirs := *o
	o.DisconnectedErrCB = func(nc *nats.Conn, err error) {
		c.interruptWaits(errDisconnected)
		if theirs.DisconnectedErrCB != nil {
			theirs.DisconnectedErrCB(nc, err)
		}
	}
	o.ReconnectedCB = func(nc *nats.Conn) {
		loop.Ring(c.attention)
		if theirs.ReconnectedCB != nil {
			theirs.ReconnectedCB(nc)
		}
	}
	o.ClosedCB = func(nc *nats.Conn) {
		c.cancel(errors.Join(ErrClosed, nc.LastError()))
		if theirs.ClosedCB != nil {
			theirs.ClosedCB(nc)
		}
	}
	o.AsyncErrorCB = func(nc *nats.Conn, sub *nats.Subscription, err error) {
		// A client that may not hear wire.Attached finds out at its next renewal.
		if errors.Is(err, nats.ErrPermissionViolation) && !strings.Contains(err.Error(), strconv.Quote(wire.Attached)) {
			c.interruptWaits(err) // the answer that someone is waiting for will never come
		}
		if theirs.AsyncErrorCB != nil {
			theirs.AsyncErrorCB(nc, sub, err)
		}
	}
	return nil
}

func (c *Client) interruptWaits(cause error) {
	c.onlineMu.Lock()
	defer c.onlineMu.Unlock()
	c.interrupt(cause)
	c.online, c.interrupt = context.WithCancelCause(c.ctx)
}

// connection returns a context that ends, with the cause, when what is now in flight may have been lost.
func (c *Client) connection() context.Context {
	c.onlineMu.Lock()
	defer c.onlineMu.Unlock()
	return c.online
}

// Close ends the client's interests and its connection. Call Flush first to know that what was published has arrived.
func (c *Client) Close() {
	c.mu.Lock()
	for s := range c.subscriptions {
		c.end(s, ErrClosed)
	}
	c.mu.Unlock()
	c.watcher.closeAll()
	c.cancel(ErrClosed)
	c.nc.Close()
	c.workers.Wait()
}
