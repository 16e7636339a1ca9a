package raw

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
)

// ErrBroken says that the connection broke, and what was on its way may be lost.
var ErrBroken = errors.New("the connection to the server broke")

// Config describes a Conn.
type Config struct {
	// Name says in the log whose connection it is.
	Name string
	// Dial opens a logged-in connection, at first and after each break.
	Dial func(name string) (net.Conn, error)
	// Connected is called for each new connection, before anything is read from it. It subscribes.
	Connected func(c *Conn, afterBreak bool)
	// Receive gets the messages that have arrived, if Connected subscribed to any. They last until it returns.
	// It must not wait, since the server cuts off a client that reads slowly.
	Receive func(c *Conn, frames []Frame)
	// Leaf says that the connection is a leaf node's. Receive then also gets VerbWanted and VerbUnwanted, is given more at
	// a time, and may wait.
	Leaf bool
	Log  *slog.Logger
}

// A Conn is a connection that mends itself. What was written or queued before a break is not sent again.
type Conn struct {
	config  Config
	workers loop.Group
	wake    chan struct{}

	mu      sync.Mutex
	socket  net.Conn
	closed  bool
	queue   []byte
	flushes []chan error
}

// Open connects, and keeps the connection up until Close.
func Open(config Config) (*Conn, error) {
	c := &Conn{config: config, wake: make(chan struct{}, 1)}
	socket, err := c.connect(false)
	if err != nil {
		return nil, err
	}
	c.workers.Go(c.send)
	c.workers.Go(func(ctx context.Context) { c.receive(ctx, socket) })
	return c, nil
}

// Close drops the connection, with whatever is queued.
func (c *Conn) Close() {
	c.mu.Lock()
	c.closed = true
	c.socket.Close()
	c.discard()
	c.mu.Unlock()
	c.workers.Stop()
}

// Write sends whole commands, and returns when the socket has taken them. After an error the connection is made anew.
func (c *Conn) Write(commands []byte) error {
	c.mu.Lock()
	socket := c.socket
	c.mu.Unlock()
	return write(socket, commands)
}

func write(socket net.Conn, commands []byte) error {
	if _, err := socket.Write(commands); err != nil {
		socket.Close() // so that the reader finds out
		return fmt.Errorf("%w: %w", ErrBroken, err)
	}
	return nil
}

// Queue is Write for a caller that cannot wait: add appends commands to those that are waiting. The caller keeps them bounded.
func (c *Conn) Queue(add func(waiting []byte) []byte) {
	c.mu.Lock()
	c.queue = add(c.queue)
	c.mu.Unlock()
	loop.Ring(c.wake)
}

// Flush returns once the server has taken all that was queued, and Receive has had all that was sent here before then.
func (c *Conn) Flush(ctx context.Context) error {
	select {
	case err := <-c.Mark():
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Mark is Flush for a caller that does not wait yet.
func (c *Conn) Mark() <-chan error {
	answered := make(chan error, 1)
	c.Queue(func(waiting []byte) []byte {
		if c.closed {
			answered <- ErrBroken
			return waiting
		}
		c.flushes = append(c.flushes, answered)
		return append(waiting, Ping...)
	})
	return answered
}

// discard forgets what was meant for a socket that has gone. The caller holds the lock.
func (c *Conn) discard() {
	for _, answered := range c.flushes {
		answered <- ErrBroken
	}
	c.queue, c.flushes = nil, nil
}

func (c *Conn) connect(afterBreak bool) (net.Conn, error) {
	socket, err := c.config.Dial(c.config.Name)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return nil, errors.Join(net.ErrClosed, socket.Close())
	}
	c.socket = socket
	c.discard()
	c.mu.Unlock()
	c.config.Connected(c, afterBreak)
	return socket, nil
}

func (c *Conn) send(ctx context.Context) {
	const keptRoom = 1 << 20
	var out []byte
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		}
		c.mu.Lock()
		socket := c.socket
		out, c.queue = c.queue, out[:0]
		c.mu.Unlock()
		if len(out) > 0 {
			_ = write(socket, out) // Connected hears of a break
		}
		if cap(out) > keptRoom {
			out = nil
		}
	}
}

func (c *Conn) receive(ctx context.Context, socket net.Conn) {
	retry := loop.Backoff{First: 20 * time.Millisecond, Last: 250 * time.Millisecond}
	for {
		cause := c.read(socket)
		socket.Close()
		retry.Reset()
		for socket = nil; socket == nil; {
			if !retry.Wait(ctx) {
				return
			}
			socket, _ = c.connect(true) // the server is in this process, so it is back soon or stopping
		}
		c.config.Log.Error("one of the broker's own connections broke, and was made again", "connection", c.config.Name, "error", cause)
	}
}

// read hands on what a socket brings, until it fails. The buffer grows to hold the largest frame whole.
func (c *Conn) read(socket net.Conn) error {
	readAhead, together := 256<<10, 256
	if c.config.Leaf {
		readAhead, together = 1<<20, 2000
	}
	buffer, frames := make([]byte, 0, readAhead), make([]Frame, 0, together)
	for {
		n, err := socket.Read(buffer[len(buffer):cap(buffer)])
		if err != nil {
			return err
		}
		rest, needed, pongs := buffer[:len(buffer)+n], 0, 0
		for len(rest) > 0 {
			f := &frames[:len(frames)+1][len(frames)] // parsed where it will lie, to save a copy
			if needed, err = f.Parse(rest, c.config.Leaf); err != nil {
				return err
			}
			if needed > len(rest) {
				break
			}
			rest = rest[needed:]
			switch f.Verb {
			case VerbMessage, VerbWanted, VerbUnwanted:
				frames = frames[:len(frames)+1]
			case VerbPong:
				pongs++
			case VerbPing:
				c.Queue(func(waiting []byte) []byte { return append(waiting, "PONG\r\n"...) })
			case VerbError:
				c.config.Log.Error("the server refused something that the broker sent", "connection", c.config.Name, "error", string(f.Payload))
			}
			if len(frames) == cap(frames) {
				c.deliver(frames, pongs)
				frames, pongs = frames[:0], 0
			}
		}
		c.deliver(frames, pongs)
		frames = frames[:0]
		if needed > cap(buffer) {
			buffer = make([]byte, 0, needed+readAhead)
		}
		buffer = append(buffer[:0], rest...)
	}
}

// deliver gives frames to Receive, and then ends the flushes whose answers came among them.
func (c *Conn) deliver(frames []Frame, pongs int) {
	if len(frames) > 0 {
		c.config.Receive(c, frames)
	}
	if pongs == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; pongs > 0 && len(c.flushes) > 0; pongs-- {
		c.flushes[0] <- nil
		c.flushes = c.flushes[1:]
	}
}
