package badlink

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/Shopify/toxiproxy/v2/toxics"
)

func init() {
	toxics.Register("gate", new(gate))
	toxics.Register("outlet", new(outlet))
	toxics.Register("delay", new(delay))
}

// delay holds each chunk back. Unlike toxiproxy's own, its time can change while connections are stuck in it.
type delay struct {
	oneWay *atomic.Int64
	over   <-chan struct{}
}

// GetBufferSize implements toxics.BufferedToxic, so that chunks wait side by side.
func (*delay) GetBufferSize() int { return 1024 }

// Pipe implements toxics.Toxic.
func (d *delay) Pipe(stub *toxics.ToxicStub) {
	defer stub.Close()
	for chunk := range stub.Input {
		select {
		case <-time.After(time.Until(chunk.Timestamp.Add(time.Duration(d.oneWay.Load())))):
		case <-d.over:
		}
		select {
		case stub.Output <- chunk:
		case <-d.over:
		}
	}
}

// outlet follows each of toxiproxy's own toxics, which block for ever once the
// socket beyond them has gone. It frees them when the test is over.
type outlet struct{ over <-chan struct{} }

// Pipe implements toxics.Toxic.
func (o *outlet) Pipe(stub *toxics.ToxicStub) {
	defer stub.Close()
	for chunk := range stub.Input {
		select {
		case stub.Output <- chunk:
		case <-o.over:
		}
	}
}

type fate int

const (
	cut fate = iota
	stalled
	halfOpen
)

// era is the connections made between two faults, and what became of them.
type era struct {
	over chan struct{}
	fate fate
}

func newEra() *era { return &era{over: make(chan struct{})} }

type state struct {
	bytes, limit atomic.Int64

	mu   sync.Mutex
	era  *era
	down bool
}

func (s *state) end(f fate, down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.era.fate, s.down = f, down
	close(s.era.over)
	s.era = newEra()
}

// gate is a toxic that counts bytes and breaks connections on demand. Cutting
// here keeps the proxy's port, which stopping the proxy would give up.
type gate struct {
	state     *state
	toDialler bool
}

// Pipe implements toxics.Toxic. It reads its input to the end even after a
// cut, so that none of the proxy's goroutines is left blocked.
func (g *gate) Pipe(stub *toxics.ToxicStub) {
	g.state.mu.Lock()
	era, down := g.state.era, g.state.down
	g.state.mu.Unlock()
	closes := down || g.pass(stub, era) || era.fate == cut || era.fate == halfOpen && g.toDialler
	if closes {
		stub.Close()
	}
	for range stub.Input { //nolint:revive // swallowed
	}
	if !closes {
		g.awaitCut()
		stub.Close()
	}
}

// pass forwards data until the era is over (false) or the connection is (true).
func (g *gate) pass(stub *toxics.ToxicStub, era *era) bool {
	var passed int64
	for {
		select {
		case <-era.over:
			return false
		case chunk := <-stub.Input:
			select {
			case <-era.over:
				return false
			default:
			}
			if chunk == nil {
				return true
			}
			limit := g.state.limit.Load()
			if limit > 0 {
				chunk.Data = chunk.Data[:max(0, min(int64(len(chunk.Data)), limit-passed))]
			}
			passed += int64(len(chunk.Data))
			g.state.bytes.Add(int64(len(chunk.Data)))
			select {
			case stub.Output <- chunk:
			case <-era.over:
				return false
			}
			if limit > 0 && passed >= limit {
				return true
			}
		}
	}
}

func (g *gate) awaitCut() {
	for {
		g.state.mu.Lock()
		era, down := g.state.era, g.state.down
		g.state.mu.Unlock()
		if down {
			return
		}
		if <-era.over; era.fate == cut {
			return
		}
	}
}
