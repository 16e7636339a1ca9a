package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("durable", "retained publishing with a sync before each acknowledgement, beside a plain JetStream stream", durableCompare)
	register("durable-large", "the heap while one durable interest fills with 900 KB messages", durableLarge)
	register("durable-stop", "stopping a broker that has 5,000 durable interests", durableStop)
}

const (
	durableInterests = 100
	durableWindow    = 2000
)

func durableCompare(ctx context.Context) error {
	folder, err := os.MkdirTemp("", "coppice-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	plain, plainJS, err := startPlainJetStream(folder, true)
	if err != nil {
		return err
	}
	defer plain.Shutdown()
	defer plainJS.Conn().Close()
	if _, err := plainJS.CreateStream(ctx, jetstream.StreamConfig{Name: "PLAIN", Subjects: []string{wire.Inbox}, MaxAge: time.Hour}); err != nil {
		return err
	}

	bare, stopBare, err := durableStart(ctx, 0)
	if err != nil {
		return err
	}
	defer stopBare()
	sorting, stopSorting, err := durableStart(ctx, durableInterests)
	if err != nil {
		return err
	}
	defer stopSorting()

	rates, err := inTurns(3,
		func() (float64, error) { return durableRate(ctx, plainJS, "PLAIN", 10_000) },
		func() (float64, error) { return durableRate(ctx, bare, wire.InboxStream, 100_000) },
		func() (float64, error) { return durableRate(ctx, sorting, wire.DurableStream(""), 100_000) },
		func() (float64, error) { return durableOneAtATime(ctx, plainJS) },
		func() (float64, error) { return durableOneAtATime(ctx, bare) })
	if err != nil {
		return err
	}
	fmt.Printf("%d in flight: plain %.0f/s, Coppice %.0f/s, through to durable interests %.0f/s\n", durableWindow, rates[0], rates[1], rates[2])
	fmt.Printf("one at a time: plain %.0f/s, Coppice %.0f/s\n", rates[3], rates[4])
	atLeast("acknowledgements over plain JetStream", rates[1]/rates[0], 4)
	atLeast("through to 100 durable interests over plain JetStream", rates[2]/rates[0], 2.5)
	atLeast("one publisher that waits over plain JetStream", rates[4]/rates[3], 0.6)
	return nil
}

// startPlainJetStream runs a plain NATS, and connects a stock client to it.
func startPlainJetStream(folder string, syncs bool) (*server.Server, jetstream.JetStream, error) {
	plain, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, JetStream: true, StoreDir: folder, SyncAlways: syncs,
	})
	if err != nil {
		return nil, nil, err
	}
	plain.Start()
	js, err := durableConnect(plain.ClientURL())
	if err != nil {
		plain.Shutdown()
	}
	return plain, js, err
}

// durableStart runs a retaining broker with so many durable interests, and connects a stock client to it.
func durableStart(ctx context.Context, interests int) (_ jetstream.JetStream, stop func(), _ error) {
	b, err := startCoppice(ctx, broker.Config{Retain: time.Hour})
	if err != nil {
		return nil, nil, err
	}
	js, err := durableConnect(b.URL())
	for depot := 0; depot < interests && err == nil; depot++ {
		err = wire.Call(ctx, js.Conn(), wire.DurableAddSubject, client.Durable{Name: fmt.Sprint("d", depot), Filter: depotFilter(depot)}, nil)
	}
	if err != nil {
		b.Close()
		return nil, nil, err
	}
	return js, func() { js.Conn().Close(); b.Close() }, nil
}

func durableStop(ctx context.Context) error {
	js, stop, err := durableStart(ctx, 5000)
	if err != nil {
		return err
	}
	_, err = durableRate(ctx, js, wire.DurableStream(""), 10_000)
	began := time.Now()
	stop()
	atMost("seconds to stop", time.Since(began).Seconds(), 5)
	return err
}

func durableLarge(ctx context.Context) error {
	const size, messages = 900_000, 1300 // a little more than the quota
	js, stop, err := durableStart(ctx, 0)
	if err != nil {
		return err
	}
	defer stop()
	if err := wire.Call(ctx, js.Conn(), wire.DurableAddSubject, client.Durable{Name: "large", Filter: "true"}, nil); err != nil {
		return err
	}
	var memory runtime.MemStats
	payload, peak := make([]byte, size), uint64(0)
	for i := range messages {
		if _, err := js.Publish(ctx, wire.Inbox, payload); err != nil {
			return err
		}
		if i%10 == 0 {
			runtime.ReadMemStats(&memory)
			peak = max(peak, memory.HeapInuse)
		}
	}
	atMost("peak heap in MiB, with the publisher", float64(peak>>20), 512)
	return nil
}

func durableOneAtATime(ctx context.Context, js jetstream.JetStream) (float64, error) {
	const messages = 2000
	began, payload := time.Now(), jobPayload(0)
	for range messages {
		if _, err := js.Publish(ctx, wire.Inbox, payload); err != nil {
			return 0, err
		}
	}
	return messages / time.Since(began).Seconds(), nil
}

func durableConnect(url string) (jetstream.JetStream, error) {
	nc, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	return jetstream.New(nc, jetstream.WithPublishAsyncMaxPending(durableWindow))
}

// durableRate publishes to the inbox, and returns how many messages a second come to be stored in a stream.
func durableRate(ctx context.Context, js jetstream.JetStream, name string, messages int) (float64, error) {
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
	for i := 0; i < messages && err == nil; i++ {
		_, err = js.PublishAsync(wire.Inbox, payloads[i%len(payloads)], jetstream.WithStallWait(time.Minute))
	}
	<-js.PublishAsyncComplete()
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
