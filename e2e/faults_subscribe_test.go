package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// idleInterests is how many interests each site has that match nothing. liveName names the Go clients' others.
	idleInterests = 100
	liveName      = "live"
)

func (r *faultRun) enrol(s history.Subscriber, where string) *history.Subscriber {
	s.Name, s.Site = fmt.Sprintf("%s@%s (%s)", s.Name, where, spell(s.Want)), siteOf(where)
	r.record(func(h *history.Round) { h.Subscribers = append(h.Subscribers, &s) })
	return &s
}

func deliveryOf(header nats.Header, payload []byte, place uint64) history.Delivery {
	publisher, number, _ := strings.Cut(header.Get(labelHeader), " ")
	n, _ := strconv.Atoi(number) // a message with no label is of no known publisher
	return history.Delivery{Publisher: publisher, N: n, Sum: checksum(header, payload), At: time.Now(), Place: place}
}

func (r *faultRun) arrive(s *history.Subscriber, header nats.Header, payload []byte, place uint64) {
	d := deliveryOf(header, payload, place)
	r.record(func(*history.Round) { s.Got = append(s.Got, d) })
}

func (r *faultRun) tellGap(s *history.Subscriber, gap error) {
	r.record(func(*history.Round) {
		s.Gaps = append(s.Gaps, history.Gap{After: len(s.Got), At: time.Now(), Reason: gap.Error()})
	})
}

func (r *faultRun) subscribe(ctx context.Context, c *client.Client, filter string, s *history.Subscriber) (*client.Subscription, error) {
	return c.Subscribe(ctx, filter, client.Named(liveName), client.Handle(
		func(m client.Message) { r.arrive(s, m.Header, m.Payload, 0) }, func(gap *client.Gap) { r.tellGap(s, gap) }))
}

// startSubscribers declares the interests that last for the whole run.
func (r *faultRun) startSubscribers() {
	ctx, random := testkit.Context(r.t), r.dice("subscribers")
	for _, where := range append([]string{"hub"}, faultBrokers...) {
		c, kind := r.connect(where), []int{pick(random, wantedKinds)}
		// Several want the same, so that the sorters use channels.
		for i, want := range []history.Want{{Kinds: kind}, {Kinds: kind}, {Kinds: kind}, {Kinds: wantedKinds, Least: 50 + random.IntN(40)}} {
			_, err := r.subscribe(ctx, c, spell(want), r.enrol(history.Subscriber{Name: fmt.Sprint("live-", i), Want: want}, where))
			testkit.Must(r.t, err)
		}
		s := r.enrol(history.Subscriber{Name: "where", Stock: true, Want: history.Want{Kinds: []int{pick(random, wantedKinds)}, Least: random.IntN(50)}}, where)
		nc := r.connectStock(where)
		_, err := nc.Subscribe(wire.Where(spell(s.Want)), func(m *nats.Msg) { r.arrive(s, m.Header, m.Data, 0) })
		testkit.Must(r.t, err)
		r.hearBeats(s, nc)
	}
	for _, site := range faultSites {
		c := r.connect(site)
		var declaring sync.WaitGroup
		for i := range idleInterests {
			declaring.Go(func() {
				if _, err := c.Subscribe(ctx, fmt.Sprintf("parcel == %d && value > 5", i), client.Handle(func(m client.Message) {
					r.t.Errorf("an interest at %s that matches nothing got %s", site, m.Header)
				}, nil)); err != nil {
					r.t.Error(err)
				}
			})
		}
		declaring.Wait()
		for _, name := range []string{"worker", "stock-worker"} {
			want := history.Want{Kinds: wantedKinds, Least: 30 + random.IntN(50)}
			s := r.enrol(history.Subscriber{Name: name, Durable: true, Stock: name != "worker", Want: want}, site)
			durable, err := c.AddDurable(ctx, workerInterest(name, spell(want)))
			if testkit.Must(r.t, err); s.Stock {
				r.workStock(r.connectStock(site), durable, s)
			} else {
				r.standing.Go(func() { r.work(r.t.Context(), c, durable, s) })
			}
		}
	}
}

func workerInterest(name, filter string) client.Durable {
	return client.Durable{Name: name, Filter: filter, AckWait: client.Duration(faultAckWait), MaxDeliver: -1}
}

