package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A network is several cores wired together in memory. It does their work, and writes down what that was.
type network struct {
	t      *testing.T
	now    time.Time
	sites  map[string]*testSite
	cables map[Link]*cable
	last   Link
	// flying holds the notes on their way. shuffle, if set, picks which link is next to bring one.
	flying  []flight
	shuffle *rand.Rand
	out     strings.Builder
}

type cable struct {
	link    Link
	ends    [2]string
	cost    time.Duration
	stalled bool
}

func (c *cable) other(end string) string { return c.ends[1-slices.Index(c.ends[:], end)] }

type flight struct {
	link     Link
	to       string
	way      Direction
	text     []byte
	attached []filter.Message
}

// A testSite is a core and the simplest of edges: it neither holds messages back nor thins them.
type testSite struct {
	*Site
	name   string
	served map[string]Serve
	taking map[string]Link
	bound  map[string]map[string]*Item // by origin, then interest
	// stream is what it has retained, reads the pulls that wait for more, and positions how far it has read the others.
	stream    []filter.Message
	reads     map[string]Read
	positions map[string]*Position
	// storeError fails the next Store.
	storeError error
	boundary   mesh.Boundary
	// balances holds the cents of logins and of neighbours.
	balances map[string]int64
}

// Funds implements Books.
func (s *testSite) Funds(login string) (int64, bool) { return s.balances[login], true }

// Owed implements Books.
func (s *testSite) Owed(site string, _ int64) (int64, bool) { return -s.balances[site], true }

func newNetwork(t *testing.T) *network {
	return &network{t: t, now: time.Unix(0, 0), sites: map[string]*testSite{}, cables: map[Link]*cable{}}
}

func (n *network) say(format string, args ...any) { fmt.Fprintf(&n.out, format+"\n", args...) }

func (n *network) step(s *testSite, events func()) {
	s.Advance(n.now)
	events()
	var replies []func()
	for _, work := range s.Work() {
		if reply := n.do(s, work); reply != nil {
			replies = append(replies, reply)
		}
	}
	for _, reply := range replies {
		n.step(s, reply)
	}
}

// do does some work, and returns the event that must follow, if any.
func (n *network) do(s *testSite, work Work) func() {
	switch w := work.(type) {
	case Send:
		n.send(s, w.Link, w.Note)
	case Post:
	case Replay:
		n.say("%s holds back %s for the replay of %s", s.name, w.Origin, w.Interest.ID)
		return func() { s.Fetch(w.Interest.ID, w.Origin, nil) }
	case Replayed:
		if w.Page != nil {
			n.say("%s replays %d messages of %s to %s", s.name, len(w.Page.Messages), w.Origin, w.Interest)
			return func() { s.Joined(w.Interest, w.Origin) }
		}
		n.say("%s lets %s through to %s", s.name, w.Origin, w.Interest)
	case Read:
		s.reads[w.Pull.Key()] = w
		n.answerReads(s)
	case Serve:
		s.served[w.Grant] = w
		n.say("%s serves %s", s.name, spellServe(w))
	case Withdraw:
		n.say("%s withdraws %s", s.name, spellGrant(s.served[w.Grant]))
		delete(s.served, w.Grant)
	case Resume:
		n.say("%s sends the latest of %s, inherited: %v", s.name, spellGrant(s.served[w.Grant]), w.From != "")
	case Settle:
		return func() { s.Settled(w.Through) }
	case Take:
		s.taking[w.Origin] = w.From
		if w.Next != 0 || w.Moved {
			n.say("%s takes %s from %s, and keeps what comes from %s", s.name, w.Origin, n.farEnd(s, w.From), n.farEnd(s, w.Next))
		}
	case Bind:
		if s.bound[w.Origin] == nil {
			s.bound[w.Origin] = map[string]*Item{}
		}
		s.bound[w.Origin][w.Interest.ID] = w.Item
	case Store:
		return n.store(s, w)
	case Forget:
		n.say("%s forgets %s", s.name, w.Origin)
	case DropPositions:
		if len(s.positions) > 0 {
			n.say("%s drops its positions", s.name)
		}
		clear(s.positions)
		return s.PositionsDropped
	case Notify:
		n.say("%s tells %s: %s", s.name, w.Interest.ID, cmp.Or(w.Notice.Reason, spellAgreed(w.Notice.Agreed), "nothing is agreed"))
	case Answer:
		lines := slices.Concat([]string{cmp.Or(spellAgreed(w.Verdict.Agreed), "nothing is agreed")}, w.Verdict.Refusals, w.Verdict.Warnings)
		n.say("%s answers %s: %s", s.name, w.Interest, strings.Join(lines, "; "))
	case Log:
		n.say("%s logs %s %v", s.name, w.Message, w.Args)
	default:
		n.t.Fatalf("work of the type %T", work)
	}
	return nil
}

