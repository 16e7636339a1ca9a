package natsd

import (
	"bytes"
	"net"
	"sync"
)

// drainLimit is about what a socket would buffer.
const drainLimit = 4 << 20

// drained gives a pipe the buffer that a socket has. A goroutine gathers the server's small
// writes, so that Read returns large batches; that doubles the sorter's rate over a pipe.
type drained struct {
	net.Conn

	mu      sync.Mutex
	changed sync.Cond
	buffer  bytes.Buffer
	err     error
	closed  bool
	filler  sync.WaitGroup
}

func drain(pipe net.Conn) net.Conn {
	d := &drained{Conn: pipe}
	d.changed.L = &d.mu
	d.filler.Go(d.fill)
	return d
}

func (d *drained) fill() {
	chunk := make([]byte, 64<<10)
	for {
		n, err := d.Conn.Read(chunk)
		d.mu.Lock()
		d.buffer.Write(chunk[:n])
		d.err = err
		d.changed.Broadcast()
		for d.buffer.Len() >= drainLimit && !d.closed {
			d.changed.Wait()
		}
		d.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (d *drained) Read(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.buffer.Len() == 0 {
		if d.err != nil {
			return 0, d.err
		}
		d.changed.Wait()
	}
	d.changed.Broadcast()
	return d.buffer.Read(p)
}

func (d *drained) Close() error {
	err := d.Conn.Close()
	d.mu.Lock()
	d.closed = true
	d.changed.Broadcast()
	d.mu.Unlock()
	d.filler.Wait()
	return err
}
