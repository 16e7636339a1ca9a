package sorter

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
)

const (
	// maxCores is where more workers stop paying, since one goroutine prepares and sends all that they match.
	maxCores = 8
	// A worker takes about shareBytes of messages at a time, each counting for at least jobBytes.
	shareBytes = 16 << 10
	jobBytes   = 256
	// A batch of fewer shares is over before another core has woken.
	leastShares = 4
	// A message that is matched sooner than this costs more to move to another core's cache and back.
	leastMatchTime = time.Microsecond
	// A worker keeps at most so many matches and bytes of keys in a batch. With more, sending is the slower part anyway.
	keptMatches  = 1 << 16
	keptKeyBytes = 1 << 20
)

// A verdict is what matching found out about a message.
type verdict struct {
	// err, if set, rejects the message.
	err     error
	matched []*entry
	// keys are the thinning keys, by place in matched. If nil, the sorter's own matcher still holds the message.
	keys [][]byte
	// opaque says that the payload has no fields, and unpacked is the message's size once it is unpacked.
	opaque   bool
	unpacked int
	placement
}

// A crew matches a batch on several cores. Only matching is shared out: the goroutine that holds the sorter's lock sends
// every message, in order.
type crew struct {
	// workers[0] is that goroutine, and the rest run only during a batch.
	workers []*worker
	// thrifty says that quick matching is not shared out.
	thrifty bool
	shares  []share
	claimed atomic.Int64
	// halted ends the shared work on a batch.
	halted atomic.Bool
	// finished wakes the sender when a share is done.
	finished chan struct{}
	running  sync.WaitGroup
}

// A worker is a matcher, and the room for the verdicts that it has reached in this batch.
type worker struct {
	matcher  *filter.Matcher[*entry]
	values   []filter.Value
	matched  []*entry
	keys     [][]byte
	keyBytes []byte
}

// A share is a run of jobs that one worker matches.
type share struct {
	jobs []job
	// judged is how many of the jobs have their verdicts, once done is set.
	judged int
	done   atomic.Bool
}

// hire gives the crew a worker for each core; 0 means all that Go may use, whenever they pay.
func (c *crew) hire(index *filter.Index[*entry], cores int) {
	if c.thrifty = cores == 0; c.thrifty {
		cores = runtime.GOMAXPROCS(0)
	}
	c.finished = make(chan struct{}, 1)
	for range min(cores, maxCores) {
		w := &worker{matcher: index.NewMatcher()}
		// One whose payer is not known yet must not be taken for the same as all others of that kind.
		w.matcher.Share(func(e *entry) string { return cmp.Or(e.ChargedTo(), e.ID) })
		c.workers = append(c.workers, w)
	}
}

func (c *crew) own() *filter.Matcher[*entry] { return c.workers[0].matcher }

// pages is the most pages worth taking as one batch.
func (c *crew) pages() int { return 4*len(c.workers) - 3 }

// judge finds a prepared job's interests and channel. It reports whether the matcher now holds the message. The verdict
// lasts until the matcher's next use.
func (s *Sorter) judge(w *worker, j *job) bool {
	if j.err != nil {
		return false
	}
	j.keys = nil
	if j.matched, j.err = w.matcher.Match(j.message.Message); j.err != nil {
		return false
	}
	_, j.opaque = w.matcher.Opaque()
	j.unpacked = w.matcher.Size()
	j.placement = s.place(w, j.matched)
	return true
}

// sortTogether sorts prepared jobs with the whole crew, and returns how many it sent. It leaves all of a small batch, and
// the rest of one from where matching proves quick, a filter proves costly or is deferred, or the verdicts outgrow their room.
func (s *Sorter) sortTogether(jobs []job) (sent int) {
	c := &s.crew
	if len(c.workers) == 1 || !c.divide(jobs) {
		return 0
	}
	c.claimed.Store(0)
	c.halted.Store(false)
	helpers := c.workers[1:min(len(c.workers), len(c.shares)/2)]
	if c.thrifty {
		began := time.Now()
		if s.judgeShare(c.workers[0]); time.Since(began) < time.Duration(len(c.shares[0].jobs))*leastMatchTime {
			helpers = nil
			c.halted.Store(true)
		}
	}
	for _, w := range helpers {
		c.running.Go(func() {
			for s.judgeShare(w) {
			}
		})
	}
	defer c.dismiss()
	for i := range c.shares {
		next := &c.shares[i]
		for !next.done.Load() {
			if !s.judgeShare(c.workers[0]) && !next.done.Load() {
				<-c.finished
			}
		}
		for k := range next.judged {
			s.finish(&next.jobs[k])
		}
		if sent += next.judged; next.judged < len(next.jobs) {
			break
		}
	}
	return sent
}

// divide cuts jobs into shares, and reports whether there are enough.
func (c *crew) divide(jobs []job) bool {
	c.shares = c.shares[:0]
	for len(jobs) > 0 {
		n := 0
		for bytes := 0; n < len(jobs) && bytes < shareBytes; n++ {
			bytes += max(jobs[n].size(), jobBytes)
		}
		c.shares, jobs = append(c.shares, share{jobs: jobs[:n]}), jobs[n:]
	}
	return len(c.shares) >= leastShares
}

// judgeShare takes the next share and matches it. It reports false if there is none left.
func (s *Sorter) judgeShare(w *worker) bool {
	c := &s.crew
	i := int(c.claimed.Add(1)) - 1
	if i >= len(c.shares) {
		return false
	}
	claimed, n := &c.shares[i], 0
	for ; n < len(claimed.jobs) && !c.halted.Load(); n++ {
		if j := &claimed.jobs[n]; s.judge(w, j) && (len(w.matcher.Costly())+len(w.matcher.Deferred()) > 0 || !w.keep(j)) {
			c.halted.Store(true)
			break
		}
	}
	claimed.judged = n
	claimed.done.Store(true)
	loop.Ring(c.finished)
	return true
}

// keep makes a verdict last until the end of the batch, or reports that there is no room.
func (w *worker) keep(j *job) bool {
	n := len(j.matched)
	if len(w.matched)+n > keptMatches {
		return false
	}
	if kept := len(w.matched); kept+n > cap(w.matched) {
		// Earlier verdicts stay where they are, uncopied: the sender may be writing to them.
		w.matched = make([]*entry, kept, min(2*(kept+n), keptMatches))
	}
	w.matched = append(w.matched, j.matched...)
	j.matched = w.matched[len(w.matched)-n:]
	if !slices.ContainsFunc(j.matched, func(e *entry) bool { return e.thinner != nil }) {
		return true
	}
	for _, e := range j.matched {
		start := len(w.keyBytes)
		if start > keptKeyBytes {
			return false
		}
		if e.thinner != nil {
			w.keyBytes = e.thinner.appendKey(w.keyBytes, w.matcher)
		}
		w.keys = append(w.keys, w.keyBytes[start:])
	}
	j.keys = w.keys[len(w.keys)-n:]
	return true
}

// dismiss returns once no worker is reading the index.
func (c *crew) dismiss() {
	c.halted.Store(true)
	c.running.Wait()
	for _, w := range c.workers {
		clear(w.matched)
		clear(w.keys)
		w.matched, w.keys, w.keyBytes = w.matched[:0], w.keys[:0], w.keyBytes[:0]
	}
}