func (n *network) farEnd(s *testSite, link Link) string {
	if c := n.cables[link]; c != nil {
		return c.other(s.name)
	}
	return "nobody"
}

func (n *network) send(s *testSite, link Link, note Note) {
	text, err := json.Marshal(note)
	testkit.Must(n.t, err)
	f := flight{link: link, to: n.farEnd(s, link), way: note.Way(), text: text}
	if note.Page != nil {
		f.attached = slices.DeleteFunc(slices.Clone(note.Page.Messages), func(m filter.Message) bool {
			return !slices.Contains(s.linksFor(note.Page.Origin, m, true), link)
		})
	}
	n.say("%s -> %s: %s", s.name, f.to, spellNote(note, len(f.attached)))
	n.flying = append(n.flying, f)
}

// deliver brings at most so many notes.
func (n *network) deliver(most int) {
	for range most {
		var ready []int
		first := map[string]bool{}
		for i, f := range n.flying {
			lane := fmt.Sprint(f.link, f.to, f.way)
			if c := n.cables[f.link]; c != nil && !c.stalled && !first[lane] {
				ready, first[lane] = append(ready, i), true
			}
		}
		if len(ready) == 0 {
			return
		}
		next := ready[0]
		if n.shuffle != nil {
			next = ready[n.shuffle.IntN(len(ready))]
		}
		f := n.flying[next]
		n.flying = slices.Delete(n.flying, next, next+1)
		var note Note
		testkit.Must(n.t, json.Unmarshal(f.text, &note))
		if note.Page != nil {
			note.Page.Messages = f.attached
		}
		s := n.sites[f.to]
		n.step(s, func() { testkit.Must(n.t, s.Receive(f.link, f.way, note)) })
	}
}

func (n *network) join(a, b string, cost time.Duration) {
	n.last++
	c := &cable{link: n.last, ends: [2]string{a, b}, cost: cost}
	n.cables[c.link] = c
	for _, end := range c.ends {
		n.step(n.sites[end], func() { n.sites[end].LinkUp(c.link, c.other(end)) })
	}
	n.survey()
}

func (n *network) cut(c *cable) {
	delete(n.cables, c.link)
	n.flying = slices.DeleteFunc(n.flying, func(f flight) bool { return f.link == c.link })
	for _, end := range c.ends {
		s := n.sites[end]
		maps.DeleteFunc(s.reads, func(_ string, r Read) bool { return r.Link == c.link })
		n.step(s, func() { s.LinkDown(c.link) })
	}
	n.survey()
}

func (n *network) between(a, b string) *cable {
	for _, c := range n.cables {
		if c.ends == [2]string{a, b} || c.ends == [2]string{b, a} {
			return c
		}
	}
	return nil
}

func (n *network) survey() {
	for _, s := range inOrder(n.sites) {
		n.step(s, func() { s.Survey(view{n, s.name}) })
	}
}

// linksFor returns the links on which the live grants, or the retained ones, want an origin's message.
func (s *testSite) linksFor(origin string, m filter.Message, retained bool) (links []Link) {
	for _, w := range s.served {
		if w.Origin == origin && w.Link != 0 && (w.Item.Kind == Retained) == retained && matches(w.Item, m) {
			links = append(links, w.Link)
		}
	}
	slices.Sort(links)
	return slices.Compact(links)
}

