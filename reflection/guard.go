package reflection

import (
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/filter"
)

// lookEvery is how often a guard looks for a call that is stuck.
const lookEvery = 50 * time.Millisecond

// A guard calls a policy's interceptor, one message at a time, in such a way that a call which hangs can be left behind.
//
// The calls run in a coroutine, which is several times cheaper to enter than another goroutine is to wake. A watcher
// yields in the place of a call that is stuck. Both end soon after the messages do, so a guard needs no closing.
type guard struct {
	// timeout is a time.Duration.
	timeout atomic.Int64

	mu     sync.Mutex
	runner *runner
	hung   bool
}

type runner struct {
	next func() (returned, ok bool)
	stop func()
	// steps is odd during a call. Whoever makes it even again, the coroutine or the watcher, is the one to yield.
	steps   atomic.Uint64
	message filter.Message
	err     error
}

// pass puts a message through intercept, which must be the same each time. If that hangs, or ever has, the message is
// left as it was.
func (g *guard) pass(m *filter.Message, intercept func(*filter.Message) error) (hung bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.hung {
		return true, nil
	}
	if g.runner == nil {
		g.runner = g.start(intercept)
	}
	r := g.runner
	// A call that is left behind may go on reading, when the caller has put other bytes in its buffer.
	r.message = m.Clone()
	if returned, _ := r.next(); !returned {
		g.hung = true
		go r.stop() // it waits for the call, if that ever returns
		return true, nil
	}
	*m = r.message
	return false, r.err
}

func (g *guard) start(intercept func(*filter.Message) error) *runner {
	r := &runner{}
	r.next, r.stop = iter.Pull(func(yield func(returned bool) bool) {
		watched := make(chan struct{})
		go func() {
			defer close(watched)
			if g.watch(r) {
				yield(false)
			}
		}()
		for {
			step := r.steps.Add(1)
			r.err = intercept(&r.message)
			if !r.steps.CompareAndSwap(step, step+1) {
				<-watched // a sequence must outlast its yields
				return
			}
			if !yield(true) {
				return
			}
		}
	})
	return r
}

// watch returns when it has claimed a call that is stuck, or has stopped a runner that is idle. It counts its looks
// and reads no clock, so a pause of the whole process is not held against the policy.
func (g *guard) watch(r *runner) (stuck bool) {
	var last uint64
	for still := time.Duration(0); ; {
		time.Sleep(lookEvery)
		still += lookEvery
		switch step := r.steps.Load(); {
		case step != last:
			last, still = step, 0
		case step%2 == 1:
			if still >= time.Duration(g.timeout.Load()) && r.steps.CompareAndSwap(step, step+1) {
				return true
			}
		case g.mu.TryLock():
			defer g.mu.Unlock()
			r.stop()
			g.runner = nil
			return false
		}
	}
}
