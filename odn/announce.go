package odn

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

const (
	// announceSubject is the $subject of an announcement.
	announceSubject = "coppice.objects"
	// Beyond these bounds a site asks for all news, and sorts it itself.
	maxListens     = 32
	maxListenBytes = 8 << 10
	// maxUntold bounds the news that waits for listening sites, and newsTimeout the wait for one of them.
	maxUntold   = 1 << 14
	newsTimeout = 30 * time.Second
)

// announce tells the site's subscribers of a version, once: when it can be read, or for a follow of
// descriptions when it is heard of, or when it deletes what they were told of. a.mu is held.
func (a *agent) announce(e *entry, state string) {
	if e.announced == e.Latest || state == wire.ObjectPending {
		return
	}
	if state == wire.ObjectRemote || state == wire.ObjectDeleted && e.announced == nil {
		e.announced = nil
		return
	}
	e.announced = e.Latest
	a.sort(a.info(e), nil)
	if e.id.Site != a.site || len(a.plan.adverts) < 2 {
		return
	}
	if len(a.untold) == maxUntold {
		a.metrics.untold.Inc()
		return
	}
	a.untold = append(a.untold, e)
	loop.Ring(a.tell)
}

func (a *agent) sort(info client.ObjectInfo, only func(*interest.Interest) bool) {
	a.node.Sorters[wire.Objects].Sort(interest.Message{Message: announcement(info), Only: only})
}

// announcement is an object as filters see it. Its labels are the home's alone, and those of other sites
// are only in labelled_by: filters decide who may see an object, so anyone could otherwise give it the
// label that lets them.
func announcement(info client.ObjectInfo) filter.Message {
	for _, added := range info.LabelledBy {
		info.Labels = without(info.Labels, added)
	}
	payload, _ := json.Marshal(info) // its time came from JSON, and the rest always encodes
	return filter.Message{Subject: announceSubject, Payload: payload}
}

func matches(f *filter.Filter, info client.ObjectInfo) bool {
	match, err := f.Match(announcement(info))
	return match && err == nil
}

// tellListeners sends the site's own new versions to the sites that have an interest in them but do not
// follow them. Like any live message, such news is lost to a site that is out of reach.
func (a *agent) tellListeners() {
	for {
		select {
		case <-a.tell:
		case <-a.ctx.Done():
			return
		}
		var sending sync.WaitGroup
		for site, news := range a.takeUntold() {
			sending.Go(func() {
				ctx, cancel := context.WithTimeout(a.ctx, newsTimeout)
				defer cancel()
				for page := range slices.Chunk(news, 16) {
					if _, err := newsCall.Ask(ctx, a.mesh, site, page); err != nil {
						a.metrics.untold.Add(float64(len(page)))
						a.log.Warn("a site was not told of new objects", "site", site, "reason", err)
					}
				}
			})
		}
		sending.Wait()
	}
}

func (a *agent) takeUntold() map[string][][]byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	news, told := map[string][][]byte{}, map[*entry]bool{}
	for _, e := range a.untold {
		if told[e] {
			continue
		}
		told[e] = true
		info := a.describe(e.Latest, remoteState(e.Latest))
		for site, ad := range a.plan.adverts {
			wanted := slices.ContainsFunc(ad.listens, func(f *filter.Filter) bool { return matches(f, info) })
			follows := slices.ContainsFunc(ad.follows(), func(s manifest.Selector) bool { return s.Picks(e.Latest.Alive(), a.added(e.id, false)) })
			if site != a.site && wanted && !follows && a.shows(e, site) {
				news[site] = append(news[site], e.Latest.Bytes())
			}
		}
	}
	a.untold = nil
	return news
}

func remoteState(m *manifest.Signed) string {
	if m.Deleted {
		return wire.ObjectDeleted
	}
	return wire.ObjectRemote
}

func (a *agent) takeNews(_ context.Context, from string, news [][]byte) (wire.Empty, error) {
	for _, raw := range news {
		m, err := manifest.Verify(raw)
		if err != nil {
			return wire.Empty{}, err
		}
		a.mu.Lock()
		if err = a.authenticate(m); err == nil && m.Site == from {
			a.sort(a.describe(m, remoteState(m)), func(in *interest.Interest) bool { return !in.Local })
		}
		a.mu.Unlock()
		if err != nil {
			return wire.Empty{}, err
		}
	}
	return wire.Empty{}, nil
}

// listeners tracks the interests in the objects space that reach other sites.
type listeners struct {
	mu      sync.Mutex
	sources map[string]int
}

func (a *agent) watchListeners() (*listeners, func()) {
	l := &listeners{sources: map[string]int{}}
	source := func(in *interest.Interest) string {
		if in == nil || in.Space != wire.Objects || in.Local {
			return ""
		}
		return in.Source
	}
	return l, a.node.Interests.Watch(func(before, after *interest.Interest) {
		ended, begun := source(before), source(after)
		if ended == begun {
			return
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.sources[begun]++
		l.sources[ended]--
		if l.sources[ended] == 0 {
			delete(l.sources, ended)
		}
		delete(l.sources, "")
		loop.Ring(a.replan)
	})
}

func (l *listeners) filters() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	size := 0
	for source := range l.sources {
		size += len(source)
		if size > maxListenBytes || len(l.sources) > maxListens {
			return []string{"true"}
		}
	}
	return slices.Sorted(maps.Keys(l.sources))
}
