package federation

import (
	"cmp"
	"maps"
	"slices"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/thin"
)

// A kept message is the latest of its key.
type kept struct {
	batch.Message
	// sentOn lists the links that have had it. Whatever wants it beyond them took it then.
	sentOn []*link
}

// latest holds the newest message of each key of a thinned item. Thinning reorders keys, so only this can tell a repeat
// after a change of feed or path.
type latest struct {
	byKey map[string]*kept
	bytes int
	// reader has no filters, and reads the fields of the key into slots.
	reader *sorter.Matcher[struct{}]
	slots  []filter.Slot
}

func newLatest(per []filter.Field, limits filter.Limits) *latest {
	l := &latest{byKey: map[string]*kept{}}
	if len(per) > 0 {
		l.reader = sorter.NewMatcher[struct{}](limits, nil)
	}
	for _, field := range per {
		l.slots = append(l.slots, l.reader.Watch(field))
	}
	return l
}

// keyOf returns a message's key, and whether it is the newest with that key.
func (l *latest) keyOf(m *batch.Message) (key string, fresh bool) {
	spelled := make([]byte, 0, 64)
	if l.reader != nil {
		_, _ = l.reader.Match(m.Message) // the sorter has read it already
	}
	for _, slot := range l.slots {
		spelled = thin.AppendKey(spelled, l.reader.Value(slot))
	}
	key = string(spelled)
	return key, l.isNew(key, m)
}

func (l *latest) isNew(key string, m *batch.Message) bool {
	seen := l.byKey[key]
	return seen == nil || seen.Sequence < m.Sequence || seen.Source.Epoch != m.Source.Epoch
}

func (l *latest) keep(key string, k *kept) {
	l.drop(key)
	l.byKey[key] = k
	l.bytes += len(key) + batch.Size(k.Message.Message)
	if len(l.byKey) > thin.MaxKeys || l.bytes > thin.MaxBytes {
		for _, key := range l.keys()[:len(l.byKey)/2] {
			l.drop(key)
		}
	}
}

func (l *latest) len() int {
	if l == nil {
		return 0
	}
	return len(l.byKey)
}

func (l *latest) drop(key string) {
	if old := l.byKey[key]; old != nil {
		l.bytes -= len(key) + batch.Size(old.Message.Message)
		delete(l.byKey, key)
	}
}

// keys returns the keys, from the one that has been quiet longest.
func (l *latest) keys() []string {
	return slices.SortedFunc(maps.Keys(l.byKey), func(a, b string) int { return cmp.Compare(l.byKey[a].Sequence, l.byKey[b].Sequence) })
}
