package natsd

import (
	"errors"
	"net"
)

var errFenced = errors.New("this node has lost the lease, and writes nothing until its duties have stopped")

// SetFence has the connections that Connect and DialFenced made ask closed before each write. While it reports true they break, lose
// what they had not sent, and stay down.
func (s *Server) SetFence(closed func() bool) { s.fence.Store(&closed) }

// Fenced reports whether the fence is closed.
func (s *Server) Fenced() bool {
	closed := s.fence.Load()
	return closed != nil && (*closed)()
}

// DialFenced is Dial for a duty of the lease holder.
func (s *Server) DialFenced(name string) (net.Conn, error) {
	if s.Fenced() {
		return nil, errFenced
	}
	conn, err := s.Dial(name)
	if err != nil {
		return nil, err
	}
	return fencedConn{conn, s}, nil
}

// A fencedDialer opens the socket beneath a nats.Conn, at first and after each break.
type fencedDialer struct{ server *Server }

func (d fencedDialer) InProcessConn() (net.Conn, error) {
	if d.server.Fenced() {
		return nil, errFenced
	}
	conn, err := d.server.open()
	if err != nil {
		return nil, err
	}
	return fencedConn{conn, d.server}, nil
}

type fencedConn struct {
	net.Conn
	server *Server
}

func (c fencedConn) Write(p []byte) (int, error) {
	if c.server.Fenced() {
		return 0, errors.Join(errFenced, c.Close())
	}
	return c.Conn.Write(p)
}
