package door

import (
	"github.com/coppice-mq/coppice/internal/door/rules"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// SetRules replaces what the config says of payloads, from the next message on.
func (d *Door) SetRules(next *rules.Set) { d.rules.Store(next) }

// Rules returns what the config says of payloads, for whatever takes in messages by another way than frames.
func (d *Door) Rules() *rules.Set { return d.rules.Load() }

// label writes into each message the media type that the config gives it, so that it is read alike wherever it goes.
func label(given *rules.Set, frames []raw.Frame) {
	typed := given.HasTypes()
	for i := range frames {
		if f := &frames[i]; (typed || len(f.Header) > 0) && f.Subscription != kindCredit {
			f.Header = given.Label(published(f))
		}
	}
}
