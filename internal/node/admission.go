package node

import (
	"bytes"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// What the requests of one caller may take. All callers together may take sharedBy times as much.
const (
	mostRequests = 32768
	// mostBodyBytes is for the bodies of the requests that wait or run, and mostWeight for the memory in which they are worked on.
	mostBodyBytes = 64 << 20
	mostWeight    = 32 << 20
	sharedBy      = 4
)

const (
	// A request up to slightWeight never waits, so nothing large holds up a declaration or a renewal.
	slightWeight = 512 << 10
	// mostWait is longer than callers wait for an answer.
	mostWait = 30 * time.Second
	// A decoded value or object takes many times the few bytes that can spell it.
	mostValues, valueBytes   = 1 << 20, 128
	mostObjects, objectBytes = 1 << 17, 1024
	// filterWeight is what a byte of a filter takes once it is parsed.
	filterWeight = 64
)

// admission bounds the requests that a service holds and works on, and shares that room among its callers.
type admission struct {
	mu      sync.Mutex
	all     *load
	callers map[string]*load
}

// A load is the requests of one caller, or of all.
type load struct {
	requests, bytes int
	working         *semaphore.Weighted
}

// A ticket is a request that has been admitted.
type ticket struct {
	admission *admission
	caller    string
	loads     [2]*load
	bytes     int
}

// admit takes a request in, or refuses it at once. The ticket needs a call of leave.
func (a *admission) admit(caller string, size int) (ticket, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.all == nil {
		a.all, a.callers = &load{working: semaphore.NewWeighted(sharedBy * mostWeight)}, map[string]*load{}
	}
	own := a.callers[caller]
	switch {
	case own != nil && (own.requests >= mostRequests || own.bytes >= mostBodyBytes):
		return ticket{}, wire.Errorf(wire.CodeLimit, "%d of your requests, of %d bytes, are waiting already; wait for their answers before you send more", own.requests, own.bytes)
	case a.all.requests >= sharedBy*mostRequests/2 && own != nil, a.all.requests >= sharedBy*mostRequests,
		a.all.bytes >= sharedBy*mostBodyBytes/2 && own != nil, a.all.bytes >= sharedBy*mostBodyBytes:
		// The last half of the room is for callers that have nothing waiting.
		return ticket{}, wire.Errorf(wire.CodeLimit, "the broker has no room for more requests; try again")
	case own == nil:
		own = &load{working: semaphore.NewWeighted(mostWeight)}
		a.callers[caller] = own
	}
	t := ticket{a, caller, [2]*load{own, a.all}, size}
	for _, l := range t.loads {
		l.requests, l.bytes = l.requests+1, l.bytes+size
	}
	return t, nil
}

func (t ticket) leave() {
	t.admission.mu.Lock()
	defer t.admission.mu.Unlock()
	for _, l := range t.loads {
		l.requests, l.bytes = l.requests-1, l.bytes-t.bytes
	}
	if t.loads[0].requests == 0 {
		delete(t.admission.callers, t.caller)
	}
}

// await waits until there is room for work of some weight. It waits behind its own caller's requests first, so that those
// of other callers are never behind more than a few of them.
func (t ticket) await(ctx context.Context, weight int64) (done func(), err error) {
	if weight <= slightWeight {
		return func() {}, nil
	}
	weight = min(weight, mostWeight)
	ctx, cancel := context.WithTimeout(ctx, mostWait)
	defer cancel()
	own, all := t.loads[0].working, t.loads[1].working
	if own.Acquire(ctx, weight) == nil {
		if all.Acquire(ctx, weight) == nil {
			return func() { all.Release(weight); own.Release(weight) }, nil
		}
		own.Release(weight)
	}
	return nil, wire.Errorf(wire.CodeUnavailable, "the broker is busy with other large requests; try again")
}

// weigh returns about how much memory it takes to decode a JSON body and parse the filters in it, or refuses one that would take too much.
func weigh(body []byte) (int64, error) {
	values, objects := bytes.Count(body, []byte(",")), bytes.Count(body, []byte("{"))
	weight := 4*int64(len(body)) + valueBytes*int64(values) + objectBytes*int64(objects) + filterWeight*int64(min(len(body), filter.DefaultFilterBytes))
	if values <= mostValues && objects <= mostObjects {
		return weight, nil
	}
	values, objects = 0, 0
	for i, quoted := 0, false; i < len(body); i++ {
		switch c := body[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			values++
		case c == '{' && !quoted:
			objects++
		}
	}
	if values > mostValues || objects > mostObjects {
		return 0, wire.Errorf(wire.CodeBadRequest, "the request has more than %d values or %d objects; split it into several", mostValues, mostObjects)
	}
	return weight, nil
}
