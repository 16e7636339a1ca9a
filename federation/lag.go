package federation

import (
	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
)

// Lose implements interest.Sink.
func (o *outlet) Lose(_ string, count uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range o.routes {
		if r.link != nil && r.Item.Kind != core.Retained {
			r.lost += count
			o.lossy[r] = struct{}{}
		}
	}
}

// Lose implements interest.Sink, for the grants that relay the origin's messages.
func (in *inlet) Lose(payer string, count uint64) { in.engine.outlet.Lose(payer, count) }

// Keep implements interest.Lent.
func (a *arrival) Keep(m *interest.Message) {
	kept := *a
	kept.Message.Message = m.Message
	m.Via, m.Only = &kept, func(in *interest.Interest) bool {
		kept.inlet.mu.Lock()
		defer kept.inlet.mu.Unlock()
		return kept.wantedBy(in)
	}
}
