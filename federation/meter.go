package federation

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/negotiation"
)

// A meter totals the feeds with one neighbour, over all its links.
type meter struct {
	sent, received, proposals, late, lost, excess atomic.Uint64
	// The engine's mu guards these.
	earned, spent accrual
}

// An accrual turns prices by the hour into an amount.
type accrual struct {
	hourly, total float64
	feeds         int
	until         time.Time
	// posted is the cents that are in the ledger, and posting those in it once the transfer under way is.
	posted, posting int64
}

// change replaces one commitment's terms by others. Either may be nil.
func (a *accrual) change(from, to negotiation.Proposal) {
	a.credits()
	if from != nil {
		a.hourly, a.feeds = a.hourly-from[issuePrice], a.feeds-1
	}
	if to != nil {
		a.hourly, a.feeds = a.hourly+to[issuePrice], a.feeds+1
	}
	if a.feeds == 0 {
		a.hourly = 0 // rounding must not leave a trickle
	}
}

// credits returns the amount so far.
func (a *accrual) credits() float64 {
	now := time.Now()
	if a.hourly > 0 {
		a.total += a.hourly * now.Sub(a.until).Hours()
	}
	a.until = now
	return a.total
}

func (e *engine) meter(site string) *meter {
	const most = 4096
	if len(e.meters) >= most {
		maps.DeleteFunc(e.meters, func(site string, m *meter) bool {
			return e.node.Mesh.Link(site) == nil && m.earned.settled() && m.spent.settled()
		})
	}
	if e.meters[site] == nil {
		e.meters[site] = new(meter)
	}
	return e.meters[site]
}

func (a *accrual) cents() int64 { return int64(math.Floor(a.credits() * 100)) }

func (a *accrual) settled() bool { return a.feeds == 0 && a.cents() == a.posted }

// settleAccounts posts what has accrued, now and then and once more at the end.
func (e *engine) settleAccounts() {
	const lastChance = 2 * time.Second
	for e.ctx.Err() == nil {
		select {
		case <-time.After(e.policy.Load().Settle):
			e.post(e.ctx)
		case <-e.ctx.Done():
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(e.ctx), lastChance)
	defer cancel()
	e.post(ctx)
}

func (e *engine) post(ctx context.Context) {
	e.mu.Lock()
	meters := maps.Clone(e.meters)
	e.mu.Unlock()
	for _, site := range slices.Sorted(maps.Keys(meters)) {
		e.postAccrual(ctx, &meters[site].earned, ledger.Site(site), ledger.Links, "feeds to site "+site)
		e.postAccrual(ctx, &meters[site].spent, ledger.Links, ledger.Site(site), "feeds from site "+site)
	}
}

// postAccrual repeats a failed transfer under the same key, so that none is applied twice.
func (e *engine) postAccrual(ctx context.Context, a *accrual, from, to, memo string) {
	e.mu.Lock()
	if a.posting == a.posted {
		a.posting = a.cents()
	}
	amount, key := a.posting-a.posted, fmt.Sprintf("%s/%s/%d", memo, e.self.source.Epoch, a.posting)
	e.mu.Unlock()
	if amount == 0 {
		return
	}
	if err := e.node.Ledger.Transfer(ctx, ledger.Transfer{Key: key, From: from, To: to, Amount: amount, Memo: memo}); err != nil {
		e.log.Warn("could not post to the ledger", "memo", memo, "cents", amount, "error", err)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	a.posted = a.posting
}
