package mesh

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/mesh/packed"
)

const (
	// queueBytes is how much of a class may wait before Send blocks.
	queueBytes = 1 << 20
	// unhandledBytes is how much of a class the peer holds for its handlers.
	// It exceeds the largest message, which must arrive whole to be handled.
	unhandledBytes = MaxMessage + 2<<20
	minFrame       = 256
	maxFrame       = 128 << 10
	// capBurst is how much unused time a capped link may make up for.
	capBurst = 50 * time.Millisecond
)

// parcel is a message on its way into a class's stream.
type parcel struct {
	data []byte
	// rest follows data. It saves copying a large reply, which nobody else changes.
	rest []byte
	gone chan struct{} // if not nil, closed when the last byte has been written
}

// lane is the outgoing stream of one class.
type lane struct {
	queue   []parcel
	queued  int
	written uint64        // bytes of the stream sent so far
	handled uint64        // of those, how many the peer has handled
	room    chan struct{} // if not nil, closed when the queue has shrunk
}

// sender is the outgoing half of a link, guarded by the link's lock.
type sender struct {
	lanes   [classes]lane
	records map[string]*record // to flood; only an instance's newest is worth sending
	number  uint64             // of the last frame
	window  window
	cap     int64
	tellCap bool
	free    time.Time // when the cap next allows data
}

func newSender(limit int64, tellCap bool) sender {
	return sender{records: map[string]*record{}, window: window{size: firstWindow}, cap: limit, tellCap: tellCap}
}

// enqueue adds an encoded envelope to a class, waiting for room.
func (l *Link) enqueue(ctx context.Context, class Class, p parcel) error {
	for {
		if l.Err() != nil {
			return ErrInterrupted
		}
		l.mu.Lock()
		lane := &l.out.lanes[class]
		if lane.queued < queueBytes {
			lane.push(p)
			l.mu.Unlock()
			l.nudge()
			return nil
		}
		if lane.room == nil {
			lane.room = make(chan struct{})
		}
		room := lane.room
		l.mu.Unlock()
		select {
		case <-room:
		case <-l.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// flood queues a link record. It never waits.
func (l *Link) flood(r *record) {
	l.mu.Lock()
	l.out.records[r.Instance] = r
	l.mu.Unlock()
	l.nudge()
}

func (n *lane) push(p parcel) {
	n.queue = append(n.queue, p)
	n.queued += len(p.data) + len(p.rest)
}

// take moves up to most bytes of the stream into frame.
func (n *lane) take(frame []byte, most int) []byte {
	for most > 0 && len(n.queue) > 0 {
		p := &n.queue[0]
		size := min(most, len(p.data))
		frame = append(frame, p.data[:size]...)
		p.data = p.data[size:]
		most, n.queued, n.written = most-size, n.queued-size, n.written+uint64(size)
		if len(p.data) == 0 {
			p.data, p.rest = p.rest, nil
		}
		if len(p.data) == 0 {
			if p.gone != nil {
				close(p.gone)
			}
			*p, n.queue = parcel{}, n.queue[1:]
		}
	}
	if n.room != nil && n.queued < queueBytes {
		close(n.room)
		n.room = nil
	}
	return frame
}

// write is the only goroutine that publishes on the link.
func (l *Link) write() {
	defer l.sayWhy()
	const headroom = 64
	largest := max(minFrame, min(maxFrame, int(l.pipe.nc.MaxPayload())-headroom))
	pause := time.NewTimer(time.Hour)
	defer pause.Stop()
	var frame []byte
	for l.Err() == nil {
		var wait time.Duration
		l.mu.Lock()
		frame, wait = l.nextFrame(frame[:0], largest, time.Now())
		l.mu.Unlock()
		if len(frame) > 0 {
			l.publish(frame)
			continue
		}
		if wait > 0 {
			pause.Reset(wait)
		}
		select {
		case <-l.wake:
		case <-pause.C:
		case <-l.Done():
		}
	}
}

func (l *Link) publish(frame []byte) {
	l.sent.Add(uint64(len(frame)))
	msg := nats.Msg{Subject: l.pipe.out, Data: frame}
	if frame[0] == frameProbe {
		// With a reply subject, NATS says at once if the peer has gone.
		msg.Reply = l.pipe.in
	}
	if err := l.pipe.nc.PublishMsg(&msg); err != nil {
		l.Close(err)
	}
}

// nextFrame builds the most urgent frame. With none to send, it says how long
// the cap holds data back, if it does.
func (l *Link) nextFrame(frame []byte, largest int, now time.Time) ([]byte, time.Duration) {
	out := &l.out
	frame = l.upkeepFrame(frame, now)
	if len(frame) == 0 {
		if out.free.After(now) {
			return frame, out.free.Sub(now)
		}
		frame = out.dataFrame(frame, largest, now)
	}
	if out.cap > 0 && len(frame) > 0 {
		// NATS's own framing counts against the cap too.
		const protocol = 20
		size := len(frame) + len(l.pipe.out) + protocol
		if earliest := now.Add(-capBurst); out.free.Before(earliest) {
			out.free = earliest
		}
		out.free = out.free.Add(time.Duration(size) * time.Second / time.Duration(out.cap))
	}
	return frame, 0
}

// upkeepFrame builds a frame that keeps the link itself going, if one is owed.
func (l *Link) upkeepFrame(frame []byte, now time.Time) []byte {
	out, probes := &l.out, &l.probes
	switch {
	case out.tellCap:
		out.tellCap = false
		return packed.Int(out.begin(frame, frameCap), int(out.cap))
	case probes.echo != 0:
		frame = packed.Uint(out.begin(frame, frameEcho), probes.echo)
		probes.echo = 0
	case l.in.receiptDue:
		frame = l.in.receipt(out.begin(frame, frameReceipt))
	case probes.due:
		frame = out.begin(frame, frameProbe)
		probes.due = false
		if probes.number == 0 {
			probes.number, probes.sent = out.number, now
			probes.asked, probes.waiting = probes.waiting, nil
		}
	}
	return frame
}

func (s *sender) begin(frame []byte, kind uint64) []byte {
	s.number++
	return packed.Uint(packed.Uint(frame, kind), s.number)
}

// dataFrame takes from the first class that has data and that the peer has
// room for. Frames are small beside the window and the cap, so an urgent
// message never waits long behind one, and a cut loses little.
func (s *sender) dataFrame(frame []byte, largest int, now time.Time) []byte {
	if control := &s.lanes[Control]; control.queued < queueBytes {
		for _, r := range s.records {
			control.push(parcel{data: envelope{kind: kindRecord, data: r.encoded}.encode()})
		}
		clear(s.records)
	}
	most := min(largest, s.window.size/8)
	if s.cap > 0 {
		most = min(most, max(minFrame, int(s.cap/20)))
	}
	for class := range s.lanes {
		lane := &s.lanes[class]
		credit := unhandledBytes - int(lane.written-lane.handled)
		if lane.queued == 0 || credit <= 0 || !s.window.open() {
			continue
		}
		frame = lane.take(packed.Int(s.begin(frame, frameData), class), min(most, credit))
		s.window.sent(s.number, len(frame), now)
		break
	}
	return frame
}
