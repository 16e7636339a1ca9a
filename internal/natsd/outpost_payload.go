package natsd

import (
	"bufio"
	"context"
	"encoding/json"
	"math"
	"math/bits"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// mostOversize bounds the subjects that are remembered between calls of TakeOversize.
const mostOversize = 1000

// A payloadLimit is the max_payload of the attached NATS, which hangs up on a leaf node that sends it more.
type payloadLimit struct {
	most atomic.Int64
	// largest is that of the messages sent, and ceiling is set once the attached NATS has hung up over one.
	largest, ceiling atomic.Int64

	mu       sync.Mutex
	oversize map[Oversize]uint64
}

// Oversize is a subject on which messages were too large to cross to the attached NATS or, if Inward, from it. With no
// subject it stands for any.
type Oversize struct {
	Subject string
	Inward  bool
}

// learn reads the limit in the greeting of each server's leaf node port. The outpost's own connection is greeted likewise,
// but the server does not keep that.
func (p *payloadLimit) learn(ctx context.Context, hubs []*server.LeafInfo) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	least := int64(math.MaxInt32)
	if ceiling := p.ceiling.Load(); ceiling > 0 {
		least = ceiling
	}
	for _, hub := range hubs {
		socket, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(hub.IP, strconv.Itoa(hub.Port)))
		if err != nil {
			return
		}
		release := context.AfterFunc(ctx, func() { socket.Close() })
		line, _ := bufio.NewReaderSize(socket, 64<<10).ReadSlice('\n') // what is cut short does not decode
		release()
		socket.Close()
		var info struct {
			MaxPayload int64 `json:"max_payload"`
		}
		if json.Unmarshal([]byte(strings.TrimPrefix(string(line), "INFO ")), &info) != nil || info.MaxPayload <= 0 {
			return
		}
		least = min(least, info.MaxPayload)
	}
	p.most.Store(least)
}

// hear takes a line of the outpost's log. An account or a login may have a lower limit than its server, which shows only
// when it is broken. Limits are mostly powers of two, so the next of those is tried.
func (p *payloadLimit) hear(text string) {
	if largest := p.largest.Load(); largest > 1 && strings.Contains(text, "Maximum Payload Violation") {
		lower := min(int64(1)<<(bits.Len64(uint64(largest-1))-1), p.most.Load())
		p.ceiling.Store(lower)
		p.most.Store(lower)
		p.largest.Store(0)
	}
}

func (p *payloadLimit) drop(subject string, inward bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.oversize == nil {
		p.oversize = map[Oversize]uint64{}
	}
	if _, known := p.oversize[Oversize{subject, inward}]; !known && len(p.oversize) >= mostOversize {
		subject = ""
	}
	p.oversize[Oversize{subject, inward}]++
}

// MaxPayload is the largest message that the attached NATS takes, headers included.
func (o *Outpost) MaxPayload() int { return int(o.payload.most.Load()) }

// Fits reports whether a message of so many bytes may be sent to the attached NATS, which the caller then does.
func (o *Outpost) Fits(bytes int) bool {
	fits := bytes <= o.MaxPayload()
	if fits && int64(bytes) > o.payload.largest.Load() {
		o.payload.largest.Store(int64(bytes))
	}
	return fits
}

// TakeOversize returns how many messages have been too large to cross since the last call.
func (o *Outpost) TakeOversize() map[Oversize]uint64 {
	o.payload.mu.Lock()
	defer o.payload.mu.Unlock()
	taken := o.payload.oversize
	o.payload.oversize = nil
	return taken
}
