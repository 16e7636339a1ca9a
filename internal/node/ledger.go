package node

import (
	"context"

	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/loop"
)

// Books are one opening of the ledger, for the part that stores its own records in step with the accounts.
type Books struct {
	Session *ledger.Session
	// Records are what was stored with Tx.Put.
	Records map[string][]byte
	// Closed ends with the session. What the part has in memory may then be ahead of what is stored.
	Closed context.Context
}

// NextBooks waits for an opening of the ledger that nobody has taken yet. Each has one taker.
func (n *Node) NextBooks(ctx context.Context) (Books, error) {
	select {
	case books := <-n.books:
		return books, nil
	case <-ctx.Done():
		return Books{}, ctx.Err()
	}
}

// keepLedger holds the ledger open, for Ledger.Transfer and for the taker of the Books.
func (n *Node) keepLedger(ctx context.Context, ready func(struct{}) func()) error {
	session, records, err := n.Ledger.Open(ctx)
	if err != nil {
		return err
	}
	defer loop.Background(func(open context.Context) {
		select {
		case n.books <- Books{session, records, open}:
			records = nil // they can be large
		case <-open.Done():
		}
	})()
	ready(struct{}{})
	return session.Run(ctx)
}
