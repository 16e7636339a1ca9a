package core

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/negotiation"
)

const (
	// maxSeeking bounds the negotiations under way with one origin.
	maxSeeking = 4096
	// refusedRetry is how long a refusal stands, unless the origin or the path changes first.
	refusedRetry = 30 * time.Second
)

// consuming is a Site's state as it serves its own interests.
type consuming struct {
	// wants, unreported and awaited are keyed by the ID of an interest. awaited holds since when.
	wants, unreported map[string]*want
	awaited           map[string]time.Time
	retries           map[uint64]*claim
	// consumers counts the wants with a bound claim. Each takes a slot.
	consumers, durables int
	outcomes            map[string]uint64
	// stale says that the stored positions are to be dropped, and dropping that the caller is at it.
	stale, dropping bool
}

// A want is an interest of this site that other sites should serve.
type want struct {
	id     string
	in     *interest.Interest
	items  map[Kind]*Item
	claims map[string]*claim // by origin
	bound  int
	// told is what the subscriber was last told.
	told []wire.Agreed
	// answered says that its declaration has been acknowledged.
	answered bool
	// history is the want for its past, if it replays, and live is set in that one. unreplayed says what is left out of it.
	history, live *want
	unreplayed    []string
}

func (w *want) durable() bool { return w.in.Space == wire.Durables }

// itemFor returns what the want needs of an origin.
func (w *want) itemFor(o *origin) *Item {
	kind := Complete
	if w.live != nil || w.durable() && o.advert.Retains {
		kind = Retained
	} else if !w.durable() && w.in.Terms.Rate > 0 {
		kind = Thinned
	}
	if w.items[kind] == nil {
		w.items[kind] = newItem(kind, w.in.Filter, w.in.Per)
	}
	return w.items[kind]
}

// A claim is a want's use of one origin.
type claim struct {
	share
	id   uint64
	want *want
	// wanted is the item to get. The one in share stays in use until it is agreed.
	wanted *Item
	// refused says why the origin will not supply wanted, and pending why there is no answer yet.
	refused, pending string
	queued, resume   bool
	backoff          loop.Backoff
	retryAt          time.Time
	// counted is how the origin's puller has it.
	counted readiness
	// lacked is set to its login's cents, if they were too few for the deal that it would have had.
	lacked *int64
	replay *replay
}

func (c *claim) label() string { return "interest " + cmp.Or(c.want.in.Name, c.name) }

func (c *claim) served() bool { return c.feeds != nil && c.item.key == c.wanted.key }

func (c *claim) ended() bool { return c.want.claims[c.origin.name] != c }

// Declare takes the present state of an interest in the table, which is nil once it has ended.
func (s *Site) Declare(id string, in *interest.Interest) {
	if g := s.grants[id]; g != nil && in != nil && in.Suspended != "" {
		s.passGap(g, gap{Reason: fmt.Sprintf("at site %s, %s", s.config.Name, in.Suspended), Ended: true, Barred: true})
	}
	w := s.wants[id]
	wanted := in != nil && !in.Local && in.Suspended == "" && (in.Space == wire.Durables || in.Space == wire.Events && in.Sink == nil)
	if !wanted {
		if w != nil {
			s.unwant(w)
		}
		return
	}
	switch {
	case w == nil:
		w = s.newWant(in)
	case w.in.Filter == in.Filter:
		if in.Subscribers > w.in.Subscribers { // the newcomer has not heard
			for _, c := range inOrderIf(w.claims, func(c *claim) bool { return !c.served() && c.refused != "" }) {
				s.tellRefusal(c)
			}
		}
		w.in = in
		return
	}
	for each := w; each != nil; each = each.history {
		if each == w {
			each.in = in
		} else { // it keeps the start of the replay, which the table forgets
			changed := *each.in
			changed.Filter, each.in = in.Filter, &changed
		}
		each.items = map[Kind]*Item{}
		for _, o := range inOrder(s.origins) {
			s.claim(each, o)
		}
	}
}

