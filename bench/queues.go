package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("queues", "1,000 takers with different filters, beside a plain JetStream work queue with one consumer and the same sync", printing(queuesCompare))
	register("requests", "a request's round trip among 1,000 responders, beside plain NATS request and reply", printing(requestsCompare))
}

const (
	queueTakers   = 1000
	queueUnwanted = 100_000
	// The takers and responders share so many connections.
	queueConnections = 10
)

func queuesCompare(ctx context.Context) (figures []figure, _ error) {
	for _, mode := range []struct {
		sync string
		jobs int
	}{{"always", 20_000}, {"interval", 100_000}} {
		rates, err := inTurns(3,
			func() (float64, error) { return plainQueueRate(ctx, mode.sync, mode.jobs) },
			func() (float64, error) { return queueRate(ctx, mode.sync, mode.jobs, 0) },
			func() (float64, error) { return queueRate(ctx, mode.sync, mode.jobs, queueUnwanted) })
		if err != nil {
			return nil, err
		}
		fmt.Printf("sync %s: plain %.0f/s, Coppice %.0f/s, behind %d unwanted jobs %.0f/s\n", mode.sync, rates[0], rates[1], queueUnwanted, rates[2])
		figures = append(figures,
			figure{"sync " + mode.sync + ": jobs done, over plain JetStream", rates[1] / rates[0], bound{limit: 0.7}},
			figure{"sync " + mode.sync + ": behind the unwanted jobs, over without them", rates[2] / rates[1], bound{limit: 0.8}})
	}
	return figures, nil
}

// connectMany returns stock clients, for the takers or responders to share.
func connectMany(url string) (all []*nats.Conn, stop func(), err error) {
	stop = func() {
		for _, nc := range all {
			nc.Close()
		}
	}
	for range queueConnections {
		nc, err := nats.Connect(url)
		if err != nil {
			stop()
			return nil, nil, err
		}
		all = append(all, nc)
	}
	return all, stop, nil
}

// takeAll has each taker ask for a job, acknowledge it and wait for the confirmation, until it has had its share. It is the
// same stock client for both kinds of queue. The time includes trying each new filter on all that waits.
func takeAll(url string, jobs int, request func(taker int) (subject string, body []byte)) (float64, error) {
	connections, stop, err := connectMany(url)
	if err != nil {
		return 0, err
	}
	defer stop()
	var working errgroup.Group
	began := time.Now()
	for taker := range queueTakers {
		working.Go(func() error {
			nc := connections[taker%len(connections)]
			subject, body := request(taker)
			inbox, err := nc.SubscribeSync(nc.NewInbox()) // JetStream delivers on the message's own subject, so Request will not do
			for left := jobs / queueTakers; left > 0 && err == nil; left-- {
				var job *nats.Msg
				if err = nc.PublishRequest(subject, inbox.Subject, body); err == nil {
					job, err = inbox.NextMsg(time.Minute)
				}
				if err == nil {
					err = job.AckSync(nats.AckWait(time.Minute))
				}
			}
			return err
		})
	}
	if err := working.Wait(); err != nil {
		return 0, err
	}
	return float64(jobs) / time.Since(began).Seconds(), nil
}

func publishJobs(js jetstream.JetStream, jobs int, depot func(i int) int) error {
	for i := range jobs {
		if _, err := js.PublishAsync(wire.Inbox, jobPayload(depot(i)), jetstream.WithStallWait(time.Minute)); err != nil {
			return err
		}
	}
	<-js.PublishAsyncComplete()
	return nil
}

func plainQueueRate(ctx context.Context, sync string, jobs int) (float64, error) {
	folder, err := os.MkdirTemp("", "coppice-bench-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(folder)
	plain, js, err := startPlainJetStream(folder, sync == "always")
	if err != nil {
		return 0, err
	}
	defer plain.Shutdown()
	defer js.Conn().Close()
	queue, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "PLAIN", Subjects: []string{wire.Inbox}, Retention: jetstream.WorkQueuePolicy})
	if err == nil {
		_, err = queue.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "jobs", AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: 10_000, MaxWaiting: 10_000})
	}
	if err == nil {
		err = publishJobs(js, jobs, func(i int) int { return i % queueTakers })
	}
	if err != nil {
		return 0, err
	}
	return takeAll(plain.ClientURL(), jobs, func(int) (string, []byte) {
		return "$JS.API.CONSUMER.MSG.NEXT.PLAIN.jobs", []byte(`{"batch":1,"expires":60000000000}`)
	})
}

