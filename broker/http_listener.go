package broker

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
)

// A mixedListener takes both TLS and plain connections on one port, so that probes and scrapes need no certificate.
type mixedListener struct {
	net.Listener
	config *tls.Config
	ready  chan net.Conn
	done   chan struct{}
}

func newMixedListener(port net.Listener, config *tls.Config) *mixedListener {
	return &mixedListener{Listener: port, config: config, ready: make(chan net.Conn), done: make(chan struct{})}
}

// run accepts until the listener is closed. Each connection waits for its first byte apart, so a silent one holds up no other.
func (l *mixedListener) run(ctx context.Context) {
	var greeting sync.WaitGroup
	defer close(l.done)
	defer greeting.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		socket, err := l.Listener.Accept()
		if err == nil {
			greeting.Go(func() { l.greet(ctx, socket) })
		} else if errors.Is(err, net.ErrClosed) || !loop.Rest(ctx, loop.Beat) { // it rests when there is no file descriptor to spare
			return
		}
	}
}

func (l *mixedListener) greet(ctx context.Context, socket net.Conn) {
	const handshakeRecord = 0x16 // which begins TLS, and no request
	keep := context.AfterFunc(ctx, func() { socket.Close() })
	peeked := peekedConn{socket, bufio.NewReaderSize(socket, 1)}
	_ = socket.SetReadDeadline(time.Now().Add(greetingTime)) // fails only if it is closed, as the read then does
	first, err := peeked.reader.Peek(1)
	if !keep() || err != nil || socket.SetReadDeadline(time.Time{}) != nil {
		socket.Close()
		return
	}
	conn := net.Conn(peeked)
	if first[0] == handshakeRecord {
		conn = tls.Server(conn, l.config)
	}
	select {
	case l.ready <- conn:
	case <-ctx.Done():
		socket.Close()
	}
}

func (l *mixedListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.ready:
		return conn, nil
	case <-l.done:
		return nil, net.ErrClosed
	}
}

type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// CloseWrite lets the server end a refusal gently while the client is still sending.
func (c peekedConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }
