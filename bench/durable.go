package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/interceptors"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("durable", "publishing until stored for one of 100 durable interests, beside plain JetStream ingest", durableSorting)
}

const (
	durableInterests = 100
	durableWindow    = 2000
)

func durableSorting(ctx context.Context) error {
	for _, setting := range []struct {
		sync     string
		messages int
	}{{"always", 6000}, {"interval", 100_000}} {
		if err := durableCompare(ctx, setting.sync, setting.messages); err != nil {
			return err
		}
	}
	return nil
}

func durableCompare(ctx context.Context, sync string, messages int) error {
	folder, err := os.MkdirTemp("", "coppice-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	plain, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, JetStream: true, StoreDir: folder, SyncAlways: sync == "always",
	})
	if err != nil {
		return err
	}
	plain.Start()
	defer plain.Shutdown()
	plainJS, err := durableConnect(plain.ClientURL())
	if err != nil {
		return err
	}
	defer plainJS.Conn().Close()
	if _, err := plainJS.CreateStream(ctx, jetstream.StreamConfig{Name: "PLAIN", Subjects: []string{wire.Inbox}, MaxAge: time.Hour}); err != nil {
		return err
	}

	var gate durableGate
	b, err := startCoppice(ctx, broker.Config{
		Retain: time.Hour, Retention: broker.RetentionConfig{Sync: sync}, Interceptors: []interceptors.Publisher{gate.pass},
	})
	if err != nil {
		return err
	}
	defer b.Close()
	c, err := client.Connect(b.URL())
	if err != nil {
		return err
	}
	defer c.Close()
	for depot := range durableInterests {
		if _, err := c.AddDurable(ctx, client.Durable{Name: fmt.Sprint("d", depot), Filter: depotFilter(depot)}); err != nil {
			return err
		}
	}
	js, err := durableConnect(b.URL())
	if err != nil {
		return err
	}
	defer js.Conn().Close()

	const rounds = 3
	rates, err := inTurns(rounds,
		func() (float64, error) { return durableRate(ctx, plainJS, "PLAIN", messages, nil) },
		func() (float64, error) { return durableRate(ctx, js, wire.DurableStream(""), messages, &gate) },
		func() (float64, error) { return durableRate(ctx, js, wire.DurableStream(""), messages, nil) })
	if err != nil {
		return err
	}
	all, err := c.Durables(ctx)
	for _, d := range all {
		if want := 2 * rounds * messages / durableInterests; d.Waiting != uint64(want) {
			return fmt.Errorf("%s holds %d messages, not %d", d.Name, d.Waiting, want)
		}
	}
	fmt.Printf("sync %s: plain ingest %.0f/s, sorting a backlog %.0f/s, ingest and sorting at once %.0f/s\n", sync, rates[0], rates[1], rates[2])
	atLeast("sorting a backlog over plain ingest, sync "+sync, rates[1]/rates[0], 0.6)
	atLeast("ingest and sorting at once over plain ingest, sync "+sync, rates[2]/rates[0], 0.6)
	return err
}

// A durableGate is an interceptor that holds up sorting while it is locked.
type durableGate struct{ sync.RWMutex }

func (g *durableGate) pass(*filter.Message) error {
	g.RLock()
	defer g.RUnlock()
	return nil
}

func durableConnect(url string) (jetstream.JetStream, error) {
	nc, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	return jetstream.New(nc, jetstream.WithPublishAsyncMaxPending(durableWindow))
}

// durableRate publishes to the inbox, and returns how many messages a second come to be stored in a stream. With
// a gate, sorting and the clock start only when all have been published.
func durableRate(ctx context.Context, js jetstream.JetStream, name string, messages int, gate *durableGate) (float64, error) {
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return 0, err
	}
	want := stream.CachedInfo().State.Msgs + uint64(messages)
	payloads := make([][]byte, durableInterests)
	for depot := range payloads {
		payloads[depot] = jobPayload(depot)
	}
	began := time.Now()
	if gate != nil {
		gate.Lock()
	}
	for i := 0; i < messages && err == nil; i++ {
		_, err = js.PublishAsync(wire.Inbox, payloads[i%len(payloads)], jetstream.WithStallWait(time.Minute))
	}
	<-js.PublishAsyncComplete()
	if gate != nil {
		gate.Unlock()
		began = time.Now()
	}
	for err == nil {
		info, err := stream.Info(ctx)
		switch {
		case err != nil:
			return 0, err
		case info.State.Msgs >= want:
			return float64(messages) / time.Since(began).Seconds(), nil
		case time.Since(began) > time.Minute:
			return 0, fmt.Errorf("stream %s lacks %d messages", name, want-info.State.Msgs)
		}
		time.Sleep(2 * time.Millisecond)
	}
	return 0, err
}
