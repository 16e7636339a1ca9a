package ask

import (
	"container/list"
	"crypto/rand"
	"strings"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// answerTime is how long a stand-in can be used, as NATS has it for the reply to a service.
	answerTime = 2 * time.Minute
	// Beyond mostOwn, a caller's request takes the place of its oldest. So it does beyond half of mostPending in all.
	mostOwn     = 32768
	mostPending = 8 * mostOwn
	// mostKept bounds the bytes of the requests that are kept in case another site must be tried.
	mostKept = 32 << 20
)

// pending has the one-use reply subjects that stand in for callers' own. Nobody who was not sent one can guess it.
type pending struct {
	prefix string

	mu      sync.Mutex
	waiters map[string]*list.Element
	// callers has each caller's waiters, oldest first.
	callers map[string]*list.List
	kept    int
	swept   time.Time
}

// A waiter is a request that awaits its answer. It has a message only if there are other sites to try.
type waiter struct {
	request
	others  []string
	subject string
	since   time.Time
}

// caller is a site, a login or a connection.
func (w waiter) caller() string {
	if w.back != nil {
		return w.back.Path[0]
	}
	if own, is := strings.CutPrefix(w.reply, wire.RepliesPrefix); is {
		user, _, _ := strings.Cut(own, ".")
		return wire.RepliesPrefix + user
	}
	return wire.InboxOf(w.reply)
}

func newPending() *pending {
	return &pending{prefix: wire.ReplyPrefix + rand.Text()[:8] + ".", waiters: map[string]*list.Element{}, callers: map[string]*list.List{}}
}

// put returns the subject that stands in for a request's.
func (p *pending) put(w waiter) (string, error) {
	w.subject, w.since = p.prefix+rand.Text(), time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expire(w.since)
	if own := p.callers[w.caller()]; own != nil && (own.Len() >= mostOwn || len(p.waiters) >= mostPending/2) {
		p.remove(own.Front())
	}
	if len(p.waiters) >= mostPending {
		return "", wire.Errorf(wire.CodeLimit, "%d requests are awaiting their answers; try again", mostPending)
	}
	if p.kept+w.size() > mostKept {
		w.Header, w.Payload, w.others = nil, nil, nil
	}
	if p.callers[w.caller()] == nil {
		p.callers[w.caller()] = list.New()
	}
	p.waiters[w.subject], p.kept = p.callers[w.caller()].PushBack(w), p.kept+w.size()
	return w.subject, nil
}

// take uses a stand-in up.
func (p *pending) take(subject string) (waiter, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.waiters[subject]
	if e == nil {
		return waiter{}, false
	}
	w := p.remove(e)
	return w, time.Since(w.since) < answerTime
}

func (p *pending) remove(e *list.Element) waiter {
	w := e.Value.(waiter)
	own := p.callers[w.caller()]
	if own.Remove(e); own.Len() == 0 {
		delete(p.callers, w.caller())
	}
	delete(p.waiters, w.subject)
	p.kept -= w.size()
	return w
}

func (p *pending) expire(now time.Time) {
	if now.Sub(p.swept) < answerTime/8 {
		return
	}
	p.swept = now
	for _, own := range p.callers {
		for e := own.Front(); e != nil && now.Sub(e.Value.(waiter).since) >= answerTime; e = own.Front() {
			p.remove(e)
		}
	}
}
