package broker

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"go.yaml.in/yaml/v3"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/federation"
	"github.com/coppice-mq/coppice/internal/access"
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
	if section := s.node.Sections(testkit.Context(s.t), access.Caller{Roles: access.Admin})[wire.SitesSection]; section != nil {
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
			s.t.Logf("site %s: %+v", s.node.Site, last)
		}
	}()
	testkit.Eventually(s.t, what+" at site "+s.node.Site, func() bool {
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
			if c.Path[0] == s.node.Site {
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
	a.pub(durableNumbers(0, 20)...)
	expect(t, low, durableNumbers(0, 6)...)
	expect(t, high, durableNumbers(4, 10)...)
	expect(t, near, durableNumbers(0, 5)...)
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

func TestSitesAgreeOnEveryFilterCase(t *testing.T) {
	t.Parallel()
	cases, err := os.ReadFile(filepath.Join(testkit.Root(t), "filter", "testdata", "filters.jsonl"))
	testkit.Must(t, err)
	s := sitesChain(t, Config{}, Config{}, Config{})
	for line := range bytes.Lines(cases) {
		var c struct {
			Filter      string
			Match, Skip []string
			Refused     any
		}
		testkit.Must(t, json.Unmarshal(line, &c))
		sub, err := s[2].c.Subscribe(testkit.Context(t), c.Filter)
		if (err != nil) != (c.Refused != nil) {
			t.Fatalf("%s: %v", c.Filter, err)
		}
		if err != nil {
			continue
		}
		before := s[0].with("b").MessagesSent
		s[0].pub(slices.Concat(c.Skip, c.Match)...)
		expect(t, sub, c.Match...)
		if sent := s[0].with("b").MessagesSent - before; sent != uint64(len(c.Match)) {
			t.Errorf("%s: %d messages left the origin, and %d match", c.Filter, sent, len(c.Match))
		}
		sub.Close()
		s[0].gives()
	}
}

func TestSitesServeStockClientsWithHeadersIntact(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{From: []string{"orders.>"}}, Config{})
	sub, err := connectStock(t, s[1].Broker).SubscribeSync(wire.Where(`$header["X-Kind"] == "a" && $subject == "orders.eu"`))
	testkit.Must(t, err)
	s[0].until("the feed", func(status wire.SitesStatus) bool { return status.Given == 1 })
	s[1].until("the feed", func(status wire.SitesStatus) bool { return status.Consumers == 1 })
	publisher, opaque := connectStock(t, s[0].Broker), []byte{0, 1, 0xff}
	for _, kind := range []string{"b", "a"} {
		header := nats.Header{"X-Kind": {kind}, "Twice": {"1", "2"}, wire.HeaderNotice: {wire.NoticeEnded}}
		testkit.Must(t, publisher.PublishMsg(&nats.Msg{Subject: "orders.eu", Header: header, Data: opaque}))
	}
	m, err := sub.NextMsg(testkit.Patience)
	testkit.Must(t, err)
	want := nats.Header{"X-Kind": {"a"}, "Twice": {"1", "2"}, wire.HeaderSubject: {"orders.eu"}}
	if !bytes.Equal(m.Data, opaque) || !reflect.DeepEqual(m.Header, want) {
		t.Errorf("got %q with %v", m.Data, m.Header)
	}
	testkit.Must(t, sub.Unsubscribe())
	s[0].gives()
}

func TestSitesShareFeedsAndNarrowThemExactly(t *testing.T) {
	t.Parallel()
	relay := Config{Sites: SitesConfig{Feeds: federation.Config{RelayOnly: true}}}
	s := sitesChain(t, Config{}, relay, relay)
	a, b, c := s[0], s[1], s[2]
	low, high := b.sub("n < 50"), b.sub("n >= 50")
	proposals := b.with("a").Proposals
	narrow, across := c.sub("n == 7"), c.sub("n >= 49 && n <= 50")
	if more := b.with("a").Proposals - proposals; more != 0 {
		t.Errorf("%d proposals went to the origin for filters that its feeds include", more)
	}
	a.gives("b: n < 50", "b: n >= 50")
	if shared := b.state().Commitments[0]; shared.Sharers != 3 || !slices.Contains(shared.SharedBy, "site c") {
		t.Errorf("the most shared commitment is %+v", shared)
	}

	t.Log("when the wide subscribers leave, the feeds narrow under traffic")
	for round := range 40 {
		if round == 10 {
			low.Close()
			high.Close()
		}
		a.pub(durableNumbers(0, 100)...)
	}
	a.gives("b: n <= 50 && n >= 49", "b: n == 7")
	testkit.Must(t, narrow.Change(testkit.Context(t), "n == 7 || n == 8"))
	a.pub(`{"n":8}`, `{"n":50}`)
	expect(t, narrow, append(slices.Repeat([]string{`{"n":7}`}, 40), `{"n":8}`)...)
	expect(t, across, append(slices.Repeat(durableNumbers(49, 51), 40), `{"n":50}`)...)
}

func TestSitesBoundWhatAPeerSeesAtEveryHop(t *testing.T) {
	t.Parallel()
	seeing := func(peer, filter string) Config {
		return Config{Sites: SitesConfig{Links: map[string]LinkConfig{peer: {See: filter, Open: []string{"interests"}}}}}
	}
	s := sitesChain(t, seeing("b", "n < 10"), seeing("*", "n > 5"), Config{})
	a, b, c := s[0], s[1], s[2]
	far := c.sub("true")
	a.pub(durableNumbers(0, 20)...)
	expect(t, far, durableNumbers(6, 10)...)
	if sent := a.with("b").MessagesSent; sent != 4 {
		t.Errorf("%d messages left the origin, though only 4 may reach the subscriber", sent)
	}

	near := b.sub("true")
	next := a.config
	next.Sites = seeing("b", "n == 15").Sites
	next.Sites.Timeout = a.config.Sites.Timeout
	testkit.Must(t, a.Reload(next))
	for _, sub := range []*client.Subscription{near, far} {
		sitesExpectGap(t, sub, "site a")
	}
	for _, site := range []testSite{b, c} {
		site.until("the subscriber to be served again", func(status wire.SitesStatus) bool {
			return slices.ContainsFunc(status.Commitments, func(held wire.CommitmentStatus) bool {
				return held.Path[0] == "a" && strings.Contains(fmt.Sprint(held.SharedBy), "interest")
			})
		})
	}
	a.pub(durableNumbers(0, 20)...)
	expect(t, near, `{"n":15}`)
	expect(t, far, `{"n":15}`)
}

func TestSitesLinkWithTLSAndThePeerRole(t *testing.T) {
	t.Parallel()
	authority := testkit.NewAuthority(t)
	cert, key := authority.Issue(t, "broker")
	text := fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %q, verify_and_map: true, timeout: 60 }\n", cert, key, authority.File) +
		"authorization { timeout: 60, " + natsUsers(usersByRole, "{user: %s}") + " }"
	a := startBroker(t, Config{Site: "a", Users: usersByRole, NATS: NATSConfig{Config: text}})
	cert, key = authority.Issue(t, "peer")
	dialling := func(name string) Config {
		return Config{Sites: SitesConfig{Links: map[string]LinkConfig{name: {URL: a.URL(), TLSCA: authority.File, TLSCert: cert, TLSKey: key}}}}
	}
	startSite(t, "south", dialling("a")).refused("the login needs the peer role")

	north := startSite(t, "north", dialling("a"))
	north.until("the link", func(status wire.SitesStatus) bool { return len(status.Paths) == 1 })
	sub := north.sub("n == 1")
	publish(t, connectClient(t, a, nats.ClientCert(authority.Issue(t, "publisher")), nats.RootCAs(authority.File)), `{"n":1}`)
	expect(t, sub, `{"n":1}`)
}

func (s testSite) refused(reason string) {
	s.t.Helper()
	s.until("the reason "+reason, func(status wire.SitesStatus) bool {
		return slices.ContainsFunc(status.Links, func(link wire.LinkStatus) bool { return strings.Contains(link.Reason, reason) })
	})
}

func TestSitesConfigErrorsNameTheFix(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		`sites: {margin: -1}`:                                   "such as 0.25",
		`sites: {offers: [{price: 1, least_price: 2}]}`:         "swap them",
		`sites: {offers: [{}, {filter: "a =="}]}`:               "number 2",
		`sites: {relay_only: true, offers: [{}]}`:               "remove one",
		`sites: {links: {b: {see: "a =="}}}`:                    "sites.links.b.see",
		`sites: {links: {b: {see: "true", open: [object]}}}`:    "not one of [objects market interests]",
		`sites: {links: {b: {open: [objects]}}}`:                `add see: "true"`,
		`sites: {links: {b: {credit: -1}}}`:                     "from 0 to",
		`sites: {offers: [{per: [id]}]}`:                        "per needs a rate",
		`sites: {links: {b: {cap: 10}}}`:                        "at least",
		`sites: {links: {"nats://b": {}}}`:                      "by its name",
		`sites: {links: {b: {url: "nats://b", tlsca: absent}}}`: "absent",
		`sites: {links: {b: {url: "nats://b", creds: absent}}}`: "absent",
		`sites: {links: {b: {url: "nats://b", user: u}}}`:       "give both",
		`peers: ["http://u:hunter2@b"]`:                         "use nats",
		`peers: ["nats://u:hunter2@b:port"]`:                    "nats://HOST:PORT",
	} {
		var config Config
		testkit.Must(t, yaml.Unmarshal([]byte(text), &config))
		if err := config.Check(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v; want it to say %q", text, err, want)
		}
	}
}

func TestARelayCountsEachMessageForOneFeed(t *testing.T) {
	t.Parallel()
	sites := sitesChain(t, Config{}, Config{}, Config{})
	a, b, c := sites[0], sites[1], sites[2]
	sub := c.sub("n > 0")
	a.pub(`{"n":1}`)
	expect(t, sub, `{"n":1}`)
	b.pub(`{"n":2}`, `{"n":3}`)
	expect(t, sub, `{"n":2}`, `{"n":3}`)

	b.pub(`{"n":0}`) // once this is sorted, so are the counts of those before it
	status, err := b.c.Status(testkit.Context(t), 0, 0)
	testkit.Must(t, err)
	matched := map[string]uint64{}
	for _, in := range status.Interests {
		matched[in.Name] = in.Matched
	}
	if want := map[string]uint64{"a to c": 1, "b to c": 2}; !reflect.DeepEqual(matched, want) || status.Deliveries != 3 {
		t.Errorf("the relay counts %v and %d deliveries; want %v and 3", matched, status.Deliveries, want)
	}
}
