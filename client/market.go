package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// marketAttempt bounds one try of a call, and marketTimeout all of them. The second outlasts a restart or a failover.
	marketAttempt = 15 * time.Second
	marketTimeout = 30 * time.Second
)

// A Market is a client's way into the data market. Its calls are safe to repeat, and it repeats them itself for up to
// half a minute while the broker is away.
type Market struct {
	c  *Client
	as string
}

// Market returns the market as one participant sees it. Where the broker has logins that is the login, and as must be
// empty. Elsewhere as is any name; without one, the participant is "guest" and may do what an admin may.
func (c *Client) Market(as string) *Market { return &Market{c, as} }

func marketCall[Reply any](ctx context.Context, m *Market, subject string, request any) (reply Reply, err error) {
	var giveUp time.Time
	retry := loop.Backoff{First: 50 * time.Millisecond, Last: time.Second}
	for {
		attempt, cancel := context.WithTimeout(ctx, marketAttempt)
		err = m.c.Call(attempt, subject, request, &reply)
		cancel()
		if err == nil || ctx.Err() != nil || !marketMayPass(err) {
			return reply, err
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(marketTimeout)
		}
		if time.Now().After(giveUp) {
			return reply, fmt.Errorf("the market has not answered for %v: %w", marketTimeout, err)
		}
		if !retry.Wait(ctx) {
			return reply, ctx.Err()
		}
	}
}

func marketMayPass(err error) bool {
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return refusal.Code == wire.CodeUnavailable
	}
	return errors.Is(err, errDisconnected) || errors.Is(err, nats.ErrNoResponders) ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrReconnectBufExceeded)
}

func marketID() string { return rand.Text()[:14] }

func (m *Market) own(post MarketPost) MarketPost {
	post.As, post.ID = cmp.Or(post.As, m.as), cmp.Or(post.ID, marketID())
	return post
}

// Post launches a task, which stands until its deadline whether or not its owner stays.
func (m *Market) Post(ctx context.Context, post MarketPost) (MarketTask, error) {
	return marketCall[MarketTask](ctx, m, wire.MarketPostSubject, m.own(post))
}

// Load posts many tasks, in order, far faster than Post. It stops at the first that is refused.
func (m *Market) Load(ctx context.Context, posts []MarketPost) error {
	const mostTasks, mostBytes = 1000, 128 << 10
	var batch []MarketPost
	size := 0
	for i, post := range posts {
		batch, size = append(batch, m.own(post)), size+len(post.MQL)
		if len(batch) == mostTasks || size > mostBytes || len(post.Views) > 0 || i == len(posts)-1 {
			if _, err := marketCall[wire.Empty](ctx, m, wire.MarketLoadSubject, batch); err != nil {
				return err
			}
			batch, size = batch[:0], 0
		}
	}
	return nil
}

// Quote says what a request would buy now, and for how much, without buying.
func (m *Market) Quote(ctx context.Context, post MarketPost) (MarketQuote, error) {
	return marketCall[MarketQuote](ctx, m, wire.MarketQuoteSubject, m.own(post))
}

// Task returns one of the participant's tasks, with its deals, or what came closest to answering it.
func (m *Market) Task(ctx context.Context, id string) (MarketTask, error) {
	return marketCall[MarketTask](ctx, m, wire.MarketTaskSubject, wire.MarketWatch{As: m.as, ID: id})
}

// Revise changes the terms of an open task, or revives one that found nothing. terms is the end of a query, such as
// "using auction 2 with price = 40". The deadline starts again.
func (m *Market) Revise(ctx context.Context, id, terms string) (MarketTask, error) {
	return marketCall[MarketTask](ctx, m, wire.MarketReviseSubject, wire.MarketRevise{As: m.as, ID: id, Terms: terms})
}

// Cancel withdraws a task, and returns it. A request that is assigned goes on.
func (m *Market) Cancel(ctx context.Context, id string) (MarketTask, error) {
	return marketCall[MarketTask](ctx, m, wire.MarketCancelSubject, wire.MarketCancel{As: m.as, ID: id})
}

// Tasks lists everyone's tasks, newest first, as far as their owners show them.
func (m *Market) Tasks(ctx context.Context, list MarketList) ([]MarketTask, error) {
	list.As = cmp.Or(list.As, m.as)
	return marketCall[[]MarketTask](ctx, m, wire.MarketTasksSubject, list)
}

// Deals lists the participant's deals, or for an admin everyone's, newest first.
func (m *Market) Deals(ctx context.Context, list MarketList) ([]MarketDeal, error) {
	list.As = cmp.Or(list.As, m.as)
	return marketCall[[]MarketDeal](ctx, m, wire.MarketDealsSubject, list)
}

// Accounts returns the account of list.Owner. Without one it returns the participant's own, or for an admin all.
func (m *Market) Accounts(ctx context.Context, list MarketList) ([]MarketAccount, error) {
	list.As = cmp.Or(list.As, m.as)
	return marketCall[[]MarketAccount](ctx, m, wire.MarketBalanceSubject, list)
}

// Fund adds to an account, or with a negative amount takes from it. Only an admin may.
func (m *Market) Fund(ctx context.Context, name string, amount Credits) (MarketAccount, error) {
	return marketCall[MarketAccount](ctx, m, wire.MarketFundSubject, wire.MarketFund[Credits]{As: m.as, Key: marketID(), Name: name, Amount: amount})
}

// Catalogue lists the items on offer at every linked site, and this site's entries. A name narrows it to that item,
// entity or entry.
func (m *Market) Catalogue(ctx context.Context, name string) (MarketCatalogue, error) {
	return marketCall[MarketCatalogue](ctx, m, wire.MarketCatalogueSubject, wire.MarketSearch{As: m.as, Name: name})
}

// Define adds a word, rename, case, template, function or policy, which open tasks follow at once. Unless an admin
// defines it, a template or function is the participant's own, and anything else is pending until Accept.
func (m *Market) Define(ctx context.Context, entry MarketEntry) (MarketEntry, error) {
	return marketCall[MarketEntry](ctx, m, wire.MarketDefineSubject, wire.MarketDefine[MarketEntry]{As: m.as, Entry: entry})
}

// Undefine removes the entries of entry's kind and name, and of its value if it has one.
func (m *Market) Undefine(ctx context.Context, entry MarketEntry) error {
	_, err := marketCall[MarketEntry](ctx, m, wire.MarketDefineSubject, wire.MarketDefine[MarketEntry]{As: m.as, Entry: entry, Remove: true})
	return err
}

// Accept puts in force the pending entries that Undefine would remove. Only an admin may.
func (m *Market) Accept(ctx context.Context, entry MarketEntry) error {
	_, err := marketCall[MarketEntry](ctx, m, wire.MarketDefineSubject, wire.MarketDefine[MarketEntry]{As: m.as, Entry: entry, Accept: true})
	return err
}

// Stats sums up the market.
func (m *Market) Stats(ctx context.Context) (MarketStats, error) {
	return marketCall[MarketStats](ctx, m, wire.MarketStatsSubject, wire.Empty{})
}

// Log returns events, oldest first. To follow them as they happen, subscribe in the bids space.
func (m *Market) Log(ctx context.Context, log MarketLog) ([]MarketEvent, error) {
	return marketCall[[]MarketEvent](ctx, m, wire.MarketLogSubject, log)
}
