package broker

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/badlink"
	"github.com/coppice-mq/coppice/internal/wire"
)

// sitesCosting fixes the cost of a site's links, in seconds by peer, so that its paths do not depend on the machine.
func sitesCosting(config Config, seconds map[string]time.Duration) Config {
	config.Sites.Links = map[string]LinkConfig{}
	for peer, cost := range seconds {
		config.Sites.Links[peer] = LinkConfig{Cost: cost * time.Second}
	}
	return config
}

// receivesBy waits until all that the site holds of an origin comes by this path.
func (s testSite) receivesBy(path ...string) {
	s.t.Helper()
	s.until(fmt.Sprint("the path ", path), func(status wire.SitesStatus) bool {
		held := slices.DeleteFunc(status.Commitments, func(c wire.CommitmentStatus) bool { return c.Path[0] != path[0] || c.Consumer != s.node.Site })
		return len(held) > 0 && !slices.ContainsFunc(held, func(c wire.CommitmentStatus) bool { return !slices.Equal(c.Path, path) })
	})
}

func TestSitesInARingDeliverOnceAndFallQuiet(t *testing.T) {
	t.Parallel()
	addresses := []string{testkit.Address(t), testkit.Address(t), testkit.Address(t)}
	var ring []testSite
	for i, name := range []string{"a", "b", "c"} {
		peers := []string{"nats://" + addresses[(i+1)%3]}
		if i == 0 {
			peers = append(peers, "nats://"+addresses[0])
		}
		ring = append(ring, startSite(t, name, sitesCosting(Config{Listen: addresses[i]}, map[string]time.Duration{"*": 1}), peers...))
	}
	ring[0].refused(`site "a" dialled itself`)
	var subs []*client.Subscription
	for _, s := range ring {
		s.until("the ring", func(status wire.SitesStatus) bool {
			return len(status.Paths) == 2 && len(status.Paths[0].Path)+len(status.Paths[1].Path) == 4
		})
	}
	for _, s := range ring {
		subs = append(subs, s.sub("true"))
	}
	for round := range 2 {
		for i, s := range ring {
			batch := durableNumbers(100*round+10*i, 100*round+10*i+10)
			s.pub(batch...)
			for _, sub := range subs {
				expect(t, sub, batch...)
			}
		}
	}
	for _, s := range ring {
		for _, p := range s.state().Peers {
			if p.MessagesSent != 20 || p.MessagesReceived != 20 {
				t.Errorf("site %s: %+v; each site published 20", s.node.Site, p)
			}
		}
	}
}

func TestSitesWithOneNameAreRefused(t *testing.T) {
	t.Parallel()
	first := startSite(t, "a", Config{})
	startSite(t, "a", Config{}, first.URL()).refused(`two sites are named "a"`)
	first.refused(`two sites are named "a"`)
	startSite(t, "b", Config{Sites: SitesConfig{Links: map[string]LinkConfig{"z": {URL: first.URL()}}}}).refused(`named "a", not "z"`)
}

// sitesDiamond links a to d through b and, at a higher cost and with a delay, through c. throughB lies between a and b.
func sitesDiamond(t *testing.T, ends Config) (a, b, c, d testSite, throughB *badlink.Link) {
	t.Helper()
	costs := map[string]time.Duration{"b": 1, "c": 5}
	a = startSite(t, "a", sitesCosting(ends, costs))
	throughB = badlink.New(t, a.URL())
	b = startSite(t, "b", sitesCosting(sitesRelay(0), map[string]time.Duration{"*": 1}), throughB.URL())
	c = startSite(t, "c", sitesRelay(0), badlink.New(t, a.URL()).Delay(60*time.Millisecond).URL())
	if ends.Data != "" {
		ends.Data = t.TempDir()
	}
	d = startSite(t, "d", sitesCosting(ends, costs), b.URL(), c.URL())
	sitesLinked(a, b, c, d)
	d.until("the path through b", func(status wire.SitesStatus) bool { return slices.Equal(status.Paths[0].Path, []string{"d", "b", "a"}) })
	return a, b, c, d, throughB
}

// sitesStream publishes numbers from 0 until the function that it returns is called, which returns how many there were.
func sitesStream(s testSite) (stop func() int) {
	quit, total := make(chan struct{}), make(chan int, 1)
	go func() {
		n := 0
		defer func() { total <- n }()
		for tick := time.Tick(2 * time.Millisecond); ; n++ {
			select {
			case <-quit:
				return
			case <-s.t.Context().Done():
				return
			case <-tick:
			}
			if s.c.Publish(s.t.Context(), fmt.Appendf(nil, `{"n":%d}`, n), nil) != nil {
				return
			}
		}
	}()
	return func() int {
		close(quit)
		return <-total
	}
}

