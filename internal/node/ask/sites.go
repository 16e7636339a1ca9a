package ask

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// advertKey names the attribute in which a site lists its responders' filters. If they take over advertBytes it lists
	// none, and turns back the requests that match none.
	advertKey   = "responders"
	advertBytes = 16 << 10
	advertEvery = 100 * time.Millisecond
)

// sites finds responders at the other sites. Only the lease holder has any in view.
type sites struct {
	router *router
	mesh   *mesh.Mesh
	// adverts is what the other sites have said, or nil if none has a responder.
	adverts atomic.Pointer[adverts]
	outbox
}

// adverts is matched by the router's later goroutine alone.
type adverts struct {
	texts   map[string][]byte
	matcher *sorter.Matcher[string]
	// vague are the sites that are to be tried last with any request, since their filters are not known or cost too much.
	vague []string
}

func newSites(r *router) *sites {
	return &sites{router: r, mesh: r.node.Mesh, outbox: outbox{loads: map[string]int{}, bounds: map[string]*filter.Filter{}}}
}

func (s *sites) start() {
	n := s.router.node
	ctx, stop := context.WithCancel(context.Background())
	s.ctx = ctx
	n.OnStop(func() {
		s.mu.Lock()
		stop()
		s.mu.Unlock()
		s.sending.Wait()
	})
	s.mesh.Handle(service, s.receive)
	n.Go(s.advertise)
	n.Go(s.listen)
}

func (s *sites) advertise(ctx context.Context) {
	for responders := s.router.responders; ctx.Err() == nil; {
		if !loop.Sleep(ctx, time.Hour, responders.changed) {
			continue
		}
		began := time.Now()
		var text []byte
		if sources := responders.sources(); len(sources) > 0 {
			text, _ = wire.Encode(sources) // strings always encode
		}
		if len(text) > advertBytes || s.mesh.SetAttribute(advertKey, text) != nil {
			if err := s.mesh.SetAttribute(advertKey, []byte("[]")); err != nil {
				s.router.node.Log.Warn("other sites cannot be told of this one's responders", "error", err)
			}
		}
		loop.Rest(ctx, max(advertEvery, 20*time.Since(began)))
	}
}

func (s *sites) listen(ctx context.Context) {
	for {
		view, texts := s.mesh.Topology(), map[string][]byte{}
		for _, site := range view.Sites() {
			if text := view.Attribute(site, advertKey); text != nil && site != s.mesh.Site() {
				texts[site] = text
			}
		}
		if known := s.adverts.Load(); len(texts) == 0 {
			s.adverts.Store(nil)
		} else if known == nil || !maps.EqualFunc(known.texts, texts, bytes.Equal) {
			s.adverts.Store(readAdverts(texts, s.router.node.Limits))
		}
		select {
		case <-view.Changed():
		case <-ctx.Done():
			return
		}
	}
}

func readAdverts(texts map[string][]byte, limits filter.Limits) *adverts {
	a := &adverts{texts: texts, matcher: sorter.NewMatcher(limits, func(string) sorter.Remedy { return sorter.Admit })}
	blur := func(site string) {
		if !slices.Contains(a.vague, site) {
			a.vague = append(a.vague, site)
		}
	}
	a.matcher.Share(func(site string) string { return site }, blur)
	for site, text := range texts {
		var sources []string
		if json.Unmarshal(text, &sources) != nil || len(sources) == 0 {
			blur(site)
		}
		for _, source := range sources {
			if f, err := limits.Again().Parse(source); err == nil {
				a.matcher.Add(f, site)
			} else {
				blur(site)
			}
		}
	}
	return a
}

func (s *sites) any() bool { return s.adverts.Load() != nil }

// match returns the sites that may have a responder for a message, in the order in which to try them: the nearest first.
func (s *sites) match(m filter.Message) []string {
	a, view := s.adverts.Load(), s.mesh.Topology()
	if a == nil {
		return nil
	}
	matched, _ := a.matcher.MatchAt(m, m.Time) // the door has read it
	order := func(sites []string) []string {
		sites = slices.Compact(slices.Sorted(slices.Values(sites)))
		rand.Shuffle(len(sites), func(i, j int) { sites[i], sites[j] = sites[j], sites[i] })
		slices.SortStableFunc(sites, func(a, b string) int {
			toA, _ := view.Cost(s.mesh.Site(), a)
			toB, _ := view.Cost(s.mesh.Site(), b)
			return cmp.Compare(toA, toB)
		})
		return sites
	}
	sure := order(matched)
	return append(sure, slices.DeleteFunc(order(a.vague), func(site string) bool { return slices.Contains(sure, site) })...)
}
