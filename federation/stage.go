package federation

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A declaration names an interest whose acknowledgement waits for the other sites.
type declaration struct {
	ID     string `json:"id"`
	Source string `json:"source"`
}

// A verdict is what the other sites made of a declaration.
type verdict struct {
	Agreed   []wire.Agreed `json:"agreed,omitempty"`
	Refusals []string      `json:"refusals,omitempty"`
	Warnings []string      `json:"warnings,omitempty"`
}

// stage holds a declaration until every reachable site has answered. It fails
// only if the subscriber set terms and no site would meet them: one site's
// prices must not keep a plain subscriber from the messages of the rest.
func (f *service) stage(ctx context.Context, in *interest.Interest, reply *wire.Declared) error {
	if in.Local || in.Space != wire.Events && in.Space != wire.Durables {
		return nil
	}
	v, err := f.await(ctx, declaration{in.ID, in.Source})
	if err != nil && !offDuty(err) {
		v.Warnings = []string{"other sites may not be serving the interest yet: " + err.Error()}
	}
	terms := in.Terms
	if len(v.Refusals) > 0 && len(v.Agreed) == 0 && (terms.Rate > 0 || terms.Delay > 0 || terms.Price > 0) {
		return wire.Errorf(wire.CodeConflict, "%s. Widen the terms, or use --local for this site's messages alone", strings.Join(v.Refusals, ". "))
	}
	reply.Agreed = v.Agreed
	reply.Warnings = append(append(reply.Warnings, v.Refusals...), v.Warnings...)
	return nil
}

func (e *engine) await(ctx context.Context, d declaration) (verdict, error) {
	for began := time.Now(); ; {
		e.mu.Lock()
		e.catchUp()
		var moved chan struct{}
		v, longest, waiting := verdict{}, time.Duration(0), false
		if in := e.table.Get(d.ID); in == nil || in.Source != d.Source {
			waiting = e.following.Load() && e.hub != nil // it is on its way from another node
		} else if e.wants[d.ID] != nil {
			e.unlock() // which begins its negotiations
			e.mu.Lock()
		}
		if w := e.wants[d.ID]; w != nil && !waiting {
			if v, longest, waiting = e.judge(w); waiting && w.moved == nil {
				w.moved = make(chan struct{})
			}
			moved = w.moved
		}
		e.unlock()
		if !waiting || time.Since(began) > e.policy.Load().Patience+ticksPerHop/2*longest {
			return v, nil
		}
		select {
		case <-moved:
		case <-time.After(beat):
		case <-ctx.Done():
			return v, ctx.Err()
		case <-e.ctx.Done():
			return v, node.ErrOffDuty
		}
	}
}

// judge says how a want stands, whether some site has yet to answer, and the longest round trip to such a site.
func (e *engine) judge(w *want) (v verdict, longest time.Duration, waiting bool) {
	for _, c := range w.sortedClaims() {
		o := c.origin
		switch {
		case c.served() && (c.item.kind != fromStream || o.puller != nil && o.puller.placed):
			if v.Agreed = append(v.Agreed, agreed(o.name, c.terms)); w.durable() && c.item.kind != fromStream {
				v.Warnings = append(v.Warnings, fmt.Sprintf(
					"site %s retains nothing, so what it publishes during an outage is lost; start it with --retain", o.name))
			}
		case c.refused != "":
			v.Refusals = append(v.Refusals, fmt.Sprintf("site %s: %s", o.name, c.refused))
		case o.offers():
			cost, _ := e.view.Cost(e.site, o.name)
			longest, waiting = max(longest, cost), true
			v.Warnings = append(v.Warnings, strings.TrimSuffix(
				fmt.Sprintf("site %s has not agreed yet, and its messages start when it does: %s", o.name, c.pending), ": "))
		}
	}
	return v, longest, waiting
}
