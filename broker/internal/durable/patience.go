package durable

import (
	"context"
	"sync"
	"time"
)

const (
	// loadTime and commitTime bound reading the shelves and storing a batch.
	loadTime   = time.Minute
	commitTime = 15 * time.Second
	// In a cluster the first attempt at each gets only this much.
	leastLoadTime   = 2 * time.Second
	leastCommitTime = 1500 * time.Millisecond
)

// patience is how long a keeper in a cluster waits for JetStream. A request that meets an election is never answered, so
// it starts short, and grows with what the work proves to need.
type patience struct {
	mu   sync.Mutex
	term <-chan struct{}
	// load and commit are the time allowed beyond the least.
	load, commit time.Duration
}

// serve starts afresh if term is a new time as lease holder. The last one probably ended in a pause or without a quorum,
// and its waits say nothing of the work.
func (p *patience) serve(term context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.term != term.Done() {
		p.term, p.load, p.commit = term.Done(), 0, 0
	}
}

// tryLoad runs load for a limited time, which doubles whenever it is too short.
func (p *patience) tryLoad(ctx context.Context, load func(context.Context) error) error {
	p.mu.Lock()
	limit := min(loadTime, leastLoadTime+p.load)
	p.mu.Unlock()
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := load(bounded)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		p.load = 0
	} else if bounded.Err() != nil && ctx.Err() == nil {
		p.load = 2*limit - leastLoadTime
	}
	return err
}

// forCommit returns the time for one commit, and what to call once that has ended.
func (p *patience) forCommit() (limit time.Duration, ended func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	began := time.Now()
	return min(commitTime, leastCommitTime+p.commit), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.commit = time.Since(began)
	}
}
