package market

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/board"
)

const (
	// traders may buy and sell. A peer's login is for its link alone.
	traders = access.Publisher | access.Subscriber
	// guest is who trades, on a broker without logins, when no name is given.
	guest = "guest"
	// mostLoaded bounds how long one load holds up everyone else.
	mostLoaded = 2000
)

func (s *service) endpoints() []node.Endpoint {
	return []node.Endpoint{
		node.HandleOnDuty(s.shifts, wire.MarketPostSubject, traders, (*shift).post),
		node.HandleOnDuty(s.shifts, wire.MarketLoadSubject, traders, (*shift).load),
		node.HandleOnDuty(s.shifts, wire.MarketQuoteSubject, traders, (*shift).quote),
		node.HandleOnDuty(s.shifts, wire.MarketTaskSubject, traders, (*shift).task),
		node.HandleOnDuty(s.shifts, wire.MarketReviseSubject, traders, (*shift).revise),
		node.HandleOnDuty(s.shifts, wire.MarketCancelSubject, traders, (*shift).cancel),
		node.HandleOnDuty(s.shifts, wire.MarketTasksSubject, traders, (*shift).tasks),
		node.HandleOnDuty(s.shifts, wire.MarketDealsSubject, traders, (*shift).deals),
		node.HandleOnDuty(s.shifts, wire.MarketJobsSubject, traders, (*shift).jobs),
		node.HandleOnDuty(s.shifts, wire.MarketDeliverSubject, traders, (*shift).deliver),
		node.HandleOnDuty(s.shifts, wire.MarketRowsSubject, traders, (*shift).read),
		node.HandleOnDuty(s.shifts, wire.MarketBalanceSubject, traders, (*shift).balance),
		node.HandleOnDuty(s.shifts, wire.MarketCatalogueSubject, traders, (*shift).catalogue),
		node.HandleOnDuty(s.shifts, wire.MarketDefineSubject, traders, (*shift).define),
		node.HandleOnDuty(s.shifts, wire.MarketStatsSubject, traders, (*shift).stats),
		node.HandleOnDuty(s.shifts, wire.MarketLogSubject, traders, (*shift).log),
		node.HandleOnDuty(s.shifts, wire.MarketFundSubject, access.Admin, (*shift).fund),
	}
}

// viewerOf says who acts. With logins that is the login. Without, it is whoever the request names, or else an admin.
func viewerOf(caller access.Caller, as string) (board.Viewer, error) {
	switch {
	case caller.User != "" && as != "":
		return board.Viewer{}, wire.Errorf(wire.CodeForbidden, "this broker has logins, so you trade as %q; leave out --as", caller.User)
	case as != "":
		return board.Viewer{Name: as}, checkName(as)
	}
	v := board.Viewer{Name: cmp.Or(caller.User, guest), Admin: caller.Is(access.Admin), Bounded: caller.Bound != nil}
	return v, checkName(v.Name)
}

// mayTrade refuses a login that a filter bounds, unless the config lets it: the rows of a sale pass through no filter.
func (s *service) mayTrade(caller access.Caller) error {
	if caller.Bound != nil && !slices.Contains(s.config.BoundedTraders, caller.User) {
		return wire.Errorf(wire.CodeForbidden, "%q is bounded by a filter, which does not apply to the market; "+
			"to let it trade, an admin lists it under market.bounded_traders", caller.User)
	}
	return nil
}

func (s *service) ownerMayTrade(owner string) bool {
	caller, _ := s.node.Policy().Caller(owner) // One who is no login has no bound.
	return s.mayTrade(caller) == nil
}

func checkName(name string) error {
	const longest = 200
	if name == "" || name == "*" || len(name) > longest || !utf8.ValidString(name) || ledger.IsSystem(name) ||
		strings.HasPrefix(name, aliasPrefix) || strings.ContainsFunc(name, unicode.IsControl) {
		return wire.Errorf(wire.CodeBadRequest, "%.80q cannot name an account; use 1 to %d bytes of text that starts with neither @ nor %s",
			name, longest, aliasPrefix)
	}
	return nil
}

