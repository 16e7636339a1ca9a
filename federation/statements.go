package federation

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Each end of a link meters its feeds by its own clock, and a crash loses what one had not posted. So the consumer asks
// the provider for the total in its ledger, and posts the difference.

const (
	// statementSlack is how much longer a provider may have metered a price than its consumer has known of it.
	statementSlack = 2 * time.Second
	statementBurst = 100
)

var statementCall = mesh.Call[wire.Empty, statement]{Name: "feeds.statement", Class: mesh.Control, Timeout: 10 * time.Second}

// A statement is all the cents that a site has charged the one that asks, and whether more are on their way.
type statement struct {
	Earned  int64 `json:"earned"`
	Earning bool  `json:"earning,omitempty"`
}

func (e *engine) state(ctx context.Context, consumer string, _ wire.Empty) (s statement, err error) {
	e.step(func() { s.Earning = e.site.Earning(consumer) })
	if err := e.statements.Wait(ctx); err != nil {
		return s, err
	}
	e.post(ctx)
	err = e.node.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		s.Earned = tx.Book.Tab(consumer).Earned
		return nil
	})
	return s, err
}

// squareUp asks for a statement from each neighbour that this site has been paying.
func (e *engine) squareUp(ctx context.Context) {
	var sites []string
	e.node.Ledger.Peek(func(book *ledger.Book) {
		for _, site := range book.Tabs() {
			if book.Tab(site).Peak > 0 && e.node.Mesh.Link(site) != nil {
				sites = append(sites, site)
			}
		}
	})
	for _, site := range sites {
		if _, busy := e.squaring.LoadOrStore(site, true); !busy {
			e.workers.Go(func() {
				defer e.squaring.Delete(site)
				for retry := (loop.Backoff{First: postSpacing, Last: time.Minute}); !e.square(ctx, site) && retry.Wait(ctx); {
					continue
				}
			})
		}
	}
}

// square brings the books into line with a neighbour's, and reports false if that must soon be done again.
func (e *engine) square(ctx context.Context, site string) (done bool) {
	stated, err := statementCall.Ask(ctx, e.node.Mesh, site, wire.Empty{})
	if err != nil {
		return errors.Is(err, mesh.ErrNoRoute) // the next link rings
	}
	e.posting.Lock()
	defer e.posting.Unlock()
	var hourly float64
	e.step(func() { hourly = e.site.Paying(site) })
	key, correction := "feeds/"+rand.Text(), int64(0)
	err = e.node.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		if tx.Book.Has(key) {
			return nil
		}
		now, tab := time.Now(), tx.Book.Tab(site)
		correction = e.correct(site, &tab, stated, hourly, now)
		transfer := ledger.Transfer{Key: key, From: ledger.Links, To: ledger.Site(site), Amount: correction, Memo: "to agree with the books of site " + site}
		if correction < 0 {
			transfer.From, transfer.To, transfer.Amount = transfer.To, transfer.From, -correction
		}
		if err := tx.Book.Transfer(now, transfer); err != nil {
			return err
		}
		tx.SetTab(site, tab)
		return nil
	})
	if err == nil {
		e.step(func() { e.site.Corrected(site, correction) })
	}
	return err == nil && stated.Earning == (hourly > 0)
}

// correct moves a tab on to a statement, and returns the cents to add to what has been posted.
func (e *engine) correct(site string, tab *ledger.Tab, stated statement, hourly float64, now time.Time) int64 {
	charged := stated.Earned - tab.Stated
	most := max(float64(tab.Spent), 100*tab.Peak*now.Sub(tab.Since).Hours()) + 100*tab.Peak*statementSlack.Hours() + 1
	if charged < 0 || float64(charged) > most {
		e.node.Log.Error("a site's books have a total for its feeds that cannot be right, so this site keeps its own",
			"peer", site, "its_cents", charged, "own_cents", tab.Spent)
		charged = tab.Spent
	}
	correction := charged - tab.Spent
	tab.Stated, tab.Spent, tab.Since = stated.Earned, 0, now
	if hourly > 0 || !stated.Earning {
		tab.Peak = hourly
	}
	return correction
}
