package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/proxy"
)

// Each site's seller has one column, named after the site, and a price of its own.
func askingPrice(site string) int64 { return 3 + 4*int64(slices.Index(faultSites, site)) }

func stockOf(site string) []string { return []string{site + "-ash", site + "-elm", site + "-oak"} }

// startTraders funds the buyers, and returns when each can see every seller.
func (r *faultRun) startTraders() {
	ctx := testkit.Context(r.t)
	for _, site := range faultSites {
		_, err := r.admins[site].Market("").Fund(ctx, history.Buyer, 1_000_000_00)
		testkit.Must(r.t, err)
		folder := r.t.TempDir()
		testkit.Must(r.t, os.WriteFile(filepath.Join(folder, site+"_stock.csv"), []byte(site+"_tree\n"+strings.Join(stockOf(site), "\n")), 0o600))
		seller, err := proxy.Open(ctx, proxy.Config{
			Source: folder, Offer: client.MarketPost{MQL: fmt.Sprint("with price = ", askingPrice(site))}, Log: slog.New(slog.DiscardHandler),
		})
		testkit.Must(r.t, err)
		market := marketOf(r.connect(site, logIn(site, history.Seller)), site, history.Seller)
		r.buyers[site] = marketOf(r.connect(site, logIn(site, history.Buyer)), site, history.Buyer)
		r.standing.Go(func() {
			defer seller.Close()
			if err := seller.Serve(r.t.Context(), market); err != nil {
				r.t.Errorf("the seller at %s gave up: %v", site, err)
			}
		})
	}
	r.awaitSellers()
	r.auditDeals()
}

// awaitSellers waits until each site's offer stands. One lapses while its seller cannot reach the market.
func (r *faultRun) awaitSellers() {
	for _, site := range faultSites {
		testkit.Eventually(r.t, "the offer at "+site, func() bool {
			stats, err := r.admins[site].Market("").Stats(r.t.Context())
			return err == nil && stats.Proxies == 1
		})
	}
}

// buy asks a question of any site's seller, about twice a second.
func (r *faultRun) buy(ctx context.Context, site string) {
	random := r.dice("deals at " + site)
	for turn := 0; loop.Rest(ctx, 400*time.Millisecond); turn++ {
		deal := history.Deal{Task: fmt.Sprintf("%s-%d-%d", site, r.round, turn), BuyerSite: site, SellerSite: pick(random, faultSites)}
		post := client.MarketPost{ID: deal.Task, MQL: "Get " + deal.SellerSite + "_tree with price = 20 and deadline = '8 s'", Circle: random.IntN(2) == 0}
		attempt, cancel := context.WithTimeout(r.t.Context(), 20*time.Second)
		_, err := r.buyers[site].Ask(attempt, post, nil)
		cancel()
		deal.Price, deal.Told = 100*askingPrice(deal.SellerSite), err == nil
		r.record(func(h *history.Round) { h.Deals = append(h.Deals, deal) })
	}
}

// auditDeals finds out what became of each task, and reads the accounts.
func (r *faultRun) auditDeals() {
	ctx, cancel := context.WithTimeout(r.t.Context(), testkit.Patience)
	defer cancel()
	for i, deal := range r.history.Deals {
		if !deal.Ended || deal.Paid > 0 && !deal.Whole {
			deal = outcome(ctx, r.buyers[deal.BuyerSite], deal)
			r.record(func(h *history.Round) { h.Deals[i] = deal })
		}
	}
	var all []history.Account
	for _, site := range faultSites {
		all = append(all, r.accounts(ctx, r.admins[site], site)...)
	}
	r.record(func(h *history.Round) { h.Closing = all })
}

func (r *faultRun) accounts(ctx context.Context, c *client.Client, site string) (all []history.Account) {
	accounts, err := c.Market("").Accounts(ctx, client.MarketList{})
	testkit.Must(r.t, err)
	for _, a := range accounts {
		all = append(all, history.Account{Site: site, Name: a.Name, Balance: int64(a.Balance), Held: int64(a.Held)})
	}
	return all
}

func outcome(ctx context.Context, market *client.Market, deal history.Deal) history.Deal {
	task, err := market.Task(ctx, deal.Task)
	if err != nil {
		refusal, refused := errors.AsType[*client.Error](err)
		deal.Ended = refused && refusal.Code == wire.CodeNotFound
		return deal
	}
	deal.Ended, deal.Paid = task.Ended(), 0
	for _, d := range task.Deals {
		if d.State != wire.DealPaid {
			continue
		}
		var rows []string
		for row, err := range market.Rows(ctx, d) {
			if err == nil {
				rows = append(rows, fmt.Sprint(row...))
			}
		}
		deal.Paid, deal.Whole = deal.Paid+1, slices.Equal(rows, stockOf(deal.SellerSite))
	}
	return deal
}
