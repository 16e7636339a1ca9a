package federation

import (
	"context"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/loop"
)

// postSpacing is the least time between two postings, however often prices change.
const postSpacing = 100 * time.Millisecond

// books is the ledger as the core reads it.
type books struct{ *ledger.Ledger }

// Funds implements core.Books.
func (b books) Funds(login string) (cents int64, known bool) {
	known = b.Peek(func(book *ledger.Book) { cents = book.Account(login).Available })
	return cents, known
}

// Owed implements core.Books.
func (b books) Owed(site string, unposted int64) (cents int64, known bool) {
	known = b.Peek(func(book *ledger.Book) {
		book.Pledge(site, ledger.ForFeeds, unposted-book.Pledged(site, ledger.ForFeeds))
		cents = book.Owed(site) - unposted
	})
	return cents, known
}

// postBills posts what the feeds have cost: now and then, when a price begins or ends, and once more at the end.
func (e *engine) postBills(ctx context.Context) {
	for ctx.Err() == nil {
		e.post(ctx)
		e.squareUp(ctx)
		settle := e.policy.Load().Settle
		loop.Rest(ctx, min(settle, postSpacing))
		loop.Sleep(ctx, max(settle-postSpacing, 0), e.billsDue)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	e.post(ctx)
}

func (e *engine) post(ctx context.Context) {
	e.posting.Lock()
	defer e.posting.Unlock()
	e.step(e.site.Audit) // so that nobody is billed beyond its means
	e.mu.Lock()
	bills, spendings := e.site.Bills(), e.site.Spendings()
	e.mu.Unlock()
	if len(bills)+len(spendings) == 0 {
		return
	}
	var posted []core.Bill
	err := e.node.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		now := time.Now()
		for _, spending := range spendings {
			tab := tx.Book.Tab(spending.Site)
			if tab.Peak == 0 {
				tab.Since = now
			}
			tab.Peak = max(tab.Peak, spending.Peak)
			tx.SetTab(spending.Site, tab)
		}
		posted = posted[:0]
		for _, bill := range bills {
			if err := postBill(tx, now, bill); err != nil {
				e.node.Log.Warn("could not post to the ledger", "memo", bill.Memo, "cents", bill.Cents, "error", err)
			} else {
				posted = append(posted, bill)
			}
		}
		return nil
	})
	if err != nil {
		e.node.Log.Warn("could not post to the ledger", "bills", len(bills), "error", err)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, bill := range posted {
		e.site.Posted(bill)
	}
}

func postBill(tx *ledger.Tx, now time.Time, bill core.Bill) error {
	if tx.Book.Has(bill.Key) {
		return nil
	}
	transfer := ledger.Transfer{Key: bill.Key, From: ledger.Links, To: ledger.Site(bill.Name), Amount: bill.Cents, Memo: bill.Memo}
	tab := tx.Book.Tab(bill.Name)
	switch bill.Kind {
	case core.Used: // the login may have spent its credits meanwhile
		transfer.From, transfer.To, transfer.Amount = bill.Name, ledger.Links, min(bill.Cents, tx.Book.Account(bill.Name).Available)
		return tx.Book.Transfer(now, transfer)
	case core.Earned:
		transfer.From, transfer.To = transfer.To, transfer.From
		tab.Earned += bill.Cents
		tx.Book.Pledge(bill.Name, ledger.ForFeeds, -tx.Book.Pledged(bill.Name, ledger.ForFeeds))
	case core.Spent:
		tab.Spent += bill.Cents
	}
	if err := tx.Book.Transfer(now, transfer); err != nil {
		return err
	}
	tx.SetTab(bill.Name, tab)
	return nil
}