func queueRate(ctx context.Context, sync string, jobs, unwanted int) (float64, error) {
	b, c, stop, err := startWithClient(ctx, broker.Config{Retain: time.Hour, Retention: broker.RetentionConfig{Sync: sync}})
	if err != nil {
		return 0, err
	}
	defer stop()
	js, err := durableConnect(b.URL())
	if err != nil {
		return 0, err
	}
	defer js.Conn().Close()
	_, err = c.AddDurable(ctx, client.Durable{Name: "jobs", Filter: "true", Queue: true})
	if err := errors.Join(err, publishJobs(js, unwanted, func(int) int { return queueTakers }), publishJobs(js, jobs, func(i int) int { return i % queueTakers })); err != nil {
		return 0, err
	}
	holds := func(want int) (bool, error) {
		all, err := c.Durables(ctx)
		return err == nil && all[0].Waiting == uint64(want) && all[0].Unacked == 0, err
	}
	for stored := false; !stored; {
		if stored, err = holds(jobs + unwanted); err != nil {
			return 0, err
		}
	}
	rate, err := takeAll(b.URL(), jobs, func(taker int) (string, []byte) {
		return wire.TakeSubject("", "jobs"), fmt.Appendf(nil, `{"filter":%q,"wait":"1m"}`, depotFilter(taker))
	})
	if done, _ := holds(unwanted); err == nil && !done {
		err = errors.New("jobs were left in the queue")
	}
	return rate, err
}

func requestsCompare(ctx context.Context) ([]figure, error) {
	plain, err := startPlainNATS()
	if err != nil {
		return nil, err
	}
	defer plain.Shutdown()
	open, err := startCoppice(ctx, broker.Config{})
	if err != nil {
		return nil, err
	}
	defer open.Close()
	guarded, err := startCoppice(ctx, broker.Config{
		Users: map[string]broker.User{"app": {Roles: []string{"publisher", "subscriber"}}},
		NATS:  broker.NATSConfig{Config: "authorization { users: [{user: app, password: secret}] }\nno_auth_user: app\n"},
	})
	if err != nil {
		return nil, err
	}
	defer guarded.Close()
	bySubject := func(depot int) string { return fmt.Sprint("depot.", depot) }
	byFilter, ask := func(depot int) string { return wire.AnswerSubject(depotFilter(depot)) }, func(int) string { return wire.Ask }
	medians, err := inTurns(5,
		func() (float64, error) { return medianRoundTrip(ctx, plain.ClientURL(), bySubject, bySubject) },
		func() (float64, error) { return medianRoundTrip(ctx, open.URL(), byFilter, ask) },
		func() (float64, error) { return medianRoundTrip(ctx, guarded.URL(), byFilter, ask) })
	if err != nil {
		return nil, err
	}
	fmt.Printf("median round trip: plain %.0f us, Coppice %.0f us, with roles %.0f us\n", medians[0], medians[1], medians[2])
	return []figure{
		{"round trip over plain NATS", medians[1] / medians[0], bound{2, true}},
		{"the same with roles, through a one-use reply subject", medians[2] / medians[0], bound{2, true}},
	}, nil
}

// medianRoundTrip asks each responder in turn, one request at a time, and returns microseconds.
func medianRoundTrip(ctx context.Context, url string, listen, ask func(depot int) string) (float64, error) {
	connections, stop, err := connectMany(url)
	if err != nil {
		return 0, err
	}
	defer stop()
	for depot := range queueTakers {
		nc, answer := connections[depot%len(connections)], fmt.Append(nil, depot)
		_, err := nc.QueueSubscribe(listen(depot), "service", func(m *nats.Msg) { _ = m.Respond(answer) })
		if err := errors.Join(err, nc.Flush()); err != nil {
			return 0, err
		}
	}
	caller, err := nats.Connect(url)
	if err != nil {
		return 0, err
	}
	defer caller.Close()
	wire.UseOwnInbox(ctx, caller)
	times := make([]time.Duration, 10_000)
	for i := range times {
		depot := i % queueTakers
		subject, request, began := ask(depot), jobPayload(depot), time.Now()
		answer, err := caller.Request(subject, request, time.Minute)
		if times[i] = time.Since(began); err != nil {
			return 0, err
		}
		if string(answer.Data) != fmt.Sprint(depot) {
			return 0, fmt.Errorf("the request for depot %d was answered with %q", depot, answer.Data)
		}
	}
	slices.Sort(times)
	return float64(times[len(times)/2]) / float64(time.Microsecond), nil
}
