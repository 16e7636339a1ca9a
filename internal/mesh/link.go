package mesh

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh/packed"
)

// A frame is one NATS message: its kind, its number, then the kind's fields.
const (
	frameData    = iota // class, then the next bytes of that class's stream
	frameReceipt        // last frame seen, then the bytes of each class handled
	frameProbe
	frameEcho // number of the probe
	frameCap  // bytes a second
	frameBye  // the reason
)

// pipe is the pair of subjects that a link runs on.
type pipe struct {
	nc      *nats.Conn
	in, out string
}

// Link is one connection to a neighbour. A redial makes a new Link, so state
// that a part keeps by Link ends with it.
type Link struct {
	mesh    *Mesh
	id      string
	dial    int // which peer of the config this end dialled, from 1; 0 if the other end dialled
	peer    greeting
	pipe    pipe
	born    time.Time
	ctx     context.Context
	cancel  context.CancelCauseFunc
	history *history // guarded by the mesh's lock

	sent, received atomic.Uint64
	wake           chan struct{} // the writer has something to look at
	requests       chan struct{} // one slot for each request being served
	workers        sync.WaitGroup
	drained        [classes]chan struct{} // closed when a class's last message has been handled

	mu     sync.Mutex
	out    sender
	in     receiver
	cost   costEstimate
	probes probes
}

// probes is the state of the liveness checks in both directions.
type probes struct {
	due     bool
	echo    uint64 // the peer's probe that is owed an echo
	number  uint64 // the probe that is out, or 0
	sent    time.Time
	silent  int             // probe intervals since the peer was last heard
	waiting []chan struct{} // closed by the echo of the next probe
	asked   []chan struct{} // closed by the echo of the probe that is out
}

func (m *Mesh) newLink(ctx context.Context, id string, peer greeting, shape Shape, way pipe) *Link {
	l := &Link{
		mesh: m, id: id, peer: peer, pipe: way, born: time.Now(),
		wake:     make(chan struct{}, 1),
		requests: make(chan struct{}, maxRequests),
		out:      newSender(shape.Cap, shape.Cap != peer.Cap && peer.Dial == 0),
		in:       newReceiver(),
		cost:     costEstimate{fixed: shape.Cost},
		probes:   probes{due: true},
	}
	for class := range l.drained {
		l.drained[class] = make(chan struct{})
	}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	return l
}

// Site returns the neighbour's name.
func (l *Link) Site() string { return l.peer.Site }

// Times reports whether the neighbour can read the $time of messages. The first release cannot.
func (l *Link) Times() bool { return l.peer.Times }

// Done is closed when the link has ended.
func (l *Link) Done() <-chan struct{} { return l.ctx.Done() }

// Drained is closed once the link has ended and the last of a class's messages has been handled.
func (l *Link) Drained(class Class) <-chan struct{} { return l.drained[class] }

// Err returns why the link ended, or nil while it lives.
func (l *Link) Err() error {
	err := context.Cause(l.ctx)
	if errors.Is(err, context.Canceled) {
		return errStopped
	}
	return err
}

// Close ends the link and tells the peer why. The dialling end will redial.
func (l *Link) Close(reason error) { l.cancel(reason) }

// worked reports whether the link was of use, and so earns a prompt redial.
func (l *Link) worked() bool {
	const useful = 16 << 10
	return time.Since(l.born) > time.Second || l.sent.Load()+l.received.Load() > useful && !errors.Is(l.Err(), errMalformed)
}

// run serves an admitted link until it ends, and waits for all that it started.
func (l *Link) run() {
	l.workers.Go(l.write)
	for class := range classes {
		l.workers.Go(func() { l.dispatch(class) })
	}
	l.watch()
	l.mesh.mu.Lock()
	l.mesh.remove(l)
	l.mesh.mu.Unlock()
	l.workers.Wait()
}

// watch probes the peer and ends a silent link. It counts ticks rather than
// reading the clock, so that a pause of this process is not blamed on the peer.
func (l *Link) watch() {
	interval := min(l.mesh.config.Timeout/probesInTimeout, time.Second)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-l.Done():
			return
		case <-ticker.C:
		}
		l.mu.Lock()
		l.probes.due = true
		l.probes.silent++
		silence := time.Duration(l.probes.silent) * interval
		dead := silence > l.mesh.config.Timeout+4*l.cost.smooth
		l.mu.Unlock()
		if dead {
			l.Close(fmt.Errorf("nothing heard from the peer for %v", silence))
		}
		l.nudge()
	}
}

// challenge returns a channel that is closed once the peer has answered a
// probe sent after this call.
func (l *Link) challenge() <-chan struct{} {
	alive := make(chan struct{})
	l.mu.Lock()
	l.probes.waiting = append(l.probes.waiting, alive)
	l.probes.due = true
	l.mu.Unlock()
	l.nudge()
	return alive
}

func (l *Link) nudge() { loop.Ring(l.wake) }

// sayWhy sends the reason for the link's end. It is not numbered, since it
// must be understood after a gap too.
func (l *Link) sayWhy() {
	frame := packed.Bytes(packed.Uint(packed.Uint(nil, frameBye), 0), printable(l.Err().Error()))
	_ = l.pipe.nc.Publish(l.pipe.out, frame) // the connection may be what ended
}

// unheard reports NATS's notice that nobody subscribes where a message went.
func unheard(msg *nats.Msg) bool { return len(msg.Data) == 0 && msg.Header.Get("Status") == "503" }
