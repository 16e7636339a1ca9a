package federation

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/federation/internal/retained"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
)

// pages matches one origin's retained messages against one link's retained grants.
type pages struct {
	// The engine's lock guards these. readers are by Pull.Key.
	filters map[string]*pageFilter
	readers map[string]*pageReader

	// ctx ends with the last grant.
	ctx  context.Context
	stop context.CancelFunc

	// A match may take long, and only this link's pages may wait for it. So changes to the matcher wait in a list.
	changing sync.Mutex
	changes  []func()

	mu      sync.Mutex
	matcher *sorter.Matcher[*pageFilter]
}

// A pageReader reads this site's own stream for another site, one pull at a time.
type pageReader struct {
	// abort ends the latest read, and stop all of them.
	abort, stop context.CancelFunc
	ctx         context.Context
	mu          sync.Mutex
	reader      retained.Reader
	// idle stops that of a replay, which does not say when it is over.
	idle *time.Timer
}

func (l *link) addRetained(ctx context.Context, w core.Serve, limits filter.Limits) {
	p := l.pages[w.Origin]
	if p == nil {
		// The reader's site matches each message again, and suspends the interest that is too costly.
		p = &pages{
			filters: map[string]*pageFilter{}, readers: map[string]*pageReader{},
			matcher: sorter.NewMatcher(limits, func(f *pageFilter) sorter.Remedy {
				f.untried = true
				return sorter.Admit
			}),
		}
		p.ctx, p.stop = context.WithCancel(ctx)
		p.matcher.Yield(func() bool { return p.ctx.Err() == nil })
		l.pages[w.Origin] = p
	}
	f := &pageFilter{within: w.Within}
	p.filters[w.Grant] = f
	p.change(func() { f.pattern = p.matcher.Add(w.Item.Filter, f) })
}

func (l *link) removeRetained(w core.Serve) {
	p := l.pages[w.Origin]
	if len(p.filters) == 1 { // the filter stays, so that a read under way passes over nothing
		delete(l.pages, w.Origin)
		p.stop()
		return
	}
	f := p.filters[w.Grant]
	delete(p.filters, w.Grant)
	p.change(func() { p.matcher.Remove(f.pattern) })
}

// change runs edit before the next match, and at once if none is under way.
func (p *pages) change(edit func()) {
	p.changing.Lock()
	p.changes = append(p.changes, edit)
	p.changing.Unlock()
	if p.mu.TryLock() {
		defer p.mu.Unlock()
		p.applyChanges()
	}
}

func (p *pages) applyChanges() {
	p.changing.Lock()
	changes := p.changes
	p.changes = nil
	p.changing.Unlock()
	for _, edit := range changes {
		edit()
	}
}

func (p *pages) wants(m filter.Message) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.applyChanges()
	matched, _ := p.matcher.Match(m) // what is unreadable matches nothing
	wanted := false
	for _, f := range matched {
		wanted = f.admits(m) || wanted
	}
	return wanted
}

// A pageFilter is one retained grant's. untried says that it was too costly for the message in hand.
type pageFilter struct {
	pattern *sorter.Pattern[*pageFilter]
	within  *filter.Filter
	untried bool
}

// admits reports whether a message that the matcher has given may go. A costly filter is no way past a bound or a price.
func (f *pageFilter) admits(m filter.Message) bool {
	untried := f.untried
	f.untried = false
	if !untried || f.within == nil {
		return true
	}
	matches, err := f.within.Match(m)
	return matches && err == nil
}

func (p *pages) sift(messages []filter.Message) []filter.Message {
	return slices.DeleteFunc(messages, func(m filter.Message) bool { return !p.wants(m) })
}

// read answers a pull from this site's own stream, in place of any that is still waiting.
func (e *engine) read(l *link, pull core.Pull) {
	p := l.pages[pull.Origin]
	r := e.readerFor(p, pull)
	r.abort()
	ctx, abort := context.WithCancel(r.ctx)
	r.abort = abort
	e.workers.Go(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		var page core.Page
		var err error
		if pull.Replay == 0 {
			page, err = r.reader.Read(ctx, pull.After, p.wants)
		} else {
			page, err = e.readHistory(ctx, p, &r.reader, pull)
		}
		if err != nil {
			page = core.Page{Error: err.Error()}
		}
		page.Origin, page.Reader, page.ID, page.Replay = pull.Origin, pull.Reader, pull.ID, pull.Replay
		if ctx.Err() == nil && p.ctx.Err() == nil { // or a match was cut short
			l.queue(core.Note{Page: &page})
		}
	})
}

func (e *engine) readerFor(p *pages, pull core.Pull) *pageReader {
	const idleReplay = 30 * time.Second
	key := pull.Key()
	r := p.readers[key]
	if r == nil || r.ctx.Err() != nil {
		r = &pageReader{abort: func() {}, reader: retained.Reader{Store: e.node.Store, Stream: e.retained}}
		r.ctx, r.stop = context.WithCancel(p.ctx)
		p.readers[key] = r
		e.workers.Go(func() {
			<-r.ctx.Done()
			e.step(func() {
				if p.readers[key] == r {
					delete(p.readers, key)
				}
			})
			r.mu.Lock()
			defer r.mu.Unlock()
			r.reader.Close()
		})
	}
	if r.idle != nil {
		r.idle.Reset(idleReplay)
	} else if pull.Replay != 0 {
		r.idle = time.AfterFunc(idleReplay, r.stop)
	}
	return r
}

// readHistory reads what both the link's grants and the replay's own filter match.
func (e *engine) readHistory(ctx context.Context, p *pages, reader *retained.Reader, pull core.Pull) (core.Page, error) {
	own, err := e.limits.Again().Parse(pull.Filter)
	if err != nil {
		return core.Page{}, err
	}
	matcher := sorter.NewMatcher(e.limits, func(struct{}) sorter.Remedy { return sorter.Admit })
	matcher.Add(own, struct{}{})
	matcher.Yield(func() bool { return ctx.Err() == nil })
	page, err := reader.History(ctx, pull.Since, pull.After, func(m filter.Message) bool {
		matched, _ := matcher.Match(m) // what is unreadable matches nothing
		return len(matched) > 0 && p.wants(m)
	})
	if page.End {
		reader.Close()
	}
	return page, err
}