// spread passes a live message on from a site, and returns the interests that get it.
func (n *network) spread(s *testSite, origin string, m filter.Message) (got []string) {
	for _, link := range s.linksFor(origin, m, false) {
		next := n.sites[n.farEnd(s, link)]
		if next.taking[origin] != link {
			continue
		}
		for _, id := range slices.Sorted(maps.Keys(next.bound[origin])) {
			if it := next.bound[origin][id]; it != nil && it.Kind != Retained && matches(it, m) {
				got = append(got, id)
			}
		}
		n.say("%s => %s: %s", s.name, next.name, m.Payload)
		got = append(got, n.spread(next, origin, m)...)
	}
	return got
}

func matches(it *Item, m filter.Message) bool {
	matched, _ := it.Filter.Match(m) // the scripts' messages are readable
	return matched
}

func (n *network) answerReads(s *testSite) {
	for _, r := range inOrder(s.reads) {
		page := Page{Origin: s.name, Reader: r.Pull.Reader, ID: r.Pull.ID, Next: Position{Sequence: uint64(len(s.stream))}}
		if r.Pull.Replay != 0 {
			page.Replay, page.Messages, page.End = r.Pull.Replay, s.stream, true
		}
		if r.Pull.After != nil {
			page.Messages = s.stream[r.Pull.After.Sequence:]
		}
		if r.Pull.After == nil || len(page.Messages) > 0 {
			delete(s.reads, r.Pull.Key())
			n.send(s, r.Link, Note{Page: &page})
		}
	}
}

func (n *network) store(s *testSite, w Store) func() {
	err := s.storeError
	s.storeError = nil
	if w.Page != nil && err == nil {
		s.positions[w.Origin] = &w.Page.Next
		for _, m := range w.Page.Messages {
			n.say("%s stores %s", s.name, m.Payload)
		}
	}
	return func() { s.Stored(w.Origin, s.positions[w.Origin], err) }
}

// A view is the network as one site sees it. Unlike the mesh's it changes, but always just before a Survey.
type view struct {
	*network
	self string
}

func (v view) Sites() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.sites)), func(site string) bool { return v.Instance(site) == "" })
}

func (v view) Instance(site string) string {
	if v.Path(v.self, site) == nil {
		return ""
	}
	return site
}

func (v view) Session(site string) (session string) {
	path := v.Path(v.self, site)
	for i := 1; i < len(path); i++ {
		session += fmt.Sprint(v.between(path[i-1], path[i]).link, "/")
	}
	return session
}

func (v view) Attribute(site, _ string) []byte {
	s := v.sites[site]
	advert := Advert{Retains: s.config.Retains, Margin: s.policy.Margin, Revision: Revision}
	for _, o := range s.policy.Offers {
		advert.Offers, advert.Priced = advert.Offers+o.ID, advert.Priced || priceOf(o.asks.Ideal) > 0
	}
	text, _ := json.Marshal(advert) // a string and a bool always encode
	return text
}

func (v view) Neighbours(site string) []string {
	return slices.DeleteFunc(sortedKeys(v.sites), func(other string) bool { return v.between(site, other) == nil })
}

func (v view) Boundary() mesh.Boundary { return v.sites[v.self].boundary }

func (v view) Bound(by, site string) (mesh.Bound, bool) {
	if by == site || v.Instance(by) == "" {
		return mesh.Bound{}, false
	}
	return v.sites[by].boundary.Bounds.Of(site)
}

func (v view) Path(from, to string) []string { return v.cheapest([]string{from}, to) }

func (v view) cheapest(path []string, to string) (best []string) {
	at := path[len(path)-1]
	if at == to {
		return slices.Clone(path)
	}
	var least time.Duration
	for _, c := range inOrder(v.cables) {
		if !slices.Contains(c.ends[:], at) || slices.Contains(path, c.other(at)) {
			continue
		}
		found := v.cheapest(append(path, c.other(at)), to)
		if cost, _ := v.PathCost(found); found != nil && (best == nil || cost < least) {
			best, least = found, cost
		}
	}
	return best
}

func (v view) Cost(from, to string) (time.Duration, bool) { return v.PathCost(v.Path(from, to)) }

func (v view) PathCost(path []string) (cost time.Duration, whole bool) {
	for i := 1; i < len(path); i++ {
		c := v.between(path[i-1], path[i])
		if c == nil {
			return 0, false
		}
		cost += c.cost
	}
	return cost, path != nil
}

