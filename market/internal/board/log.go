package board

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	keptEvents = 50_000
	// The totals are stored only every so many events, and after a restart catch up from the log.
	totalsEvery = 2000
	mostTopics  = 1000
	topShown    = 20
)

// An eventLog holds the latest events, in the groups in which they were stored, and totals of all there ever were.
type eventLog struct {
	groups [][]client.MarketEvent
	kept   int
	totals totals
	// stored is the last event in the stored totals.
	stored uint64
}

type totals struct {
	Through uint64           `json:"through"`
	Events  map[string]int64 `json:"events"`
	Topics  map[string]int64 `json:"topics"`
	Volume  client.Credits   `json:"volume"`
}

func (b *Board) record(t *Task, kind string, price client.Credits) {
	event := client.MarketEvent{Time: b.time(), Event: kind, Task: t.ID, Side: t.side(), Owner: t.shown(), Price: price}
	if !t.discreet() && (kind == t.side() || kind == wire.EventRevised || kind == wire.EventDeal) {
		event.Items = t.items()
	}
	b.changes.Events = append(b.changes.Events, event)
}

func (b *Board) recordDeal(d *Deal, kind string) {
	b.record(d.task, kind, d.price())
	event := &b.changes.Events[len(b.changes.Events)-1]
	event.Deal = d.ID
	for _, sale := range d.Sales {
		event.Sellers = append(event.Sellers, sale.shown())
	}
}

func groupKey(group []client.MarketEvent) string {
	return logPrefix + strconv.FormatUint(group[0].Number, 10)
}

// add numbers events, and returns the records that store them and drop the oldest.
func (l *eventLog) add(events []client.MarketEvent) (records []Record) {
	if len(events) == 0 {
		return nil
	}
	for i := range events {
		events[i].Number = l.totals.Through + 1
		l.totals.count(events[i])
	}
	l.groups, l.kept = append(l.groups, events), l.kept+len(events)
	records = append(records, Record{groupKey(events), events})
	if l.totals.Through-l.stored >= totalsEvery {
		l.stored, records = l.totals.Through, append(records, Record{totalsKey, &l.totals})
	}
	for l.kept-len(l.groups[0]) >= keptEvents {
		records, l.kept = append(records, Record{Key: groupKey(l.groups[0])}), l.kept-len(l.groups[0])
		l.groups[0], l.groups = nil, l.groups[1:]
	}
	return records
}

func (t *totals) count(event client.MarketEvent) {
	t.Through = event.Number
	t.Events[event.Event]++
	switch event.Event {
	case wire.DealPaid:
		t.Volume += event.Price
	case wire.MarketRequest:
		for _, item := range event.Items {
			t.Topics[strings.Clone(item[:min(len(item), maxName)])]++
		}
	}
	if len(t.Topics) > 2*mostTopics {
		for _, cold := range t.topics()[mostTopics:] {
			delete(t.Topics, cold.Item)
		}
	}
}

// topics returns the hottest first.
func (t *totals) topics() []client.MarketTopic {
	topics := make([]client.MarketTopic, 0, len(t.Topics))
	for item, requests := range t.Topics {
		topics = append(topics, client.MarketTopic{Item: item, Requests: requests})
	}
	slices.SortFunc(topics, func(x, y client.MarketTopic) int {
		return cmp.Or(cmp.Compare(y.Requests, x.Requests), strings.Compare(x.Item, y.Item))
	})
	return topics
}

// Log returns events, oldest first.
func (b *Board) Log(v Viewer, ask client.MarketLog) []client.MarketEvent {
	limit, through := min(limitOf(ask.Limit), 1000), b.log.totals.Through
	after := through - min(through, uint64(limit))
	if ask.After != nil {
		after = *ask.After
	}
	events := node.NewPage[client.MarketEvent](limit, node.ReplyBytes)
	for _, group := range b.log.groups {
		if group[len(group)-1].Number <= after {
			continue
		}
		for _, event := range group {
			if event.Number <= after {
				continue
			}
			if shown, visible := b.showEvent(v, event); visible && !events.Add(shown) {
				return events.Items
			}
		}
	}
	return events.Items
}

