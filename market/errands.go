package market

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/board"
)

// startErrand gives a deal a goroutine until the board has nothing more for it to do. It is called inside an update.
func (sh *shift) startErrand(id string) {
	if !sh.errands[id] {
		sh.errands[id] = true
		sh.workers.Go(func() { sh.runErrands(id) })
	}
}

func (sh *shift) runErrands(id string) {
	lastProgress := time.Now()
	retry := loop.Backoff{First: 50 * time.Millisecond, Last: 2 * time.Second}
	for {
		var errand board.Errand
		var pending bool
		err := sh.update(sh.ctx, func(b *board.Board) error {
			errand, pending = b.Errand(id)
			if !pending {
				delete(sh.errands, id)
			}
			return nil
		})
		if err != nil || !pending {
			return
		}
		if err = sh.runErrand(id, errand); err == nil {
			lastProgress = time.Now()
			retry.Reset()
			continue
		}
		if sh.ctx.Err() != nil {
			return
		}
		if errand.State == wire.DealHeld && (!mayPass(err) || time.Since(lastProgress) > sh.config.Grace) {
			sh.apply(func(b *board.Board) { b.Release(id, err.Error(), false) })
			continue
		}
		retry.Wait(sh.ctx)
	}
}

// mayPass reports whether trying again may help. Only the market's own refusals are final.
func mayPass(err error) bool {
	_, coded := errors.AsType[*wire.Error](err)
	return !coded || wire.Refusal(err).Code == wire.CodeUnavailable
}

func (sh *shift) runErrand(id string, errand board.Errand) error {
	if errand.Assembly != nil {
		return sh.finish(id, errand)
	}
	var orders errgroup.Group
	for sale, order := range errand.Orders {
		orders.Go(func() error {
			if errand.State == wire.DealHeld {
				return sh.order(id, order)
			}
			_, err := settleCall.Ask(sh.ctx, sh.mesh, order.Site, settlement{order.ID, errand.State == wire.DealPaid})
			if err == nil {
				sh.apply(func(b *board.Board) { b.Told(id, sale) })
			}
			return err
		})
	}
	return orders.Wait()
}

func (sh *shift) finish(id string, errand board.Errand) error {
	select {
	case sh.joining <- struct{}{}:
		defer func() { <-sh.joining }()
	case <-sh.ctx.Done():
		return sh.ctx.Err()
	}
	result, carried, err := assemble(sh.ctx, sh.rows, id, errand)
	if err != nil {
		return err
	}
	err = sh.update(sh.ctx, func(b *board.Board) error {
		b.Complete(id, result, carried)
		return nil
	})
	for _, input := range errand.Assembly.Inputs {
		for _, part := range input.Parts {
			sh.rows.spare(part.Result)
		}
	}
	return err
}

// order places an order at another site, or asks after it, and once it is delivered copies its rows here.
func (sh *shift) order(id string, order board.FarOrder) error {
	state, err := orderCall.Ask(sh.ctx, sh.mesh, order.Site, order.Order)
	switch {
	case err != nil:
		return fmt.Errorf("site %s did not answer: %w", order.Site, err)
	case state.Failure != "":
		sh.apply(func(b *board.Board) { b.Release(id, "at site "+order.Site+", "+state.Failure, state.SellerLeft) })
		return nil
	case len(state.Results) != len(order.Jobs):
		return nil // That site has waited a while already.
	}
	results := make([]board.Result, len(order.Jobs))
	for i, far := range state.Results {
		if results[i], err = sh.fetch(sh.ctx, fmt.Sprintf("%s.%d.fetched", id, order.Parts[i]), order, i, far.Pages); err != nil {
			return err
		}
	}
	sh.apply(func(b *board.Board) { b.Fetched(id, order.Parts, results) })
	return nil
}

func (sh *shift) fetch(ctx context.Context, key string, order board.FarOrder, job, pages int) (board.Result, error) {
	result := board.Result{Key: key}
	for number := range max(pages, 1) {
		page, err := pageCall.Ask(ctx, sh.mesh, order.Site, pageRequest{order.ID, job, number})
		if err != nil {
			return result, fmt.Errorf("site %s did not answer: %w", order.Site, err)
		}
		rows, err := parsePage(page, len(order.Jobs[job].Columns))
		if err == nil {
			result, err = sh.rows.add(ctx, result, page, len(rows))
		}
		if err != nil {
			return result, err
		}
	}
	return result, nil
}
