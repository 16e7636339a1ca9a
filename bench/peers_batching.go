package main

import (
	"net"
	"sync"
)

// A batchingConn gathers writes while an earlier one is under way, as nats.go does, so that no peer pays a system call
// for each message. The messages in flight bound what it holds.
type batchingConn struct {
	net.Conn
	mu      sync.Mutex
	pending []byte
	sending bool
	err     error
	// spare belongs to send.
	spare []byte
}

func dialBatching(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err
	}
	return &batchingConn{Conn: conn}, nil
}

func (c *batchingConn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return 0, c.err
	}
	c.pending = append(c.pending, data...)
	if !c.sending {
		c.sending = true
		go c.send()
	}
	return len(data), nil
}

func (c *batchingConn) send() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.pending) > 0 && c.err == nil {
		c.pending, c.spare = c.spare[:0], c.pending
		c.mu.Unlock()
		_, err := c.Conn.Write(c.spare)
		c.mu.Lock()
		c.err = err
	}
	c.sending = false
}
