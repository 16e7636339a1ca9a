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
	"github.com/coppice-mq/coppice/internal/wire"
)

// The boundary table holds each thing that crosses a link against three peers of one home: one with no entry, one with
// a see and everything open, and one with a see alone. Where a peer must get nothing, it is looked at once the open peer
// has had its share.

const boundaryPublic = "public == true"

func boundaryLinks() map[string]LinkConfig {
	return map[string]LinkConfig{
		"bounded": {See: boundaryPublic, Open: []string{"objects", "market", "interests"}, Credit: new(100.0)},
		"closed":  {See: boundaryPublic},
	}
}

// A boundaryTable is a home, the relays that hold all of its messages and objects, and the peers, by their names.
type boundaryTable struct {
	t      *testing.T
	home   testSite
	relays []testSite
	peers  []testSite
	round  int
}

func startBoundaryTable(t *testing.T, relays int) *boundaryTable {
	config := func(links map[string]LinkConfig) Config {
		c := Config{Retain: time.Hour, Market: marketLongLease, Sites: SitesConfig{Links: links}}
		c.Retention.Sync = "interval"
		return c
	}
	b := &boundaryTable{t: t, home: startSite(t, "home", config(boundaryLinks()))}
	var dials []string
	for i := range relays {
		relay := startSite(t, fmt.Sprint("relay", i), sitesCosting(config(nil), map[string]time.Duration{"*": time.Duration(1 + i)}), b.home.URL())
		b.relays, dials = append(b.relays, relay), append(dials, relay.URL())
	}
	if relays == 0 {
		dials = []string{b.home.URL()}
	}
	for _, name := range []string{"open", "bounded", "closed"} {
		b.peers = append(b.peers, startSite(t, name, config(nil), dials...))
	}
	b.linked()
	for _, relay := range b.relays {
		relay.sub("true")
		relay.objects().followLabel("example.org/all")
	}
	return b
}

func (b *boundaryTable) linked() {
	sitesLinked(slices.Concat(b.relays, b.peers, []testSite{b.home})...)
}

func (s testSite) objects() *objectSite {
	return &objectSite{Client: s.c, t: s.t, broker: s.Broker, config: s.config}
}

func (s testSite) is(name string) bool { return s.node.Site == name }

// name returns a word that no other round has used.
func (b *boundaryTable) name(what string) string { return fmt.Sprint(what, b.round) }

// boundaryEvents returns a private message and a public one of a kind.
func boundaryEvents(kind string) []string {
	return []string{fmt.Sprintf(`{"kind":%q}`, kind), fmt.Sprintf(`{"kind":%q,"public":true}`, kind)}
}

// mayHave returns those of the boundaryEvents that a peer may have.
func (s testSite) mayHave(events []string) []string {
	if s.is("open") {
		return events
	}
	return events[1:]
}

func (b *boundaryTable) subscribeAll(kind string, options ...client.Option) (subs []*client.Subscription) {
	for _, peer := range b.peers {
		sub := peer.sub(fmt.Sprintf("kind == %q", kind), options...)
		i := slices.IndexFunc(sub.Agreed(), func(terms client.Agreed) bool { return terms.Site == "home" })
		if i < 0 || (sub.Agreed()[i].Bound == "") != peer.is("open") || strings.Contains(fmt.Sprint(sub.Warnings()), boundaryPublic) == peer.is("open") {
			b.t.Fatalf("site %s agreed %+v, and was warned %q", peer.node.Site, sub.Agreed(), sub.Warnings())
		}
		subs = append(subs, sub)
	}
	return subs
}

