package federation

import (
	"context"
	"slices"
	"sync"

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/federation/internal/retained"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
)

// pages matches one origin's retained messages against one link's retained grants.
type pages struct {
	// The engine's lock guards these. readers are by the site that they read for.
	patterns map[string]*sorter.Pattern[struct{}]
	readers  map[string]*pageReader

	mu      sync.Mutex
	matcher *sorter.Matcher[struct{}]
}

// A pageReader reads this site's own stream for another site, one pull at a time.
type pageReader struct {
	// abort ends the latest read, and stop all of them.
	abort, stop context.CancelFunc
	ctx         context.Context
	mu          sync.Mutex
	reader      retained.Reader
}

func (l *link) addRetained(w core.Serve, limits filter.Limits) {
	p := l.pages[w.Origin]
	if p == nil {
		// The reader's site matches each message again, and suspends the interest that is too costly.
		p = &pages{
			patterns: map[string]*sorter.Pattern[struct{}]{}, readers: map[string]*pageReader{},
			matcher: sorter.NewMatcher(limits, func(struct{}) sorter.Remedy { return sorter.Admit }),
		}
		l.pages[w.Origin] = p
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.patterns[w.Grant] = p.matcher.Add(w.Item.Filter, struct{}{})
}

func (l *link) removeRetained(w core.Serve) {
	p := l.pages[w.Origin]
	if len(p.patterns) == 1 { // the filter stays, so that a read under way passes over nothing
		delete(l.pages, w.Origin)
		for _, r := range p.readers {
			r.stop()
		}
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.matcher.Remove(p.patterns[w.Grant])
	delete(p.patterns, w.Grant)
}

func (p *pages) wants(m filter.Message) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	matched, _ := p.matcher.Match(m) // what is unreadable matches nothing
	return len(matched) > 0
}

func (p *pages) sift(messages []filter.Message) []filter.Message {
	return slices.DeleteFunc(messages, func(m filter.Message) bool { return !p.wants(m) })
}

// read answers a pull from this site's own stream, in place of any that is still waiting.
func (e *engine) read(l *link, pull core.Pull) {
	p := l.pages[pull.Origin]
	r := p.readers[pull.Reader]
	if r == nil {
		r = &pageReader{abort: func() {}, reader: retained.Reader{Store: e.node.Store, Stream: e.retained}}
		r.ctx, r.stop = context.WithCancel(e.ctx)
		p.readers[pull.Reader] = r
		e.workers.Go(func() {
			<-r.ctx.Done()
			r.mu.Lock()
			defer r.mu.Unlock()
			r.reader.Close()
		})
	}
	r.abort()
	ctx, abort := context.WithCancel(r.ctx)
	r.abort = abort
	e.workers.Go(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		page, err := r.reader.Read(ctx, pull.After, p.wants)
		if err != nil {
			page = core.Page{Error: err.Error()}
		}
		page.Origin, page.Reader, page.ID = pull.Origin, pull.Reader, pull.ID
		if ctx.Err() == nil {
			l.queue(core.Note{Page: &page})
		}
	})
}
