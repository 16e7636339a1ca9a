package natsd

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
)

// lobbyTime is how long a client may wait for a broker that is starting. It is then hung up on, and tries another node.
const lobbyTime = 2 * time.Second

// An entrance is the client port. The server accepts from it only the broker's own connections, until Admit. Since every
// client is read through it, it can also slow those that outrun the intake, and hold them all at a stop.
type entrance struct {
	server   *Server
	port     net.Listener
	admitted chan net.Conn
	// open is closed by Admit, and closed by the server as it shuts down.
	open, closed chan struct{}
	close        func()
	// adopted says that the server is accepting from the entrance.
	adopted atomic.Bool
	lobby   sync.WaitGroup
	stop    func()

	// paused, while it is set, holds what the guests send.
	paused atomic.Pointer[chan struct{}]
	// guests are by their local address, the one thing of a connection that shows through the server's wrappers.
	guests sync.Map
	// waiting counts the guests that are being slowed.
	waiting atomic.Int64
}

func listen(address string) (net.Listener, error) {
	return (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", address) // the server has pings of its own
}

// acceptAll hands on each connection to a listener, which it closes when ctx ends.
func acceptAll(ctx context.Context, listener net.Listener, take func(net.Conn)) {
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			take(socket)
		case errors.Is(err, net.ErrClosed):
			return
		default: // as when there is no file descriptor to spare
			time.Sleep(loop.Beat)
		}
	}
}

func newEntrance(s *Server, address string) (*entrance, error) {
	port, err := listen(address)
	if err != nil {
		return nil, errors.New(explainFatal(err.Error()))
	}
	e := &entrance{server: s, port: port, admitted: make(chan net.Conn), open: make(chan struct{}), closed: make(chan struct{})}
	e.close = sync.OnceFunc(func() { close(e.closed) })
	e.stop = loop.Background(e.accept)
	e.install(e)
	return e, nil
}

func (e *entrance) install(listener net.Listener) {
	lock := serverLock.of(addressOf(e.server.nats))
	lock.Lock()
	defer lock.Unlock()
	*serverListener.of(addressOf(e.server.nats)) = listener
}

func (e *entrance) accept(ctx context.Context) {
	defer e.lobby.Wait()
	acceptAll(ctx, e.port, func(socket net.Conn) {
		e.lobby.Go(func() {
			if !loop.Sleep(ctx, lobbyTime, e.open) || e.admit(e.newGuest(socket.(*net.TCPConn))) != nil {
				socket.Close()
			}
		})
	})
}

func (e *entrance) admit(socket net.Conn) error {
	select {
	case e.admitted <- socket:
		return nil
	case <-e.closed:
		return errors.Join(net.ErrClosed, socket.Close())
	}
}

// dialOwn connects the broker to its server by a pair of sockets that nobody else can reach.
func (e *entrance) dialOwn() (*net.TCPConn, error) {
	listener, err := listen(net.JoinHostPort(loopback, "0"))
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	near, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	for err == nil {
		var far net.Conn
		if far, err = listener.Accept(); err == nil && far.RemoteAddr().String() != near.LocalAddr().String() {
			far.Close()
			continue
		}
		if err == nil {
			err = e.admit(far)
		}
		if err == nil {
			return near, nil
		}
		near.Close()
	}
	return nil, err
}

// Accept, Close and Addr are for the server.
func (e *entrance) Accept() (net.Conn, error) {
	select {
	case socket := <-e.admitted:
		return socket, nil
	case <-e.closed:
		return nil, net.ErrClosed
	}
}

func (e *entrance) Close() error {
	e.adopted.Store(false)
	e.close()
	return nil
}

func (e *entrance) Addr() net.Addr {
	e.adopted.Store(true)
	return e.port.Addr()
}

// Admit lets clients in. A server with no intake does that from the start.
func (s *Server) Admit() { close(s.entrance.open) }

// Slowing reports whether some client is being held until the intake has caught up with it.
func (s *Server) Slowing() bool { return s.entrance.waiting.Load() > 0 }