func (s *Site) newWant(in *interest.Interest) *want {
	w := &want{id: in.ID, in: in, claims: map[string]*claim{}}
	s.wants[w.id] = w
	if w.durable() {
		s.durables++
	}
	// One that has started was declared to another lease holder, and may have had some of its past.
	if !in.Replay.Since.IsZero() && !in.Started && !w.durable() {
		s.beginHistory(w)
	}
	return w
}

func (s *Site) unwant(w *want) {
	if w.history != nil {
		s.unwant(w.history)
	}
	for _, c := range inOrder(w.claims) {
		s.unclaim(c)
	}
	delete(s.wants, w.id)
	if w.durable() {
		s.durables--
		s.ReviewPositions()
	}
	if len(s.wants) == 0 { // lets go of the room that a crowd of interests left behind
		s.wants = map[string]*want{}
	}
}

// claim sees to it that a want has, or seeks, what it needs of an origin.
func (s *Site) claim(w *want, o *origin) {
	c := w.claims[o.name]
	if c == nil && (!o.offers() || w.live != nil) {
		return
	}
	if c == nil {
		c = s.newClaim(w, o)
	}
	if wanted := w.itemFor(o); c.wanted == nil || c.wanted.key != wanted.key {
		s.stopSeeking(c)
		c.wanted = wanted
	}
	c.refused, c.backoff = "", loop.Backoff{First: 50 * time.Millisecond, Last: 2 * time.Second, Random: s.config.Random}
	s.enqueue(c)
}

func (s *Site) newClaim(w *want, o *origin) *claim {
	c := &claim{share: share{name: w.id, origin: o}, id: s.newID(), want: w}
	if w.in.Owner != "" && s.config.Logins() {
		c.user = user{payer: w.in.Owner, login: true}
	}
	w.claims[o.name] = c
	return c
}

func (s *Site) unclaim(c *claim) {
	if c.replay != nil {
		delete(c.origin.replays, c.id)
		s.do(Replayed{Interest: c.want.in.ID, Origin: c.origin.name})
	}
	delete(c.want.claims, c.origin.name)
	delete(s.retries, c.id)
	s.stopSeeking(c)
	s.bind(c, deal{}, nil)
	s.changed(c)
}

func (s *Site) stopSeeking(c *claim) {
	if c.seek != nil && c.seek.full != nil {
		c.origin.seeking--
	}
	c.cancelSeek()
}

func (s *Site) enqueue(c *claim) {
	delete(s.retries, c.id)
	s.changed(c)
	if !c.queued && c.seek == nil && !c.served() {
		c.queued, c.origin.waiting = true, append(c.origin.waiting, c)
	}
}

func (s *Site) retry(c *claim, after time.Duration) {
	c.retryAt, s.retries[c.id] = s.now.Add(after), c
	s.changed(c)
}

// changed brings what is derived from a claim's state up to date.
func (s *Site) changed(c *claim) {
	w := cmp.Or(c.want.live, c.want)
	s.unreported[w.id] = w
	c.origin.puller.recount(c)
}

// seekWaiting begins the negotiations that there is room for, and reports whether there were any.
func (s *Site) seekWaiting(o *origin) (began bool) {
	for len(o.waiting) > 0 && o.seeking < maxSeeking {
		c := o.waiting[0]
		o.waiting[0], o.waiting, c.queued = nil, o.waiting[1:], false
		if c.ended() || c.seek != nil || c.served() || !o.offers() {
			continue
		}
		began = true
		s.negotiate(c)
	}
	return began
}

