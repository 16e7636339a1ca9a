package mesh

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh/packed"
)

const (
	maxEnvelope = MaxMessage + 128<<10
	// A receipt is due after this many bytes have arrived, or been handled.
	receiptArrived = 4 << 10
	receiptHandled = 256 << 10
)

var errMalformed = errors.New("malformed message from the peer")

// inlet is the incoming stream of one class.
type inlet struct {
	pieces   [][]byte
	arrived  uint64
	handled  uint64
	reported uint64
	ready    chan struct{}
}

// receiver is the incoming half of a link, guarded by the link's lock.
type receiver struct {
	inlets     [classes]inlet
	number     uint64 // of the last frame
	unreported int
	receiptDue bool
}

func newReceiver() (r receiver) {
	for class := range r.inlets {
		r.inlets[class].ready = make(chan struct{}, 1)
	}
	return r
}

func (r *receiver) receipt(frame []byte) []byte {
	r.receiptDue, r.unreported = false, 0
	frame = packed.Uint(frame, r.number)
	for class := range r.inlets {
		in := &r.inlets[class]
		in.reported = in.handled
		frame = packed.Uint(frame, in.handled)
	}
	return frame
}

// receive takes one frame. It never waits for a handler, so probes and
// receipts get through however busy the site is.
func (l *Link) receive(msg *nats.Msg) {
	if l.Err() != nil {
		return
	}
	if unheard(msg) {
		l.Close(errors.New("the peer has gone"))
		return
	}
	l.received.Add(uint64(len(msg.Data)))
	l.mu.Lock()
	before := l.cost.published()
	err := l.readFrame(msg.Data, time.Now())
	moved := l.cost.published() != before
	l.mu.Unlock()
	if err != nil {
		l.Close(err)
	} else if moved {
		l.mesh.costMoved(l)
	}
}

func (l *Link) readFrame(frame []byte, now time.Time) error {
	r := packed.NewReader(frame)
	kind, number := r.Uint(), r.Uint()
	switch {
	case r.Err() != nil || kind > frameBye:
		return fmt.Errorf("%w: not a frame", errMalformed)
	case kind == frameBye:
		return readBye(r.Text())
	case number != l.in.number+1:
		return fmt.Errorf("a gap in the link: batch %d came after %d", number, l.in.number)
	}
	l.in.number, l.probes.silent = number, 0
	var err error
	switch kind {
	case frameData:
		err = l.readData(&r, len(frame))
	case frameReceipt:
		err = l.readReceipt(&r, now)
	case frameProbe:
		l.probes.echo = number
		l.in.receiptDue = l.in.receiptDue || l.in.unreported > 0
	case frameEcho:
		l.readEcho(r.Uint(), now)
	case frameCap:
		l.out.cap = Shape{Cap: l.out.cap}.with(Shape{Cap: max(MinCap, int64(r.Uint()))}).Cap
	}
	if err = errors.Join(err, r.Err()); err != nil {
		return fmt.Errorf("%w: %w", errMalformed, err)
	}
	if kind != frameData || l.in.receiptDue {
		l.nudge()
	}
	return nil
}

func readBye(reason string) error {
	if reason == errRedundant.Error() {
		return errRedundant
	}
	return fmt.Errorf("closed by the peer: %s", printable(reason))
}

func (l *Link) readData(r *packed.Reader, size int) error {
	class, data := r.Uint(), r.Rest()
	if class >= uint64(classes) || len(data) == 0 {
		return fmt.Errorf("%d bytes of class %d", len(data), class)
	}
	in := &l.in.inlets[class]
	in.arrived += uint64(len(data))
	if in.arrived-in.handled > unhandledBytes {
		return errors.New("more data than there is room for")
	}
	in.pieces = append(in.pieces, data)
	loop.Ring(in.ready)
	l.in.unreported += size
	if l.in.unreported >= receiptArrived {
		l.in.receiptDue = true
	}
	return nil
}

func (l *Link) readReceipt(r *packed.Reader, now time.Time) error {
	l.out.window.seen(r.Uint(), now)
	for class := range l.out.lanes {
		lane := &l.out.lanes[class]
		handled := r.Uint()
		if handled < lane.handled || handled > lane.written {
			return errors.New("a receipt for data that was not sent")
		}
		lane.handled = handled
	}
	return nil
}

// readEcho takes an answer to the timed probe, or to a later one that overtook it.
func (l *Link) readEcho(number uint64, now time.Time) {
	p := &l.probes
	if p.number == 0 || number < p.number {
		return
	}
	l.cost.sample(now.Sub(p.sent))
	l.out.window.observe(now.Sub(p.sent))
	for _, alive := range p.asked {
		close(alive)
	}
	p.number, p.asked, p.due = 0, nil, p.due || len(p.waiting) > 0
}

// dispatch hands one class's messages to their handlers, in order. What had
// arrived whole when the link ended is still handled, so that a link that is
// cut often makes all the progress it can.
func (l *Link) dispatch(class Class) {
	defer close(l.drained[class])
	in := &l.in.inlets[class]
	var stream assembler
	for alive := true; alive; {
		select {
		case <-in.ready:
		case <-l.Done():
			alive = false
		}
		l.mu.Lock()
		pieces := in.pieces
		in.pieces = nil
		l.mu.Unlock()
		for _, piece := range pieces {
			err := stream.add(piece, func(message []byte) error { return l.mesh.arrive(l, class, message) })
			if err != nil {
				l.Close(fmt.Errorf("%w: %w", errMalformed, err))
				return
			}
			l.handled(in, len(piece))
		}
	}
}

func (l *Link) handled(in *inlet, bytes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	in.handled += uint64(bytes)
	if in.handled-in.reported >= receiptHandled {
		l.in.receiptDue = true
		l.nudge()
	}
}

// assembler cuts a stream into the messages that it holds, each behind its length.
type assembler struct {
	length  []byte
	message []byte // nil between messages
}

func (a *assembler) add(piece []byte, handle func([]byte) error) error {
	for len(piece) > 0 {
		if a.message == nil {
			a.length, piece = append(a.length, piece[0]), piece[1:]
			size, n := binary.Uvarint(a.length)
			switch {
			case n == 0 && len(a.length) < binary.MaxVarintLen64:
				continue
			case n <= 0 || size == 0 || size > maxEnvelope:
				return fmt.Errorf("an oversized or empty message, of %d bytes; the limit is %d", size, MaxMessage)
			}
			a.length, a.message = a.length[:0], make([]byte, 0, size)
		}
		n := min(len(piece), cap(a.message)-len(a.message))
		a.message, piece = append(a.message, piece[:n]...), piece[n:]
		if message := a.message; len(message) == cap(message) {
			a.message = nil
			if err := handle(message); err != nil {
				return err
			}
		}
	}
	return nil
}