func spellTerms(terms wire.Agreed) string {
	words := []string{"every message"}
	if terms.Rate > 0 {
		words[0] = fmt.Sprintf("rate %.4g", terms.Rate)
	}
	if terms.Delay > 0 {
		words = append(words, fmt.Sprint("delay ", time.Duration(terms.Delay)))
	}
	if terms.Price > 0 {
		words = append(words, fmt.Sprintf("price %.4g", terms.Price))
	}
	if terms.Bound != "" {
		words = append(words, "only "+terms.Bound)
	}
	return strings.Join(words, ", ")
}

func spellAgreed(all []wire.Agreed) string {
	var each []string
	for _, terms := range all {
		each = append(each, fmt.Sprintf("agreed with %s: %s", terms.Site, spellTerms(terms)))
	}
	return strings.Join(each, "; ")
}

func spellGrant(w Serve) string { return fmt.Sprintf("%s-%d", w.Consumer, w.Feed) }

func spellServe(w Serve) string {
	text := fmt.Sprintf("%s: %s (%s) of %s", spellGrant(w), w.Item.Kind, w.Item.Filter, w.Origin)
	switch {
	case w.Link == 0:
		return text + ", cut off"
	case w.Item.Kind == Thinned:
		text += fmt.Sprintf(", rate %.4g", w.Rate)
	}
	if w.Hold > 0 {
		text += fmt.Sprint(", hold ", w.Hold)
	}
	return text
}

func spellNote(n Note, attached int) string {
	switch {
	case n.Propose != nil:
		p := n.Propose
		text := fmt.Sprintf("propose %d: %s (%s) of %s, %s", p.ID, p.Carry, p.Filter, p.Origin, spellTerms(agreed("", p.Terms)))
		if p.Upgrade != 0 {
			text += fmt.Sprint(", to upgrade ", p.Upgrade)
		}
		if p.Offer != "" {
			text += ", by name"
		}
		if p.Resume {
			text += ", resuming"
		}
		return text
	case n.Answer != nil && n.Answer.Terms == nil:
		return strings.TrimSpace(fmt.Sprintf("%s %d: %s %s", n.Answer.Kind, n.Answer.ID, n.Answer.Outcome, n.Answer.Reason))
	case n.Answer != nil && n.Answer.Menu != nil:
		var quotes []string
		for _, q := range n.Answer.Menu {
			quotes = append(quotes, spellTerms(agreed("", q.Terms)))
		}
		return fmt.Sprintf("quote %d: %s", n.Answer.ID, strings.Join(quotes, " | "))
	case n.Repriced != nil:
		return fmt.Sprintf("reprice %d: %g", n.Repriced.Feed, n.Repriced.Price)
	case n.Answer != nil:
		return fmt.Sprintf("%s %d: %s", n.Answer.Kind, n.Answer.ID, spellTerms(agreed("", n.Answer.Terms)))
	case n.Lower != nil:
		return fmt.Sprintf("lower %d: %s", n.Lower.Feed, spellTerms(agreed("", n.Lower.Terms)))
	case n.Release != 0:
		return fmt.Sprint("release ", n.Release)
	case n.Pull != nil && n.Pull.Replay != 0:
		return fmt.Sprintf("pull %d of %s for a replay at %s of (%s)", n.Pull.ID, n.Pull.Origin, n.Pull.Reader, n.Pull.Filter)
	case n.Pull != nil && n.Pull.After == nil:
		return fmt.Sprintf("pull %d of %s for %s, from its end", n.Pull.ID, n.Pull.Origin, n.Pull.Reader)
	case n.Pull != nil:
		return fmt.Sprintf("pull %d of %s for %s, after %d, reminder: %v", n.Pull.ID, n.Pull.Origin, n.Pull.Reader, n.Pull.After.Sequence, n.Pull.Reminder)
	case n.Page != nil:
		return strings.TrimSpace(fmt.Sprintf("page %d: %d messages, up to %d %s", n.Page.ID, attached, n.Page.Next.Sequence, n.Page.Error))
	}
	text, _ := json.Marshal(n) // send has encoded it already
	return string(text)
}
