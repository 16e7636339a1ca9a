package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	firstBackoff = 50 * time.Millisecond
	lastBackoff  = 2 * time.Second
	// leastGreeting leaves a peer the time to say that a name is taken. One that has to wait out a stale link may take
	// longer, and answers the next dial.
	leastGreeting = nameGrace + 2*time.Second
	// farewell is how long a closing link may take to send its reason.
	farewell = 500 * time.Millisecond
)

// dialState is what the last attempt on a peer found.
type dialState struct{ site, reason string }

// keepDialling holds a link to one peer until ctx ends, unless the peer is this very site.
func (m *Mesh) keepDialling(ctx context.Context, index int) {
	retry := loop.Backoff{First: firstBackoff, Last: lastBackoff}
	for {
		link, err := m.dial(ctx, index)
		if ctx.Err() != nil {
			return
		}
		if link != nil && link.worked() {
			retry.Reset()
		}
		site := m.dialFailed(index, err, link == nil && !errors.Is(err, errRedundant))
		if errors.Is(err, errSelf) {
			return
		}
		// The peer's own dial serves both ways, so this one rests while that lives.
		if other := m.Link(site); other != nil && errors.Is(err, errRedundant) {
			<-other.Done()
			retry.Reset()
		}
		if !retry.Wait(ctx) {
			return
		}
	}
}

// dial makes one link and runs it to its end. The link is nil if it never came up.
func (m *Mesh) dial(ctx context.Context, index int) (*Link, error) {
	// The socket outlives ctx by a moment, so that the peer hears why the link ends.
	socket, hangUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer hangUp(nil)
	stopAbort := context.AfterFunc(ctx, func() { hangUp(errStopped) })
	defer stopAbort()
	nc, err := m.connect(socket, hangUp, m.config.Peers[index])
	if err != nil {
		return nil, m.explain(err)
	}
	defer nc.Close()

	link, err := m.greet(ctx, socket, nc, index)
	if err != nil {
		return nil, err
	}
	stopAbort()
	context.AfterFunc(link.ctx, func() { time.AfterFunc(farewell, func() { hangUp(nil) }) })
	if err := m.admit(ctx, link); err != nil {
		link.Close(err)
		link.sayWhy()
		return nil, err
	}
	link.run()
	_ = nc.FlushTimeout(farewell) // the reason is a courtesy
	return link, link.Err()
}

// connect opens a NATS connection that never reconnects, since a link must
// notice every break. Ending socket closes it, even in the middle of a write.
func (m *Mesh) connect(socket context.Context, hangUp context.CancelCauseFunc, peer Peer) (*nats.Conn, error) {
	timeout := max(m.config.Timeout, leastGreeting)
	return nats.Connect(peer.URL, append(slices.Clone(peer.Options),
		nats.Name("coppice site "+m.Site()),
		nats.NoReconnect(),
		nats.Timeout(timeout),
		nats.SkipHostLookup(),
		nats.SetCustomDialer(socketDialer{socket, timeout}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			hangUp(m.explain(err))
		}),
		nats.ClosedHandler(func(nc *nats.Conn) { hangUp(m.closure(nc)) }),
	)...)
}

// explain adds the fix to an error of the connection.
func (m *Mesh) explain(err error) error {
	switch {
	case errors.Is(err, nats.ErrPermissionViolation): // its text differs for each dial, and would be logged each time
		return fmt.Errorf("%w: the login needs the peer role for site %q; correct --site here, or that user's site there", nats.ErrPermissionViolation, m.Site())
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("the peer does not answer; is it paused, or is the way there blocked?")
	}
	return err
}

// closure says why a connection closed.
func (m *Mesh) closure(nc *nats.Conn) error {
	if err := nc.LastError(); err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("the connection closed: %w", m.explain(err))
	}
	return errors.New("the connection closed")
}

type socketDialer struct {
	ctx     context.Context
	timeout time.Duration
}

func (d socketDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: d.timeout}).DialContext(d.ctx, network, address)
	if err == nil {
		context.AfterFunc(d.ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// greet says hello and returns the link that the answer describes.
func (m *Mesh) greet(ctx, socket context.Context, nc *nats.Conn, index int) (*Link, error) {
	id := newID()
	base := wire.LinkPrefix + wire.SiteToken(m.Site()) + "." + id + "."
	way := pipe{nc: nc, in: base + "down", out: base + "up"}
	hello := m.greeting(m.config.Peers[index].Shape)
	hello.Dial = index + 1

	// Frames follow the answer at once, so the subscription's own goroutine
	// makes the link before it takes the next message.
	var (
		link     *Link
		answered atomic.Bool
		answer   = make(chan error, 1)
		sent     = time.Now()
	)
	_, err := nc.Subscribe(way.in, func(msg *nats.Msg) {
		if answered.Swap(true) {
			if link != nil {
				link.receive(msg)
			}
			return
		}
		peer, err := m.readAnswer(index, msg)
		if err == nil {
			shape := m.config.Shape(peer.Site).with(m.config.Peers[index].Shape).with(Shape{Cap: peer.Cap})
			link = m.newLink(ctx, id, peer, shape, way)
			link.dial = hello.Dial
			link.cost.sample(time.Since(sent))
			context.AfterFunc(socket, func() { link.Close(context.Cause(socket)) })
		}
		answer <- err
	})
	if err == nil {
		err = nc.PublishRequest(base+"hello", way.in, hello.encode())
	}
	if err != nil { // the peer's refusal of the subscription may have closed the connection already
		return nil, cmp.Or(context.Cause(socket), err)
	}
	select {
	case err := <-answer:
		return link, err
	case <-socket.Done():
		return nil, context.Cause(socket)
	case <-time.After(nc.Opts.Timeout):
		return nil, errors.New("no answer to the greeting; is a Coppice broker running there?")
	}
}

func (m *Mesh) readAnswer(index int, msg *nats.Msg) (greeting, error) {
	if unheard(msg) {
		return greeting{}, errors.New("NATS answers there, but no Coppice broker takes links on it")
	}
	peer, err := readGreeting(msg.Data)
	peer.Dial = 0
	if checkName(peer.Site) == nil {
		m.mu.Lock()
		m.dials[index].site = peer.Site
		m.mu.Unlock()
	}
	if peer.Redundant {
		err = errRedundant
	}
	if peer.Instance == m.Topology().Instance(m.Site()) {
		err = fmt.Errorf("site %q %w", m.Site(), errSelf)
	}
	if want := m.config.Peers[index].Site; err == nil && want != "" && want != peer.Site {
		err = fmt.Errorf("the site there is named %q, not %q; correct the name or the URL", peer.Site, want)
	}
	return peer, err
}
