package tap

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh/packed"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
)

// The tests of whole clusters are in package broker.

type payloads []string

func (p *payloads) Take(m *interest.Message, _ []*interest.Interest) {
	*p = append(*p, string(m.Payload))
}

func (p *payloads) Lose(payer string, _ uint64) { *p = append(*p, "lost for "+payer) }

func TestAHubTakesOnlyWholeRunsAndNoticesEachLossOnce(t *testing.T) {
	for name, c := range map[string]struct {
		// Three messages are sent in two pieces each, and the pieces are numbered from 1.
		arrive []uint64
		misses misses
		want   []string
		missed bool
	}{
		"nothing is lost":           {[]uint64{1, 2, 3, 4, 5, 6}, misses{}, []string{"a", "b", "c"}, false},
		"a first piece is lost":     {[]uint64{1, 2, 4, 5, 6}, misses{}, []string{"a", "c"}, true},
		"the middle of two is lost": {[]uint64{1, 4, 5, 6}, misses{}, []string{"c"}, true},
		"the hub began late":        {[]uint64{4, 5, 6}, misses{}, []string{"c"}, true},
		"the node started again":    {[]uint64{1, 2, 3, 1, 2}, misses{}, []string{"a", "a"}, true},
		"its sorter dropped some":   {[]uint64{1, 2}, misses{Unsent: 5}, []string{"a"}, true},
		"it lost the holder":        {[]uint64{1, 2}, misses{Route: 3}, []string{"a"}, true},
	} {
		t.Run(name, func(t *testing.T) {
			var got payloads
			holder := &node.Node{Name: "holder", Kernel: node.Kernel{Interests: new(interest.Table)}}
			h := &Hub{node: holder, sink: &got, members: map[string]*member{}}
			for _, number := range c.arrive {
				run := batch.AppendBody(packed.Uint(packed.Int(nil, 0), 0), filter.Message{Payload: []byte{"aabbcc"[number-1]}})
				run = batch.AppendTime(run, time.Time{})
				from, to := 0, 2
				if number%2 == 0 {
					from, to = 2, len(run)
				}
				h.receive(append(pieceHead("other", number, from, len(run)), run[from:to]...))
			}
			r := report{Node: "other", Piece: c.arrive[len(c.arrive)-1], misses: c.misses}
			if missed := h.hasMissed(t.Context(), r); !slices.Equal(got, c.want) || missed != c.missed || h.hasMissed(t.Context(), r) {
				t.Errorf("took %q, and missed is %v", got, missed)
			}
			r.Piece++
			over, cancel := context.WithCancel(t.Context())
			cancel()
			if !h.hasMissed(over, r) {
				t.Error("a last piece that never came is no loss")
			}
		})
	}
}