// ask runs a call on the board for whoever acts.
func ask[Reply any](ctx context.Context, sh *shift, caller access.Caller, as string,
	call func(*board.Board, board.Viewer) (Reply, error),
) (reply Reply, err error) {
	v, err := viewerOf(caller, as)
	if err != nil {
		return reply, err
	}
	err = sh.update(ctx, func(b *board.Board) (err error) {
		reply, err = call(b, v)
		return err
	})
	return reply, err
}

func (sh *shift) post(ctx context.Context, caller access.Caller, post client.MarketPost) (client.MarketTask, error) {
	if err := sh.mayTrade(caller); err != nil {
		return client.MarketTask{}, err
	}
	return ask(ctx, sh, caller, post.As, func(b *board.Board, v board.Viewer) (client.MarketTask, error) {
		id, plain, err := b.Post(v.Name, sh.placed(post))
		if err != nil {
			return client.MarketTask{}, err
		}
		task, err := b.Task(v, id)
		task.Plain = plain
		return task, err
	})
}

// placed drops this site's name from an allow list, where the board knows its own people by their bare names.
func (sh *shift) placed(post client.MarketPost) client.MarketPost {
	for i, name := range post.Allow {
		post.Allow[i] = strings.TrimSuffix(name, "@"+sh.node.Site)
	}
	return post
}

func (sh *shift) load(ctx context.Context, caller access.Caller, posts []client.MarketPost) (wire.Empty, error) {
	if err := sh.mayTrade(caller); err != nil {
		return wire.Empty{}, err
	}
	if len(posts) > mostLoaded {
		return wire.Empty{}, wire.Errorf(wire.CodeLimit, "load at most %d tasks at a time", mostLoaded)
	}
	return wire.Empty{}, sh.update(ctx, func(b *board.Board) error {
		for i, post := range posts {
			v, err := viewerOf(caller, post.As)
			if err == nil {
				_, _, err = b.Post(v.Name, sh.placed(post))
			}
			if err != nil {
				return fmt.Errorf("%.200q was refused, after %d before it in its batch were posted: %w", post.MQL, i, err)
			}
		}
		return nil
	})
}

func (sh *shift) task(ctx context.Context, caller access.Caller, watch wire.MarketWatch) (task client.MarketTask, err error) {
	v, err := viewerOf(caller, watch.As)
	if err != nil {
		return task, err
	}
	err = sh.await(ctx, watch.ID, watch.Wait, func(b *board.Board, last bool) (ended bool, err error) {
		if !last && b.Underway(v, watch.ID) {
			return false, nil
		}
		task, err = b.Task(v, watch.ID)
		if last && watch.Wait {
			b.Retry(v, watch.ID)
		}
		return task.Ended(), err
	})
	return task, err
}

func (sh *shift) revise(ctx context.Context, caller access.Caller, revise wire.MarketRevise) (client.MarketTask, error) {
	if err := sh.mayTrade(caller); err != nil {
		return client.MarketTask{}, err
	}
	return ask(ctx, sh, caller, revise.As, func(b *board.Board, v board.Viewer) (client.MarketTask, error) {
		if err := b.Revise(v, revise.ID, revise.Terms); err != nil {
			return client.MarketTask{}, err
		}
		return b.Task(v, revise.ID)
	})
}

func (sh *shift) cancel(ctx context.Context, caller access.Caller, cancel wire.MarketCancel) (client.MarketTask, error) {
	return ask(ctx, sh, caller, cancel.As, func(b *board.Board, v board.Viewer) (client.MarketTask, error) {
		if err := b.Cancel(v, cancel.ID); err != nil {
			return client.MarketTask{}, err
		}
		return b.Task(v, cancel.ID)
	})
}

func (sh *shift) tasks(ctx context.Context, caller access.Caller, list client.MarketList) ([]client.MarketTask, error) {
	return ask(ctx, sh, caller, list.As, func(b *board.Board, v board.Viewer) ([]client.MarketTask, error) { return b.Tasks(v, list), nil })
}

func (sh *shift) deals(ctx context.Context, caller access.Caller, list client.MarketList) ([]client.MarketDeal, error) {
	return ask(ctx, sh, caller, list.As, func(b *board.Board, v board.Viewer) ([]client.MarketDeal, error) { return b.Deals(v, list), nil })
}

