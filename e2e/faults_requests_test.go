package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A faultCaller asks with the Go client, or else as a stock one.
type faultCaller struct {
	where  string
	client *client.Client
	stock  *nats.Conn
}

func (c faultCaller) call(ctx context.Context, id string, m history.Message) (answer []byte, _ error) {
	ctx, cancel := context.WithTimeout(ctx, history.MostLag)
	defer cancel()
	header, payload := nats.Header{labelHeader: {id}}, fmt.Appendf(nil, `{"kind":%d,"value":%d}`, m.Kind, m.Value)
	if c.stock == nil {
		answer, err := c.client.Ask(ctx, payload, header)
		return answer.Payload, err
	}
	reply, err := c.stock.RequestMsgWithContext(ctx, &nats.Msg{Subject: wire.Ask, Header: header, Data: payload})
	if err != nil {
		return nil, err
	}
	return reply.Data, wire.Decode(reply, nil)
}

// startResponders has each site answer one kind, with replicas on a cluster's first two nodes, and share the high values
// of another with its neighbour. It returns when each broker's caller has been answered by every site.
func (r *faultRun) startResponders() {
	enrol := func(name, where string, want history.Want) (answer func(nats.Header) []byte) {
		s := &history.Responder{Name: name + "@" + where, Site: siteOf(where), Want: want}
		r.record(func(h *history.Round) { h.Responders = append(h.Responders, s) })
		return func(header nats.Header) []byte {
			id := header.Get(labelHeader)
			if id != "" {
				r.record(func(*history.Round) { s.Got = append(s.Got, id) })
			}
			return []byte(s.Name + " " + id)
		}
	}
	for i, site := range faultSites {
		replicas := []string{site}
		if len(r.nodesOf(site)) > 1 {
			replicas = faultBrokers[:2]
		}
		for _, where := range replicas {
			want := history.Want{Kinds: wantedKinds[i : i+1], Least: 20}
			answer := enrol("responder", where, want)
			responder, err := r.connect(where).Answer(testkit.Context(r.t), spell(want))
			testkit.Must(r.t, err)
			r.standing.Go(func() {
				for {
					request, err := responder.Next(r.t.Context())
					if err != nil {
						if r.t.Context().Err() == nil {
							r.t.Errorf("the responder at %s gave up: %v", where, err)
						}
						return
					}
					_ = request.Respond(answer(request.Header), nil) // its caller goes unanswered
				}
			})
		}
		want := history.Want{Kinds: []int{wantedKinds[i], wantedKinds[(i+1)%len(wantedKinds)]}, Least: 70}
		answer, nc := enrol("stock-responder", site, want), r.connectStock(site)
		_, err := nc.Subscribe(wire.AnswerSubject(spell(want)), func(m *nats.Msg) { _ = m.Respond(answer(m.Header)) })
		testkit.Must(r.t, errors.Join(err, nc.Flush()))
	}
	for i, where := range faultBrokers {
		c := faultCaller{where: where}
		if i%2 == 0 {
			c.stock = r.connectStock(where)
		} else {
			c.client = r.connect(where)
		}
		r.callers = append(r.callers, c)
		for _, kind := range wantedKinds {
			testkit.Eventually(r.t, "an answer at "+where, func() bool {
				_, err := c.call(r.t.Context(), "", history.Message{Kind: kind, Value: 20})
				return err == nil
			})
		}
	}
}

// ask makes five requests a second, of which over a third match nobody.
func (r *faultRun) ask(ctx context.Context, c faultCaller) {
	random := r.dice("requests at " + c.where)
	for turn := 0; loop.Rest(ctx, 200*time.Millisecond); turn++ {
		d := drawDraft(random)
		a := &history.Ask{
			ID: fmt.Sprintf("%s/%d/%d", c.where, r.round, turn), Site: siteOf(c.where), Stock: c.stock != nil,
			Message: history.Message{Kind: d.kind, Value: d.value, At: time.Now()},
		}
		r.record(func(h *history.Round) { h.Asks = append(h.Asks, a) })
		answer, err := c.call(r.t.Context(), a.ID, a.Message)
		r.record(func(*history.Round) {
			if a.Ended, a.NoResponders = time.Now(), errors.Is(err, nats.ErrNoResponders); err != nil {
				a.Failure = err.Error()
			} else {
				a.By, a.Answer, _ = strings.Cut(string(answer), " ")
			}
		})
	}
}