var boundaryRows = []struct {
	name  string
	check func(*boundaryTable)
}{
	{"events", func(b *boundaryTable) {
		events, subs := boundaryEvents(b.name("live")), b.subscribeAll(b.name("live"))
		b.home.pub(events...)
		for i, peer := range b.peers {
			expect(b.t, subs[i], peer.mayHave(events)...)
		}
	}},
	{"replays", func(b *boundaryTable) {
		events := boundaryEvents(b.name("past"))
		b.home.pub(events...)
		for i, sub := range b.subscribeAll(b.name("past"), client.Since(time.Hour)) {
			expect(b.t, sub, b.peers[i].mayHave(events)...)
		}
	}},
	{"objects and their announcements", func(b *boundaryTable) {
		name, label, content := b.name("plans"), "example.org/all", objectBytes(1, 1000)
		var subs []*client.Subscription
		for _, peer := range b.peers {
			subs = append(subs, peer.sub(fmt.Sprintf("name == %q", name), client.InSpace(client.Space(wire.Objects))))
			peer.objects().followLabel(label)
		}
		b.home.objects().put(name, content, label)
		for _, s := range slices.Concat(b.relays, b.peers[:2]) {
			testkit.Eventually(b.t, "the object at "+s.node.Site, func() bool {
				got, _ := s.objects().get(name)
				return slices.Equal(got, content)
			})
		}
		for _, sub := range subs[:2] {
			receive(b.t, sub, 1)
		}
		if closed := b.peers[2]; len(closed.objects().list()) > 0 || subs[2].Pending() > 0 {
			b.t.Errorf("the closed site has %+v", closed.objects().list())
		}
		// A peer that does not keep to its own view gets no further.
		for _, holder := range append([]testSite{b.home}, b.relays...) {
			reply, _ := b.peers[2].node.Mesh.Request(testkit.Context(b.t), holder.node.Site, "obj.manifests", 0, fmt.Appendf(nil, `[{"site":"home","name":%q}]`, name))
			if len(reply) > 0 && !strings.Contains(string(reply), `"manifests":null`) {
				b.t.Errorf("site %s gave the closed site %s", holder.node.Site, reply)
			}
		}
	}},
	{"the catalogue and rows", func(b *boundaryTable) {
		item, seller := b.name("salary"), marketAs(b.t, b.home.c, "seller")
		offer := seller.offer("with price = 1", "k", item)
		for _, peer := range b.peers {
			buyer := marketAs(b.t, peer.c, "buyer")
			marketAs(b.t, peer.c, "").fund("buyer", 1)
			found, err := buyer.Catalogue(buyer.ctx, item)
			if testkit.Must(b.t, err); (len(found.Items) == 0) != peer.is("closed") {
				b.t.Fatalf("site %s finds %+v", peer.node.Site, found)
			}
			post := client.MarketPost{MQL: "Get " + item + " with price = 1"}
			if !peer.is("closed") {
				request := buyer.post(post)
				seller.answer(offer, 2)
				marketWant(b.t, buyer.collect(request.ID), "[[1] [2]]")
			} else if quote, err := buyer.Quote(buyer.ctx, post); err == nil && quote.Plan != nil {
				b.t.Errorf("the closed site is quoted %+v", quote.Plan)
			}
		}
	}},
	{"filters and status", func(b *boundaryTable) {
		secret := b.name("secret")
		b.home.sub(fmt.Sprintf("word == %q", secret), client.InSpace(client.Space(wire.Objects)))
		sub := b.home.sub(fmt.Sprintf("word == %q", secret))
		for _, peer := range slices.Backward(b.peers) {
			peer.pub(fmt.Sprintf(`{"word":%q,"from":%q}`, secret, peer.node.Site))
			if !peer.is("closed") {
				expect(b.t, sub, fmt.Sprintf(`{"word":%q,"from":%q}`, secret, peer.node.Site))
				testkit.Eventually(b.t, "the filter on objects", func() bool {
					return strings.Contains(string(peer.node.Mesh.Topology().Attribute("home", "objects.listens")), secret)
				})
			}
		}
		for _, peer := range b.peers {
			status, err := peer.c.Status(testkit.Context(b.t), 0, 1000)
			testkit.Must(b.t, err)
			view := peer.node.Mesh.Topology()
			known := fmt.Sprintf("%+v %s %s %s", status.Interests, status.Sections, view.Attribute("home", "objects"), view.Attribute("home", "objects.listens"))
			if strings.Contains(known, secret) == peer.is("closed") {
				b.t.Errorf("of the filter, site %s knows %s", peer.node.Site, known)
			}
		}
		var may []string
		for _, bound := range b.home.state().Boundary {
			if !strings.HasPrefix(bound.Site, "relay") {
				may = append(may, fmt.Sprint(bound.Site, " (", bound.See, ") ", bound.Open, " ", bound.Credit != nil))
			}
		}
		want := []string{"bounded (public == true) [objects market interests] true", "closed (public == true) [] false", "open () [objects market interests] false"}
		if !slices.Equal(may, want) {
			b.t.Errorf("status says that the peers may have %q", may)
		}
	}},
}

