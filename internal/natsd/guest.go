package natsd

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A guest that feeds the intake may be two windows ahead of it. Its window follows what it gets through in windowTime, so
// all the windows together make about twice that time of work, however many guests there are and however slow the work
// is. That is a quiet neighbour's lag under a flood. windowStep evens the shares out.
const (
	windowTime  = 80 * time.Millisecond
	windowStep  = 8 << 10
	leastWindow = 16 << 10
	mostWindow  = 1 << 20
	// A guest that does not feed the intake is looked at again after so many bytes.
	bystanderWindow = 128 << 10
)

// A guest is a client's connection, as the server reads it. While Read waits, the socket fills and the client slows down,
// as it does on any busy NATS.
type guest struct {
	*net.TCPConn
	entrance *entrance
	closed   chan struct{}
	close    func()
	// busy says that the server is working through what it last read, and spared that a pause does not hold the guest.
	busy, spared atomic.Bool

	// The rest belongs to the server's reading goroutine. client is the server's side, whose number is above after.
	client pointer
	after  uint64
	// taken is what has been read of the window, since began. mark is answered when the intake has had the last window.
	window, taken int
	began         time.Time
	mark          <-chan error
}

func (e *entrance) newGuest(socket *net.TCPConn) *guest {
	g := &guest{TCPConn: socket, entrance: e, closed: make(chan struct{}), window: leastWindow, after: e.server.lastID()}
	g.close = sync.OnceFunc(func() {
		close(g.closed)
		e.guests.Delete(socket.LocalAddr())
	})
	e.guests.Store(socket.LocalAddr(), g)
	return g
}

func (s *Server) lastID() uint64 { return atomic.LoadUint64(serverLastID.of(addressOf(s.nats))) }

func (g *guest) Close() error {
	g.close()
	return g.TCPConn.Close()
}

func (g *guest) Read(p []byte) (int, error) {
	g.busy.Store(false)
	if g.taken >= g.window {
		g.endWindow()
	}
	n, err := g.TCPConn.Read(p[:min(len(p), g.window)])
	g.taken += n
	g.busy.Store(true)
	if resumed := g.entrance.paused.Load(); resumed != nil && n > 0 && !g.spared.Load() {
		g.busy.Store(false)
		select {
		case <-*resumed:
		case <-g.closed:
		}
	}
	return n, err
}

// endWindow waits until the intake has had the window before this one, and sizes the next.
func (g *guest) endWindow() {
	taken, earlier := g.taken, g.mark
	g.taken, g.mark = 0, nil
	if !g.feedsIntake() {
		g.window = bystanderWindow
		return
	}
	g.mark = g.entrance.server.Intake.conn.Load().Mark()
	if earlier != nil && len(earlier) == 0 {
		g.entrance.waiting.Add(1)
		select {
		case <-earlier:
		case <-g.closed:
		}
		g.entrance.waiting.Add(-1)
	}
	now := time.Now()
	paced := int64(taken) * int64(windowTime) / int64(max(now.Sub(g.began), 1))
	g.window, g.began = max(leastWindow, int(min(paced+windowStep, 2*int64(g.window), mostWindow))), now
}

// feedsIntake reports whether the client has lately subscribed, or published on a subject that the intake takes.
func (g *guest) feedsIntake() bool {
	s := g.entrance.server
	if s.Intake == nil || s.Intake.conn.Load() == nil {
		return false
	}
	for last := s.lastID(); g.client == nil && g.after < last; {
		g.after++
		if client := addressOf(s.nats.GetClient(g.after)); client != nil && g.entrance.guestOf(client) == g {
			g.client = client
		}
	}
	if g.client == nil {
		return false
	}
	for subject := range *clientPublishedOn.of(g.client) {
		if s.Intake.claimed.Matches(subject) {
			return true
		}
	}
	return *clientSubscribed.of(g.client) > 0
}

// guestOf returns nil for a client that did not come by the client port.
func (e *entrance) guestOf(client pointer) *guest {
	if socket := socketOf(client); socket != nil {
		if g, found := e.guests.Load(socket.LocalAddr()); found {
			return g.(*guest)
		}
	}
	return nil
}
