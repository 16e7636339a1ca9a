package main

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"time"
)

// A stompConn speaks as much of STOMP 1.2 as the benchmark needs: headers that need no escaping, and bodies without NUL.
type stompConn struct {
	conn     net.Conn
	incoming *bufio.Reader
	outgoing []byte
	server   string
}

// A stompFrame is valid until its connection reads again.
type stompFrame struct{ head, body []byte }

func (f stompFrame) is(command string) bool { return bytes.HasPrefix(f.head, []byte(command+"\n")) }

func (f stompFrame) header(name string) string {
	_, rest, _ := bytes.Cut(f.head, []byte("\n"+name+":"))
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	return string(value)
}

func dialSTOMP(y *yard, address string) (*stompConn, error) {
	conn, err := dialBatching("tcp", address)
	if err != nil {
		return nil, err
	}
	y.onClose(func() { conn.Close() })
	c := &stompConn{conn: conn, incoming: bufio.NewReaderSize(conn, 64<<10)}
	connected, err := c.call("CONNECT", "accept-version:1.2\nhost:localhost\nheart-beat:0,0\n", "CONNECTED")
	c.server = connected.header("server")
	return c, err
}

// write sends a frame. Each of its headers ends in a newline.
func (c *stompConn) write(command, headers string, body []byte) error {
	frame := append(append(c.outgoing[:0], command...), '\n')
	frame = append(append(frame, headers...), '\n')
	c.outgoing = append(append(frame, body...), 0)
	_, err := c.conn.Write(c.outgoing)
	return err
}

func (c *stompConn) read(f *stompFrame) error {
	frame, err := c.incoming.ReadSlice(0)
	if err == nil {
		f.head, f.body, _ = bytes.Cut(bytes.TrimLeft(frame[:len(frame)-1], "\n"), []byte("\n\n"))
	}
	return err
}

// call sends a frame, and reads one that must have the command want.
func (c *stompConn) call(command, headers, want string) (f stompFrame, err error) {
	limit := time.AfterFunc(30*time.Second, func() { c.conn.Close() })
	defer limit.Stop()
	if err = c.write(command, headers, nil); err == nil {
		err = c.read(&f)
	}
	if err == nil && !f.is(want) {
		err = fmt.Errorf("the answer to %s is %q: %.500s", command, f.head, f.body)
	}
	return f, err
}