func (s *Site) negotiate(c *claim) {
	in, limits := c.want.in, limitsOf(c.want.in.Terms, c.wanted.Kind)
	k := &seek{
		talk: talk{
			origin: c.origin, item: c.wanted, resume: c.resume && c.wanted.Kind == Thinned,
			full: func() bool { return c.want.live == nil && c.want.bound == 0 && s.full() },
		},
		strategy: s.policy.strategy(Party{Name: in.Owner, Filter: in.Source, Concession: limits}, patient(limits)),
	}
	cents, known := int64(0), true
	if c.user.login && in.Terms.Price > 0 {
		cents, known = s.funds(c.user.payer)
		k.dearest, k.poor = dearestFor(cents), emptyReason(c.user.payer)
	}
	k.done = func(a answer) {
		c.lacked = nil
		if a.Reason == k.poor && k.poor != "" {
			c.lacked = &cents
		}
		s.sought(c, k.offer, a)
	}
	c.seek = k
	c.origin.seeking++
	if known {
		s.begin(k)
	} else {
		k.done(unsettled("this site's ledger cannot be read just now"))
	}
}

func (s *Site) sought(c *claim, offer string, a answer) {
	s.stopSeeking(c)
	switch {
	case a.Kind == negotiation.Accept:
		c.refused, c.pending, c.resume = "", "", false
		c.backoff.Reset()
		s.bind(c, deal{offer, a.Terms}, a.feeds)
		s.changed(c)
	case a.Retry:
		c.pending = a.Reason
		s.retry(c, c.backoff.Next())
		return
	default:
		first := c.refused == ""
		c.refused = a.Reason
		if first && c.replay == nil && (c.resume || c.want.in.Kind == interest.Where) { // no acknowledgement will say so
			s.log(slog.LevelWarn, "a site will not serve an interest", "site", c.origin.name, "interest", c.name, "reason", a.Reason)
			s.tellRefusal(c)
		}
		s.retry(c, refusedRetry)
	}
	s.outcomes[string(cmp.Or(a.Outcome, "refused"))]++
}

// tellRefusal tells a subscriber that an origin's messages do not come.
func (s *Site) tellRefusal(c *claim) {
	reason := fmt.Sprintf("no messages come from site %s: %s", c.origin.name, c.refused)
	s.do(Notify{c.want.in, c.origin.name, wire.Notice{Kind: wire.NoticeGap, Reason: reason}, true})
}

// bind has feeds serve a claim from now on, or none.
func (s *Site) bind(c *claim, d deal, feeds []*feed) {
	w := c.want
	c.terms, c.need, c.offer = d.terms, d.terms, d.offer
	if c.replay != nil {
		c.item, c.replay.asked = c.wanted, 0
		s.back(c, feeds)
		return
	}
	s.consumers -= min(w.bound, 1)
	w.bound += min(len(feeds), 1) - min(len(c.feeds), 1)
	s.consumers += min(w.bound, 1)

	bind := Bind{Origin: c.origin.name, Interest: w.in, Ended: c.ended()}
	if feeds != nil {
		c.item, bind.Item = c.wanted, c.wanted
		if w.durable() { // the page that is being read may lack its messages
			c.origin.puller.asked = 0
		}
	}
	s.do(bind)
	s.back(c, feeds)
}

// interrupt tells a subscriber of a gap, and seeks another feed if this one has ended.
func (s *Site) interrupt(c *claim, loss gap) {
	if c.item.Kind != Retained || loss.Dismissed && c.replay == nil {
		reason := fmt.Sprintf("messages from site %s may be missing: %s", c.origin.name, loss.Reason)
		s.do(Notify{c.want.in, c.origin.name, wire.Notice{Kind: wire.NoticeGap, Reason: reason, Lost: loss.Lost}, loss.Barred || loss.Dismissed})
	}
	if !loss.Ended {
		return
	}
	s.stopSeeking(c)
	s.bind(c, deal{}, nil)
	c.resume, c.pending = true, loss.Reason
	switch {
	case loss.Dismissed:
		c.refused = loss.Reason
		s.changed(c)
	case loss.Barred:
		c.refused = loss.Reason
		s.retry(c, refusedRetry)
	default:
		s.enqueue(c)
	}
}
