package market

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/board"
	"github.com/coppice-mq/coppice/market/internal/circle"
)

// What the markets of linked sites ask of each other.
const circleService = "market.circle"

var (
	orderCall  = mesh.Call[board.Order, board.OrderState]{Name: "market.order", Class: mesh.Control, Timeout: siteTimeout}
	pageCall   = mesh.Call[pageRequest, []byte]{Name: "market.page", Class: mesh.Bulk, Timeout: siteTimeout}
	settleCall = mesh.Call[settlement, wire.Empty]{Name: "market.settle", Class: mesh.Control, Timeout: siteTimeout}
	bidsCall   = mesh.Call[board.Agent, siteBids]{Name: "market.bids", Class: mesh.Control, Timeout: surveyTimeout}
	newsCall   = mesh.Call[wire.Empty, int64]{Name: "market.news", Class: mesh.Control, Timeout: surveyTimeout}
	itemsCall  = mesh.Call[wire.MarketSearch, client.MarketCatalogue]{Name: "market.items", Class: mesh.Control, Timeout: surveyTimeout}
)

const (
	courierQueue = 4096
	newsEvery    = time.Second
	siteTimeout  = time.Minute
	// surveyTimeout bounds how long a quote or a listing waits for a site.
	surveyTimeout = 10 * time.Second
)

type pageRequest struct {
	Order string `json:"order"`
	Job   int    `json:"job"`
	Page  int    `json:"page"`
}

type settlement struct {
	Order string `json:"order"`
	Paid  bool   `json:"paid"`
}

type siteBids struct {
	Steps   [board.Steps + 1][]board.Bid `json:"steps"`
	Closest string                       `json:"closest,omitempty"`
}

func (s *service) serveSites() {
	s.mesh.Handle(circleService, func(_ context.Context, m mesh.Message) error {
		var message circle.Message
		if err := json.Unmarshal(m.Data, &message); err != nil {
			return err
		}
		if sh, running := s.shifts.Current(); running {
			sh.apply(func(*board.Board) { sh.desk.Receive(time.Now(), m.From, message) })
		}
		return nil
	})
	orderCall.Answer(s.mesh, node.OnDuty(s.shifts, (*shift).hostOrder))
	pageCall.Answer(s.mesh, node.OnDuty(s.shifts, (*shift).hostPage))
	settleCall.Answer(s.mesh, node.OnDuty(s.shifts, (*shift).hostSettlement))
	bidsCall.Answer(s.mesh, node.OnDuty(s.shifts, (*shift).hostBids))
	newsCall.Answer(s.mesh, node.OnDuty(s.shifts, (*shift).hostNews))
	itemsCall.Answer(s.mesh, node.OnDuty(s.shifts, (*shift).hostItems))
}

// creditOf returns what the site that has made a call may owe.
func (sh *shift) creditOf(ctx context.Context, site string) board.Credit {
	cents, limited, err := sh.mesh.Creditworthy(ctx, site)
	return board.Credit{Limited: limited, Most: client.Credits(cents), Refusal: err}
}

func (sh *shift) hostOrder(ctx context.Context, site string, order board.Order) (state board.OrderState, err error) {
	credit := sh.creditOf(ctx, site)
	err = sh.await(ctx, board.GuestID(site, order.ID), true, func(b *board.Board, _ bool) (bool, error) {
		state = b.Host(site, order, credit)
		return state.Failure != "" || state.Results != nil, nil
	})
	return state, err
}

func (sh *shift) hostPage(ctx context.Context, site string, request pageRequest) ([]byte, error) {
	var results []board.Result
	sh.apply(func(b *board.Board) { results = b.Hosted(site, request.Order).Results })
	if request.Job < 0 || request.Job >= len(results) {
		return nil, fmt.Errorf("order %q has no such rows", request.Order)
	}
	return sh.rows.page(ctx, results[request.Job], request.Page)
}

func (sh *shift) hostSettlement(ctx context.Context, site string, s settlement) (wire.Empty, error) {
	return wire.Empty{}, sh.update(ctx, func(b *board.Board) error {
		for _, result := range b.Hosted(site, s.Order).Results {
			sh.rows.spare(result)
		}
		b.Settle(site, s.Order, s.Paid)
		return nil
	})
}

func (sh *shift) hostBids(ctx context.Context, site string, agent board.Agent) (bids siteBids, err error) {
	err = sh.update(ctx, func(b *board.Board) error {
		bids.Steps[0], bids.Closest = b.Bids(site, agent, 0)
		for step := 1; step <= board.Steps; step++ {
			bids.Steps[step], _ = b.Bids(site, agent, step)
		}
		return nil
	})
	return bids, err
}

func (sh *shift) hostItems(ctx context.Context, site string, search wire.MarketSearch) (found client.MarketCatalogue, err error) {
	err = sh.update(ctx, func(b *board.Board) error {
		found = b.Items(board.Viewer{Name: search.As}, site, search.Name)
		return nil
	})
	return found, err
}

func (sh *shift) hostNews(context.Context, string, wire.Empty) (news int64, _ error) {
	sh.apply(func(b *board.Board) { news = b.News() })
	return news, nil
}