// A sitesReader checks that numbers only go up, and skip only where a gap was reported.
type sitesReader struct {
	sub        *client.Subscription
	next, gaps int
	excused    bool
}

func (r *sitesReader) read(t *testing.T, done func() bool) {
	t.Helper()
	for ctx := testkit.Context(t); !done(); {
		m, err := r.sub.Next(ctx)
		if _, ok := errors.AsType[*client.Gap](err); ok {
			r.gaps, r.excused = r.gaps+1, true
			continue
		}
		testkit.Must(t, err)
		var n int
		if _, err := fmt.Sscanf(string(m.Payload), `{"n":%d}`, &n); err != nil || n < r.next || n > r.next && !r.excused {
			t.Fatalf("got %s when %d was due", m.Payload, r.next)
		}
		r.next, r.excused = n+1, false
	}
}

func TestSitesRerouteWhenALinkDiesAndMoveBackWithNoGap(t *testing.T) {
	t.Parallel()
	a, b, c, d, throughB := sitesDiamond(t, retaining(t))
	c.sub("n >= 0") // so that the slow path has a feed to share, which lags behind the other
	r := sitesReader{sub: d.sub("n >= 0")}
	durable := durableAdd(t, d.c, client.Durable{Name: "all", Filter: "n >= 0"})
	d.receivesBy("a", "b", "d")
	stop := sitesStream(a)
	r.read(t, func() bool { return r.next >= 50 })

	throughB.Cut()
	r.read(t, func() bool { return r.gaps > 0 && !r.excused })
	d.receivesBy("a", "c", "d")

	gaps := r.gaps
	throughB.Restore()
	d.receivesBy("a", "b", "d")
	after := r.next + r.sub.Pending() + 100
	r.read(t, func() bool { return r.next >= after })
	if r.gaps != gaps {
		t.Errorf("moving to the cheaper path made %d gaps", r.gaps-gaps)
	}

	b.Close()
	r.read(t, func() bool { return r.gaps > gaps && !r.excused })
	total := stop()
	r.read(t, func() bool { return r.next == total })
	durableExpect(t, d.c, durable, durableNumbers(0, total)...)
}

func TestSitesReplaceALinkThatOnlyOneEndSawDie(t *testing.T) {
	t.Parallel()
	a := startSite(t, "a", Config{})
	proxy := badlink.New(t, a.URL())
	b := startSite(t, "b", Config{}, proxy.URL())
	sitesLinked(a, b)
	there, back := b.sub("n == 1"), a.sub("n == 2")
	proxy.CutDialler()
	a.refused("replaced by a new link")
	for _, sub := range []*client.Subscription{there, back} {
		sitesExpectGap(t, sub, "went down")
		testkit.Eventually(t, "the feed again", func() bool { return len(sub.Agreed()) == 1 && a.state().Consumers+b.state().Consumers == 2 })
	}
	a.pub(`{"n":1}`)
	b.pub(`{"n":2}`)
	expect(t, there, `{"n":1}`)
	expect(t, back, `{"n":2}`)
}

func TestSitesBringAThinnedInterestUpToDateAfterAnOutage(t *testing.T) {
	t.Parallel()
	for _, cut := range []int{0, 1} {
		a := startSite(t, "a", Config{})
		proxies := []*badlink.Link{badlink.New(t, a.URL()), nil}
		b := startSite(t, "b", sitesRelay(0), proxies[0].URL())
		proxies[1] = badlink.New(t, b.URL())
		c := startSite(t, "c", sitesRelay(0), proxies[1].URL())
		sitesLinked(a, b, c)
		sub := c.sub("v > 0", client.Rate(0, 50), client.Per("dev"))
		a.pub(`{"dev":1,"v":1}`, `{"dev":2,"v":1}`)
		expect(t, sub, `{"dev":1,"v":1}`, `{"dev":2,"v":1}`)

		proxies[cut].Cut()
		sitesExpectGap(t, sub, "went down")
		[]testSite{a, b}[cut].until("the feed to be cut off", func(status wire.SitesStatus) bool { return status.Given == 0 })
		a.pub(`{"dev":2,"v":2}`, `{"dev":2,"v":3}`, `{"dev":3,"v":1}`)
		proxies[cut].Restore()
		got := map[string]bool{}
		for !got[`{"dev":2,"v":3}`] || !got[`{"dev":3,"v":1}`] {
			payload := receive(t, sub, 1)[0]
			if got[payload] || strings.HasSuffix(payload, `"v":1}`) && !strings.Contains(payload, `"dev":3`) {
				t.Fatalf("%s came again", payload)
			}
			got[payload] = true
		}
		a.gives("b: v > 0 @50")
	}
}