func (b *boundaryTable) check() {
	b.round++
	for _, row := range boundaryRows {
		b.t.Log(row.name)
		row.check(b)
	}
}

func TestSitesBoundaryTable(t *testing.T) {
	t.Parallel()
	for relays, layout := range []string{"neighbours", "a chain"} {
		t.Run(layout, func(t *testing.T) {
			t.Parallel()
			startBoundaryTable(t, relays).check()
		})
	}
	t.Run("a ring through a failover", func(t *testing.T) {
		t.Parallel()
		b := startBoundaryTable(t, 2)
		b.check()
		events, subs := boundaryEvents("kept"), b.subscribeAll("kept")
		for _, peer := range b.peers {
			peer.receivesBy("home", "relay0", peer.node.Site)
		}
		b.relays[0].Close()
		b.relays = b.relays[1:]
		b.linked()
		for i, peer := range b.peers {
			sitesExpectGap(t, subs[i], "may be missing")
			peer.receivesBy("home", "relay1", peer.node.Site)
			testkit.Eventually(t, "the feed again", func() bool {
				return slices.ContainsFunc(subs[i].Agreed(), func(terms client.Agreed) bool { return terms.Site == "home" })
			})
		}
		b.home.pub(events...)
		for i, peer := range b.peers {
			for _, want := range peer.mayHave(events) {
				if got := sitesNextMessage(t, subs[i]); got != want {
					t.Fatalf("site %s got %s, want %s", peer.node.Site, got, want)
				}
			}
		}
		b.check()
	})
}

// sitesNextMessage passes over gaps.
func sitesNextMessage(t *testing.T, sub *client.Subscription) string {
	t.Helper()
	for ctx := testkit.Context(t); ; {
		m, err := sub.Next(ctx)
		if _, gap := errors.AsType[*client.Gap](err); !gap {
			testkit.Must(t, err)
			return string(m.Payload)
		}
	}
}

func TestSitesKeepAHomesObjectsFromAClosedSiteWhileTheHomeIsAway(t *testing.T) {
	t.Parallel()
	home := startObjectSiteWith(t, Config{Site: "home", Sites: SitesConfig{Links: boundaryLinks()}})
	relay := startObjectSite(t, "relay", home.url()).followLabel("example.org/all")
	home.put("plans", objectBytes(1, 100), "example.org/all")
	relay.lists("plans 1 whole")
	home.stop()
	relay.restart()
	closed := startObjectSite(t, "closed", relay.url()).followLabel("example.org/all")
	relay.put("news", objectBytes(2, 100), "example.org/all")
	closed.lists("news 1 whole")
}

func TestSitesHoldACostlyFilterToItsBound(t *testing.T) {
	t.Parallel()
	s := sitesChain(t, Config{Retain: time.Hour, Sites: SitesConfig{Links: map[string]LinkConfig{"b": {See: "has(public) || has(open)"}}}}, Config{})
	here := s[0].sub("has(public)", client.Local())
	s[0].pub(fmt.Sprintf(`{"a":%s,"b":%[1]s}`, jsonList(150)), `{"a":[1],"b":[1],"public":true}`)
	expect(t, here, `{"a":[1],"b":[1],"public":true}`) // or it could cross live as well as in the replay
	expect(t, s[1].sub(tooCostly.source, client.Since(time.Hour)), `{"a":[1],"b":[1],"public":true}`)
	if sent := s[0].with("b").MessagesSent; sent != 1 {
		t.Errorf("%d messages crossed, and only one is public", sent)
	}
}