// followNews sends the standing requests round again when the offers of any site change. It asks, and is not told, so
// that nothing is missed while a link is down or a site restarts.
func (sh *shift) followNews() {
	heard := map[string]int64{}
	for loop.Rest(sh.ctx, newsEvery) {
		others, waiting := sh.others(), false
		if len(others) > 0 {
			sh.apply(func(b *board.Board) { waiting = b.Open().Requests > 0 })
		}
		latest := map[string]int64{}
		if waiting {
			survey(sh.ctx, sh, append(others, sh.node.Site), newsCall, wire.Empty{}, func(site string, news int64) { latest[site] = news })
		}
		if !maps.Equal(latest, heard) && (waiting || len(others) == 0) {
			sh.apply((*board.Board).Rouse)
		}
		heard = latest
	}
}

// linked is called inside an update, for every request that finds nothing here.
func (sh *shift) linked() bool {
	if now := sh.mesh.Topology(); now != sh.topology {
		sh.topology, sh.hasLinks = now, len(sh.others()) > 0
	}
	return sh.hasLinks
}

// others returns the linked sites that can be reached.
func (sh *shift) others() []string {
	return slices.DeleteFunc(slices.Clone(sh.mesh.Topology().For(mesh.Market).Sites()), func(site string) bool { return site == sh.node.Site })
}

// roam sends a request round the sites.
func (sh *shift) roam(id string) {
	sh.desk.Open(time.Now(), id, append(sh.others(), sh.node.Site))
}

// dispatch hands the desk's messages to a courier for each site, so that a slow site delays only its own.
func (sh *shift) dispatch() {
	for _, envelope := range sh.desk.Outbox() {
		queue := sh.couriers[envelope.To]
		if queue == nil {
			queue = make(chan circle.Message, courierQueue)
			sh.couriers[envelope.To] = queue
			sh.workers.Go(func() { sh.runCourier(envelope.To, queue) })
		}
		select {
		case queue <- envelope.Message:
		default:
			sh.metrics.messages.WithLabelValues("dropped").Inc()
		}
	}
}

func (sh *shift) runCourier(site string, queue <-chan circle.Message) {
	for {
		select {
		case <-sh.ctx.Done():
			return
		case message := <-queue:
			data, err := json.Marshal(message)
			if err == nil {
				err = sh.mesh.Send(sh.ctx, site, circleService, mesh.Control, data)
			}
			outcome := "sent"
			if err != nil {
				outcome = "dropped" // The agent reports the site as silent.
			}
			sh.metrics.messages.WithLabelValues(outcome).Inc()
		}
	}
}

// survey asks several sites at once, visits their answers in order, and returns those that gave none in time.
func survey[Request, Reply any](
	ctx context.Context, sh *shift, sites []string, call mesh.Call[Request, Reply], request Request, visit func(string, Reply),
) (silent []string) {
	replies, errs := make([]Reply, len(sites)), make([]error, len(sites))
	var calls sync.WaitGroup
	for i, site := range sites {
		calls.Go(func() { replies[i], errs[i] = call.Ask(ctx, sh.mesh, site, request) })
	}
	calls.Wait()
	for i, site := range sites {
		if errs[i] == nil {
			visit(site, replies[i])
		} else {
			silent = append(silent, site)
		}
	}
	return silent
}

func (sh *shift) quote(ctx context.Context, caller access.Caller, post client.MarketPost) (client.MarketQuote, error) {
	if err := sh.mayTrade(caller); err != nil {
		return client.MarketQuote{}, err
	}
	post = sh.placed(post)
	agent, err := ask(ctx, sh, caller, post.As, func(b *board.Board, v board.Viewer) (board.Agent, error) { return b.Scout(v.Name, post) })
	if err != nil {
		return client.MarketQuote{}, err
	}
	sites := []string{sh.node.Site}
	if !post.Local {
		sites = append(sh.others(), sites...)
	}
	var all siteBids
	silent := survey(ctx, sh, sites, bidsCall, agent, func(site string, bids siteBids) {
		for step, made := range bids.Steps {
			for _, bid := range made {
				bid.Site = site
				all.Steps[step] = append(all.Steps[step], bid)
			}
		}
		if bids.Closest != "" && site != sh.node.Site {
			all.Closest += "; at site " + site + ", " + bids.Closest
		}
	})
	quote, err := ask(ctx, sh, caller, post.As, func(b *board.Board, v board.Viewer) (client.MarketQuote, error) {
		return b.Quote(v, post, all.Steps)
	})
	quote.Silent = silent
	if quote.Closest != "" {
		quote.Closest += all.Closest
	}
	return quote, err
}

func (sh *shift) catalogue(ctx context.Context, caller access.Caller, search wire.MarketSearch) (client.MarketCatalogue, error) {
	found, err := ask(ctx, sh, caller, search.As, func(b *board.Board, v board.Viewer) (client.MarketCatalogue, error) {
		search.As = v.Name
		return b.Catalogue(v, search.Name), nil
	})
	if err != nil || caller.Bound != nil {
		return found, err
	}
	found.Silent = survey(ctx, sh, sh.others(), itemsCall, search, func(site string, far client.MarketCatalogue) {
		for _, item := range far.Items {
			item.Site = site
			if sh.logins() && !caller.Is(access.Admin) {
				item = board.PublicItem(item)
			}
			found.Items = append(found.Items, item)
		}
		found.More = found.More || far.More
	})
	page := node.NewPage[client.MarketItem](0, board.ItemsBytes)
	for _, item := range found.Items {
		page.Add(item)
	}
	found.Items, found.More = page.Items, found.More || page.Full()
	return found, nil
}
