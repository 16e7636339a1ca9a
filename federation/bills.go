package federation

import (
	"context"
	"time"

	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/loop"
)

// postBills posts what the feeds have cost, now and then and once more at the end.
func (e *engine) postBills(ctx context.Context) {
	for loop.Rest(ctx, e.policy.Load().Settle) {
		e.post(ctx)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	e.post(ctx)
}

func (e *engine) post(ctx context.Context) {
	e.mu.Lock()
	e.site.Advance(time.Now())
	bills := e.site.Bills()
	e.mu.Unlock()
	for _, bill := range bills {
		transfer := ledger.Transfer{Key: bill.Key, From: ledger.Links, To: ledger.Site(bill.Site), Amount: bill.Cents, Memo: bill.Memo}
		if bill.Earned {
			transfer.From, transfer.To = transfer.To, transfer.From
		}
		if err := e.node.Ledger.Transfer(ctx, transfer); err != nil {
			e.node.Log.Warn("could not post to the ledger", "memo", bill.Memo, "cents", bill.Cents, "error", err)
			continue
		}
		e.mu.Lock()
		e.site.Posted(bill)
		e.mu.Unlock()
	}
}