// Public returns an event as anyone may see it where there are logins.
func Public(event client.MarketEvent) client.MarketEvent {
	event.Owner, event.Sellers = "", nil
	return event
}

// showEvent gives a task's owner all of an event, and a seller the buyer and itself.
func (b *Board) showEvent(v Viewer, event client.MarketEvent) (shown client.MarketEvent, visible bool) {
	t, d := b.tasks[event.Task], b.deals[event.Deal]
	switch {
	case !b.hides(v), t != nil && t.Site == "" && t.Owner == v.Name && t.shown() == event.Owner, t == nil && event.Owner == v.Name:
		return event, true
	case d != nil && d.involves(v.Name), slices.Contains(event.Sellers, v.Name):
		event.Sellers = []string{v.Name}
		return event, true
	}
	return Public(event), !v.Bounded
}

// ownStats sums up only the viewer's own tasks, and its events as far as the log is kept.
func (b *Board) ownStats(v Viewer) client.MarketStats {
	own := totals{Events: map[string]int64{}, Topics: map[string]int64{}}
	for _, group := range b.log.groups {
		for _, event := range group {
			shown, visible := b.showEvent(v, event)
			if !visible {
				continue
			}
			if d := b.deals[event.Deal]; d != nil {
				shown.Price = d.show(v).Price
			}
			own.count(shown)
		}
	}
	topics := own.topics()
	stats := client.MarketStats{Events: own.Events, Volume: own.Volume, Topics: topics[:min(len(topics), topShown)]}
	left := b.live[v.Name]
	b.byAge.Descend(func(t *Task) bool {
		if t.Owner != v.Name || t.Site != "" || !t.isLive() {
			return left > 0
		}
		left--
		stats.Jobs += int(t.backlog)
		switch {
		case t.State != wire.TaskOpen:
		case !t.Offer:
			stats.Requests++
		case t.standing():
			stats.Offers, stats.Proxies = stats.Offers+1, stats.Proxies+1
		default:
			stats.Offers++
		}
		return left > 0
	})
	return stats
}

// Open counts what is open now.
func (b *Board) Open() client.MarketStats {
	return client.MarketStats{Requests: b.counts.requests, Offers: b.counts.offers, Proxies: b.counts.proxies, Jobs: b.queue.Len()}
}

// Stats sums up the market. An admin also sees the books, and who spends and earns most.
func (b *Board) Stats(v Viewer) client.MarketStats {
	if v.Bounded {
		return b.ownStats(v)
	}
	stats := b.Open()
	stats.Events, stats.Volume = maps.Clone(b.log.totals.Events), b.log.totals.Volume
	topics := b.log.totals.topics()
	stats.Topics = topics[:min(len(topics), topShown)]
	if v.Admin {
		stats.Books, stats.Traders = b.books(), b.traders()
	}
	return stats
}

func (b *Board) traders() []client.MarketTrader {
	all := map[string]client.MarketTrader{}
	note := func(name string, d *Deal, spent, earned, borrowed client.Credits) {
		t := all[name]
		t.Name = name
		switch d.State {
		case wire.DealPaid:
			t.Deals, t.Spent, t.Earned, t.Borrowed = t.Deals+1, t.Spent+spent, t.Earned+earned, t.Borrowed+borrowed
		case wire.DealReleased:
			t.Released++
		}
		all[name] = t
	}
	for _, d := range b.deals {
		note(d.task.who(), d, d.price(), 0, d.Loan)
		for _, sale := range d.Sales {
			note(atSite(sale.Seller, sale.Site), d, 0, sale.Price, 0)
		}
	}
	traders := slices.SortedFunc(maps.Values(all), func(x, y client.MarketTrader) int {
		return cmp.Or(cmp.Compare(y.Spent+y.Earned, x.Spent+x.Earned), strings.Compare(x.Name, y.Name))
	})
	return traders[:min(len(traders), topShown)]
}
