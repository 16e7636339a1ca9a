package board

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unique"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/catalogue"
)

// The keys of the board's records.
const (
	taskPrefix  = "task/"
	entryPrefix = "catalogue/"
	logPrefix   = "log/"
	totalsKey   = "tally"
)

// take decodes and removes the records under a prefix.
func take[T any](stored map[string][]byte, prefix string) ([]T, error) {
	var all []T
	for key, encoded := range stored {
		if strings.HasPrefix(key, prefix) {
			var value T
			if err := json.Unmarshal(encoded, &value); err != nil {
				return nil, fmt.Errorf("read the market's record %q: %w", key, err)
			}
			all = append(all, value)
			delete(stored, key)
		}
	}
	return all, nil
}

func (b *Board) restore(stored map[string][]byte) error {
	tasks, err := take[*Task](stored, taskPrefix)
	if err = cmp.Or(err, b.restoreCatalogue(stored), b.log.restore(stored)); err != nil {
		return err
	}
	slices.SortFunc(tasks, earlier)
	for _, t := range tasks {
		t.Rare, t.alarmAt, t.price = cmp.Or(t.Rare, nothingRare), -1, t.Terms.Price
		t.visit(b.now)
		t.Owner, t.State = unique.Make(t.Owner).Value(), unique.Make(t.State).Value()
		b.stamp = max(b.stamp, t.Stamp)
		b.remember(t)
		b.count(t, +1)
		if !t.isLive() {
			b.ended = append(b.ended, ending{t, t.Since})
		}
	}
	slices.SortStableFunc(b.ended, func(x, y ending) int { return cmp.Compare(x.at, y.at) })
	// Offers come first, because requests may use their words.
	for _, offers := range []bool{true, false} {
		for _, t := range tasks {
			if t.Offer == offers {
				b.restoreTask(t)
			}
		}
	}
	// The clock may have moved a price while nobody was matching, and only a turn shows whom a policy holds back.
	b.giveTurns(slices.DeleteFunc(tasks, func(t *Task) bool {
		return t.price == t.Terms.Price && !t.lastCall && (t.Offer || !b.catalogue.HasPolicies())
	}))
	return nil
}

func (b *Board) restoreTask(t *Task) {
	for _, d := range t.Deals {
		d.task, b.stamp = t, max(b.stamp, d.Stamp)
		b.track(d)
	}
	if t.State != wire.TaskOpen {
		b.setAlarm(t)
		return
	}
	s, err := b.shapeOf(t)
	if err != nil {
		b.end(t, wire.TaskFailed, err.Error())
		return
	}
	b.enter(t, s)
	if t.Circle {
		b.roam(t)
	}
}

func (b *Board) restoreCatalogue(stored map[string][]byte) error {
	entries, err := take[client.MarketEntry](stored, entryPrefix)
	if err != nil {
		return err
	}
	slices.SortFunc(entries, func(x, y client.MarketEntry) int { return x.Time.Compare(y.Time) })
	for _, entry := range entries {
		e, err := catalogue.Check(entry)
		if err == nil {
			err = b.catalogue.Add(e)
		}
		if err != nil {
			return fmt.Errorf("read the market's %s %q: %w", entry.Kind, entry.Name, err)
		}
		b.stamp = max(b.stamp, entry.Time.UnixNano())
	}
	return nil
}

func (l *eventLog) restore(stored map[string][]byte) (err error) {
	if encoded, found := stored[totalsKey]; found {
		if err := json.Unmarshal(encoded, &l.totals); err != nil {
			return fmt.Errorf("read the market's totals: %w", err)
		}
	}
	l.stored = l.totals.Through
	if l.groups, err = take[[]client.MarketEvent](stored, logPrefix); err != nil {
		return err
	}
	slices.SortFunc(l.groups, func(x, y []client.MarketEvent) int { return cmp.Compare(x[0].Number, y[0].Number) })
	for _, group := range l.groups {
		l.kept += len(group)
		for _, event := range group {
			if event.Number > l.stored {
				l.totals.count(event)
			}
		}
	}
	return nil
}