func (sh *shift) jobs(ctx context.Context, caller access.Caller, poll client.MarketPoll) (jobs client.MarketJobs, err error) {
	v, err := viewerOf(caller, poll.As)
	if err != nil {
		return jobs, err
	}
	err = sh.await(ctx, poll.Offer, poll.Wait, func(b *board.Board, _ bool) (news bool, err error) {
		jobs, err = b.Jobs(v, poll)
		return len(jobs.Jobs) > 0 || jobs.State != wire.TaskOpen && jobs.Backlog == 0, err
	})
	return jobs, err
}

// deliver stores a page, and after the last one settles the job. A buyer pays only for rows that are on disk.
func (sh *shift) deliver(ctx context.Context, caller access.Caller, delivery wire.MarketDelivery) (wire.Empty, error) {
	columns, err := ask(ctx, sh, caller, delivery.As, func(b *board.Board, v board.Viewer) (int, error) { return b.Expects(v, delivery.Job) })
	if err != nil || columns == 0 {
		return wire.Empty{}, err
	}
	var result board.Result
	if delivery.Error == "" {
		attempt := cmp.Or(delivery.Attempt, "only")
		if !board.ValidID(attempt) {
			return wire.Empty{}, wire.Errorf(wire.CodeBadRequest, "an attempt has 1 to 64 letters, digits, - and _")
		}
		result, err = sh.rows.accept(ctx, delivery.Job+"."+attempt, delivery.Page, delivery.Rows, columns)
		if err != nil || !delivery.Last {
			return wire.Empty{}, err
		}
	}
	return ask(ctx, sh, caller, delivery.As, func(b *board.Board, v board.Viewer) (wire.Empty, error) {
		return wire.Empty{}, b.Deliver(v, delivery.Job, result, delivery.Error)
	})
}

func (sh *shift) read(ctx context.Context, caller access.Caller, read wire.MarketRead) (json.RawMessage, error) {
	result, err := ask(ctx, sh, caller, read.As, func(b *board.Board, v board.Viewer) (board.Result, error) { return b.Bought(v, read.Deal) })
	if err != nil {
		return nil, err
	}
	page, err := sh.rows.page(ctx, result, read.Page)
	if err == nil && read.Page == result.Pages-1 {
		sh.rows.spare(result)
	}
	return page, err
}

func (sh *shift) balance(ctx context.Context, caller access.Caller, list client.MarketList) ([]client.MarketAccount, error) {
	return ask(ctx, sh, caller, list.As, func(b *board.Board, v board.Viewer) ([]client.MarketAccount, error) { return b.Accounts(v, list) })
}

func (sh *shift) define(ctx context.Context, caller access.Caller, define wire.MarketDefine[client.MarketEntry]) (client.MarketEntry, error) {
	return ask(ctx, sh, caller, define.As, func(b *board.Board, v board.Viewer) (client.MarketEntry, error) { return b.Define(v, define) })
}

func (sh *shift) stats(ctx context.Context, caller access.Caller, _ wire.Empty) (client.MarketStats, error) {
	return ask(ctx, sh, caller, "", func(b *board.Board, v board.Viewer) (client.MarketStats, error) { return b.Stats(v), nil })
}

func (sh *shift) log(ctx context.Context, caller access.Caller, log client.MarketLog) ([]client.MarketEvent, error) {
	return ask(ctx, sh, caller, "", func(b *board.Board, v board.Viewer) ([]client.MarketEvent, error) { return b.Log(v, log), nil })
}

func (sh *shift) fund(ctx context.Context, caller access.Caller, fund wire.MarketFund[client.Credits]) (client.MarketAccount, error) {
	return ask(ctx, sh, caller, fund.As, func(b *board.Board, _ board.Viewer) (client.MarketAccount, error) {
		// The account of a site is funded when that has paid what it owed.
		if err := checkName(strings.TrimPrefix(fund.Name, ledger.Site(""))); err != nil {
			return client.MarketAccount{}, err
		}
		if fund.Key != "" && !board.ValidID(fund.Key) {
			return client.MarketAccount{}, wire.Errorf(wire.CodeBadRequest, "a key has 1 to 64 letters, digits, - and _")
		}
		return b.Fund(cmp.Or(fund.Key, rand.Text()), fund.Name, fund.Amount)
	})
}
