package market

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/board"
	"github.com/coppice-mq/coppice/market/internal/circle"
)

// What the markets of linked sites ask of each other.
const (
	circleService = "market.circle"
	orderService  = "market.order"
	pageService   = "market.page"
	settleService = "market.settle"
	bidsService   = "market.bids"
	itemsService  = "market.items"
)

const (
	courierQueue = 4096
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
	serveSite(s, orderService, (*shift).hostOrder)
	serveSite(s, pageService, (*shift).hostPage)
	serveSite(s, settleService, (*shift).hostSettlement)
	serveSite(s, bidsService, (*shift).hostBids)
	serveSite(s, itemsService, (*shift).hostItems)
}

func serveSite[Request, Reply any](s *service, name string, method func(*shift, context.Context, string, Request) (Reply, error)) {
	s.mesh.Serve(name, func(ctx context.Context, m mesh.Message) ([]byte, error) {
		var request Request
		if err := json.Unmarshal(m.Data, &request); err != nil {
			return nil, err
		}
		sh, err := s.shifts.Ready(ctx)
		if err != nil {
			return nil, err
		}
		reply, err := method(sh, ctx, m.From, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	})
}

func callSite[Reply any](ctx context.Context, sh *shift, site, name string, class mesh.Class, request any) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, siteTimeout)
	defer cancel()
	data, err := json.Marshal(request)
	if err == nil {
		data, err = sh.mesh.Request(ctx, site, name, class, data)
	}
	if err == nil {
		err = json.Unmarshal(data, &reply)
	}
	if err != nil {
		return reply, fmt.Errorf("site %s did not answer: %w", site, err)
	}
	return reply, nil
}

func (sh *shift) hostOrder(ctx context.Context, site string, order board.Order) (state board.OrderState, err error) {
	err = sh.await(ctx, board.GuestID(site, order.ID), true, func(b *board.Board, _ bool) (bool, error) {
		state = b.Host(site, order)
		return state.Failure != "" || state.Results != nil, nil
	})
	return state, err
}

func (sh *shift) hostPage(ctx context.Context, site string, request pageRequest) (json.RawMessage, error) {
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

// others returns the linked sites that can be reached.
func (sh *shift) others() []string {
	return slices.DeleteFunc(slices.Clone(sh.mesh.Topology().Sites()), func(site string) bool { return site == sh.node.Site })
}

// roam sends a request round the sites. With no links, the blackboard has done all that a circle could.
func (sh *shift) roam(id string) {
	others := sh.others()
	if len(others) == 0 && !sh.board.Circling(id) {
		sh.board.Returned(id, "", "")
		return
	}
	sh.desk.Open(time.Now(), id, append(others, sh.node.Site))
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
func survey[Reply any](ctx context.Context, sh *shift, sites []string, name string, request any, visit func(string, Reply)) (silent []string) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	replies, errs := make([]Reply, len(sites)), make([]error, len(sites))
	var calls sync.WaitGroup
	for i, site := range sites {
		calls.Go(func() { replies[i], errs[i] = callSite[Reply](ctx, sh, site, name, mesh.Control, request) })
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
	silent := survey(ctx, sh, sites, bidsService, agent, func(site string, bids siteBids) {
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
		return b.Quote(v.Name, post, all.Steps)
	})
	if quote.Silent = silent; quote.Closest != "" {
		quote.Closest += all.Closest
	}
	return quote, err
}

func (sh *shift) catalogue(ctx context.Context, caller access.Caller, search wire.MarketSearch) (client.MarketCatalogue, error) {
	const mostItems = 1500
	found, err := ask(ctx, sh, caller, search.As, func(b *board.Board, v board.Viewer) (client.MarketCatalogue, error) {
		search.As = v.Name
		return b.Catalogue(v, search.Name), nil
	})
	if err != nil || caller.Bound != nil {
		return found, err
	}
	found.Silent = survey(ctx, sh, sh.others(), itemsService, search, func(site string, far client.MarketCatalogue) {
		for _, item := range far.Items {
			item.Site = site
			found.Items = append(found.Items, item)
		}
		found.More = found.More || far.More
	})
	if len(found.Items) > mostItems {
		found.Items, found.More = found.Items[:mostItems], true
	}
	return found, nil
}
