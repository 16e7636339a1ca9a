package broker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A testSite is a broker and a client of it.
type testSite struct {
	*Broker
	t *testing.T
	c *client.Client
}

// startSite runs a site that dials the given URLs. A busy machine neither drops its links nor cuts its declarations short.
func startSite(t *testing.T, name string, config Config, peers ...string) testSite {
	t.Helper()
	config.Site, config.Peers, config.Log = name, peers, testkit.Log(t).With("at", name)
	config.Sites.Timeout = cmp.Or(config.Sites.Timeout, testkit.Patience)
	config.Sites.Feeds.Patience = cmp.Or(config.Sites.Feeds.Patience, testkit.Patience)
	b := startBroker(t, config)
	return testSite{b, t, connectClient(t, b)}
}

// sitesChain starts sites in a line, each dialling the one before, and waits until all know each other.
func sitesChain(t *testing.T, configs ...Config) []testSite {
	t.Helper()
	var sites []testSite
	for i, config := range configs {
		var peers []string
		if i > 0 {
			peers = []string{sites[i-1].URL()}
		}
		sites = append(sites, startSite(t, string(rune('a'+i)), config, peers...))
	}
	sitesLinked(sites...)
	return sites
}

func sitesLinked(sites ...testSite) {
	for _, s := range sites {
		s.t.Helper()
		s.until("every site in reach", func(status wire.SitesStatus) bool { return len(status.Paths) == len(sites)-1 })
	}
}

func (s testSite) state() (status wire.SitesStatus) {
	s.t.Helper()
	if section := s.host.Sections(testkit.Context(s.t), api.Caller{Roles: api.Admin})[wire.SitesSection]; section != nil {
		testkit.Must(s.t, json.Unmarshal(section, &status))
	}
	return status
}

func (s testSite) until(what string, holds func(wire.SitesStatus) bool) {
	s.t.Helper()
	var last wire.SitesStatus
	met := false
	defer func() {
		if !met {
			s.t.Logf("site %s: %+v", s.host.Site, last)
		}
	}()
	testkit.Eventually(s.t, what+" at site "+s.host.Site, func() bool {
		last = s.state()
		return holds(last)
	})
	met = true
}

// with returns the totals of the feeds with a neighbour.
func (s testSite) with(peer string) wire.PeerStatus {
	for _, p := range s.state().Peers {
		if p.Site == peer {
			return p
		}
	}
	return wire.PeerStatus{}
}

// gives waits until the feeds of this site's own messages are exactly these, each as "consumer: filter [@rate]".
func (s testSite) gives(want ...string) {
	s.t.Helper()
	s.until(fmt.Sprintf("the commitments %q", want), func(status wire.SitesStatus) bool {
		var got []string
		for _, c := range status.Commitments {
			if c.Path[0] == s.host.Site {
				got = append(got, strings.TrimSuffix(fmt.Sprintf("%s: %s @%g", c.Consumer, c.Filter, c.Terms.Rate), " @0"))
			}
		}
		slices.Sort(got)
		return slices.Equal(got, want)
	})
}

func (s testSite) sub(filter string, options ...client.Option) *client.Subscription {
	s.t.Helper()
	return subscribe(s.t, s.c, filter, options...)
}

func (s testSite) pub(payloads ...string) {
	s.t.Helper()
	publish(s.t, s.c, payloads...)
}

// sitesNumbered returns {"n":from} up to, and not including, {"n":to}.
func sitesNumbered(from, to int) []string {
	var payloads []string
	for n := from; n < to; n++ {
		payloads = append(payloads, fmt.Sprintf(`{"n":%d}`, n))
	}
	return payloads
}

func sitesExpectGap(t *testing.T, sub *client.Subscription, reason string) {
	t.Helper()
	m, err := sub.Next(testkit.Context(t))
	if gap, ok := errors.AsType[*client.Gap](err); !ok || !strings.Contains(gap.Error(), reason) {
		t.Fatalf("got %q, %v; want a gap that says %q", m.Payload, err, reason)
	}
}

func TestSitesServeEachOtherAlongAChain(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{}, Config{}, Config{})
	a, b, c := s[0], s[1], s[2]
	low, high, near, local := c.sub("n < 6"), c.sub("n >= 4 && n < 10"), b.sub("n < 5"), c.sub("true", client.Local())
	back := a.sub("n == 100")
	a.pub(sitesNumbered(0, 20)...)
	expect(t, low, sitesNumbered(0, 6)...)
	expect(t, high, sitesNumbered(4, 10)...)
	expect(t, near, sitesNumbered(0, 5)...)
	if first, second := a.with("b").MessagesSent, b.with("c").MessagesSent; first != 10 || second != 10 {
		t.Errorf("%d and %d messages crossed the links; 10 are wanted beyond each", first, second)
	}
	c.pub(`{"n":100}`, `{"n":4}`)
	expect(t, back, `{"n":100}`)
	expect(t, local, `{"n":100}`, `{"n":4}`)
	for _, sub := range []*client.Subscription{low, high, near} {
		expect(t, sub, `{"n":4}`)
		sub.Close()
	}
	a.gives()
	c.gives("b: n == 100")
}