func (r *faultRun) work(ctx context.Context, c *client.Client, durable client.DurableInfo, s *history.Subscriber) {
	worker, err := c.Work(durable)
	if err != nil {
		r.t.Error(err)
		return
	}
	worker.Ahead = 64
	for ctx.Err() == nil {
		// Acknowledging what a tenth of a second brought saves a round trip for each.
		var batch []client.Delivery
		gathering, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		for gathering.Err() == nil {
			d, err := worker.Next(gathering)
			if err == nil {
				place, _ := strconv.ParseUint(d.Header.Get(wire.HeaderSequence), 10, 64) // 0 is out of order
				r.arrive(s, d.Header, d.Payload, place)
				batch = append(batch, d)
			} else if gathering.Err() == nil {
				r.tellGap(s, err)
				<-gathering.Done()
			}
		}
		cancel()
		acknowledging, cancel := context.WithTimeout(ctx, 2*time.Second)
		_ = worker.Ack(acknowledging, batch...) // they are then delivered again
		cancel()
	}
}

func (r *faultRun) workStock(nc *nats.Conn, durable client.DurableInfo, s *history.Subscriber) {
	js, err := jetstream.New(nc)
	testkit.Must(r.t, err)
	consumer, err := js.Consumer(testkit.Context(r.t), durable.Stream, durable.Consumer)
	testkit.Must(r.t, err)
	r.standing.Go(func() {
		for loop.Rest(r.t.Context(), 50*time.Millisecond) {
			batch, err := consumer.Fetch(64, jetstream.FetchMaxWait(500*time.Millisecond))
			if err != nil {
				continue
			}
			for m := range batch.Messages() {
				if meta, err := m.Metadata(); err == nil {
					r.arrive(s, m.Headers(), m.Data(), meta.Sequence.Stream)
					_ = m.Ack() // it is then delivered again
				}
			}
		}
	})
}

// visit subscribes for a second or two at a time, so that feeds are widened, shared, narrowed and released.
func (r *faultRun) visit(ctx context.Context, site string) {
	for random := r.dice("visitors at " + site); loop.Rest(ctx, 300*time.Millisecond); {
		want := history.Want{Kinds: wantedKinds[random.IntN(len(wantedKinds)):], Least: random.IntN(topValue)}
		stay := time.Duration(500+random.IntN(2000)) * time.Millisecond
		attempt, cancel := context.WithTimeout(r.t.Context(), 10*time.Second)
		if sub, err := r.subscribe(attempt, r.admins[site], spell(want), r.enrol(history.Subscriber{Name: "visitor", Visitor: true, Want: want}, site)); err == nil {
			loop.Rest(ctx, stay)
			sub.Close()
		}
		cancel()
	}
}

// flush has each publisher send a message of each kind, again and again, until every live subscriber has had the last
// of them. Nothing older can then be on its way.
func (r *faultRun) flush() error {
	var batch []draft
	for _, kind := range wantedKinds {
		batch = append(batch, draft{kind: kind, value: topValue})
	}
	for wait, deadline := time.Second, time.Now().Add(testkit.Patience); ; wait += wait / 4 {
		var sending sync.WaitGroup
		var refused atomic.Pointer[faultPublisher]
		for _, p := range r.publishers {
			sending.Go(func() {
				if !r.send(p, batch) {
					refused.Store(p)
				}
			})
		}
		sending.Wait()
		var err error
		if p := refused.Load(); p != nil {
			err = errors.New(p.Name + " gets no acknowledgement")
			time.Sleep(wait)
		} else if await(wait, func() bool { err = r.behind(); return err == nil }) {
			return nil
		}
		if time.Now().After(deadline) {
			return err
		}
	}
}

// behind names a live subscriber that lacks the last message that it wants of some publisher.
func (r *faultRun) behind() (err error) {
	r.record(func(h *history.Round) {
		for _, s := range h.Subscribers {
			for _, p := range h.Publishers {
				last := len(p.Sent)
				for last > 0 && !s.Want.Matches(p.Sent[last-1]) {
					last--
				}
				has := func(d history.Delivery) bool { return d.N == p.Before+last && d.Publisher == p.Name }
				if last > 0 && !s.Durable && !s.Visitor && !slices.ContainsFunc(s.Got, has) {
					err = fmt.Errorf("%s does not hear from %s", s.Name, p.Name)
					return
				}
			}
		}
	})
	return err
}