func TestSitesReleaseAFeedWhoseLeaseLapses(t *testing.T) {
	t.Parallel()
	short := sitesRelay(0)
	short.Sites.Feeds.Lease = 100 * time.Millisecond
	s := sitesChain(t, Config{}, short)
	proxy := badlink.New(t, s[1].URL())
	c := startSite(t, "c", sitesRelay(0), proxy.URL())
	sitesLinked(s[0], s[1], c)
	c.sub("n > 0", client.Rate(0, 1))
	c.sub("n < 0")
	s[0].gives("b: n < 0", "b: n > 0 @1")
	proxy.Cut()
	s[0].gives()
}

func TestSitesDoNotLetASilentSiteHoldUpADeclaration(t *testing.T) {
	t.Parallel()
	a := startSite(t, "a", Config{})
	proxy := badlink.New(t, a.URL())
	config := Config{Sites: SitesConfig{Links: map[string]LinkConfig{"a": {Cost: time.Millisecond}}}}
	config.Sites.Feeds.Patience = 50 * time.Millisecond
	b := startSite(t, "b", config, proxy.URL())
	sitesLinked(a, b)
	proxy.Stall()
	sub := b.sub("true")
	if warnings := fmt.Sprint(sub.Warnings()); !strings.Contains(warnings, "site a has not agreed yet") {
		t.Errorf("the warnings are %s", warnings)
	}
	b.pub(`{"n":1}`)
	expect(t, sub, `{"n":1}`)
}

func TestSitesResumeADurableInterestThroughCutsAndRestarts(t *testing.T) {
	t.Parallel()
	originConfig, endConfig := retaining(t), retaining(t)
	originConfig.Listen = testkit.Address(t)
	a := startSite(t, "a", originConfig)
	a.pub(`{"n":-2}`) // before the interest, so not for it
	proxy := badlink.New(t, a.URL())
	b := startSite(t, "b", Config{}, proxy.URL())
	c := startSite(t, "c", endConfig, b.URL())
	sitesLinked(a, b, c)
	durable := durableAdd(t, c.c, client.Durable{Name: "most", Filter: "n != 3"})
	local := durableAdd(t, c.c, client.Durable{Name: "local", Filter: "true", Local: true})
	a.pub(durableNumbers(0, 6)...)
	durableExpect(t, c.c, durable, slices.Delete(durableNumbers(0, 6), 3, 4)...)

	proxy.Cut()
	a.pub(durableNumbers(6, 2500)...)
	a.Close()
	c.Close()
	a, c = startSite(t, "a", originConfig), startSite(t, "c", endConfig, b.URL())
	proxy.Restore()
	a.pub(durableNumbers(2500, 2510)...)
	durableExpect(t, c.c, durable, durableNumbers(6, 2510)...)

	t.Log("a site that retains nothing is still served, while its link is up")
	c.receivesBy("b", "c")
	b.pub(`{"n":-1}`)
	durableExpect(t, c.c, durable, `{"n":-1}`)
	c.pub(`{"n":3}`)
	durableExpect(t, c.c, local, `{"n":3}`)
}

func TestSitesSendOneCopyForALiveAndADurableInterest(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, retaining(t), retaining(t))
	live, replay := s[1].sub("true"), s[1].sub("true", client.Since(time.Hour))
	durable := durableAdd(t, s[1].c, client.Durable{Name: "all", Filter: "true"})
	before, payloads := s[0].state().Links[0].BytesSent, make([]string, 20)
	for i := range payloads {
		payloads[i] = sitesNoise(50_000)
	}
	s[0].pub(payloads...)
	expect(t, live, payloads...)
	expect(t, replay, payloads...)
	durableExpect(t, s[1].c, durable, payloads...)
	if sent := s[0].state().Links[0].BytesSent - before; sent > 1_100_000 {
		t.Errorf("a million bytes took %d", sent)
	}
}
