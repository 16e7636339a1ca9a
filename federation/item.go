package federation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/thin"
)

// A kind is how a feed carries its messages.
type kind string

const (
	// A complete feed carries every match as it happens, and serves any narrower filter.
	complete kind = "complete"
	// A thinned feed may have dropped what a narrower filter wants, so it serves only its own.
	thinned kind = "thinned"
	// A retained feed is read in pages from the origin's stream, for durable interests.
	fromStream kind = "retained"
)

// An item is what a feed carries, whatever its terms.
type item struct {
	kind   kind
	filter *filter.Filter
	per    []filter.Field
	// key is equal for items that are the same.
	key string

	// The engine's data lock guards what reads the per fields.
	matcher *sorter.Matcher[struct{}]
	slots   []filter.Slot
	scratch []byte
}

func newItem(k kind, f *filter.Filter, per []filter.Field) *item {
	if k != thinned {
		per = nil
	}
	return &item{kind: k, filter: f, per: per, key: fmt.Sprintf("%s %q %s", k, per, f.Canonical())}
}

// keyOf returns the key by which a message is thinned. It is valid until the next call.
func (it *item) keyOf(m filter.Message, limits filter.Limits) []byte {
	if len(it.per) == 0 {
		return nil
	}
	if it.matcher == nil {
		it.matcher = sorter.NewMatcher[struct{}](limits, nil) // it has no filters
		for _, field := range it.per {
			it.slots = append(it.slots, it.matcher.Watch(field))
		}
	}
	_, _ = it.matcher.Match(m) // the sorter has read it already
	it.scratch = it.scratch[:0]
	for _, slot := range it.slots {
		it.scratch = thin.AppendKey(it.scratch, it.matcher.Value(slot))
	}
	return it.scratch
}

// A kept message is the latest of its key.
type kept struct {
	batch.Message
	// sentTo lists the neighbours that have had it. Whatever wants it beyond them took it then.
	sentTo []*peer
}

// latest holds the newest message of each key of a thinned item. Thinning
// reorders keys, so only this can tell a repeat after a change of feed or path.
type latest struct {
	byKey map[string]*kept
	bytes int
}

// stale reports whether m, or a later message of its key, has been seen.
func (l *latest) stale(key []byte, m *batch.Message) bool {
	seen := l.byKey[string(key)]
	return seen != nil && seen.Sequence >= m.Sequence && seen.Source.Epoch == m.Source.Epoch
}

func (l *latest) keep(key string, k *kept) {
	if l.byKey == nil {
		l.byKey = map[string]*kept{}
	}
	if old := l.byKey[key]; old != nil {
		l.bytes -= len(key) + batch.Size(old.Message.Message)
	}
	l.byKey[key] = k
	if l.bytes += len(key) + batch.Size(k.Message.Message); len(l.byKey) <= thin.MaxKeys && l.bytes <= thin.MaxBytes {
		return
	}
	for _, key := range l.keys()[:len(l.byKey)/2] {
		l.bytes -= len(key) + batch.Size(l.byKey[key].Message.Message)
		delete(l.byKey, key)
	}
}

// keys returns the keys, from the one that has been quiet longest.
func (l *latest) keys() []string {
	return slices.SortedFunc(maps.Keys(l.byKey), func(a, b string) int { return cmp.Compare(l.byKey[a].Sequence, l.byKey[b].Sequence) })
}

func cloneMessage(m filter.Message) filter.Message {
	return filter.Message{Subject: m.Subject, Header: slices.Clone(m.Header), Payload: slices.Clone(m.Payload)}
}
