package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("views", "updates to 100,000 keys under 1,000 and 10,000 watches, beside no view and a NATS bucket", viewUpdates)
}

const (
	viewKeys    = 100_000
	viewRecord  = 256
	viewWatches = 1000
)

// vanRecord appends a record of viewRecord bytes. Its zone is the same in every round, so each update is one event.
func vanRecord(to []byte, id, zones, round int) []byte {
	to = fmt.Appendf(to[:0], `{"id":%d,"zone":%d,"round":%d,"lat":53.3498,"lon":-6.2603,"speed":31.5,"driver":"d%d","note":"`, id, id%zones, round, id)
	return append(append(to, bytes.Repeat([]byte("x"), viewRecord-len(to)-len(`"}`))...), `"}`...)
}

// publishVans publishes each key's record once, and returns when all are acknowledged.
func publishVans(js jetstream.JetStream, subject func(id int) string, keys, zones, round int) error {
	for id := range keys {
		if _, err := js.PublishAsync(subject(id), vanRecord(nil, id, zones, round), jetstream.WithStallWait(time.Minute)); err != nil {
			return err
		}
	}
	<-js.PublishAsyncComplete()
	return nil
}

func toInbox(int) string { return wire.Inbox }

// A fleet is a way to keep the vans' records, and its watchers.
type fleet struct {
	js           jetstream.JetStream
	subject      func(id int) string
	zones, round int
	// updates is how many keys a round writes, and events counts what the watchers have had of it, if there are any.
	updates int
	events  *flow
}

// rate returns how many updates a second are acknowledged, and reach their watchers.
func (f *fleet) rate() (float64, error) {
	f.round++
	began := time.Now()
	if err := publishVans(f.js, f.subject, f.updates, f.zones, f.round); err != nil {
		return 0, err
	}
	for f.events != nil && f.events.arrived.Load() < int64(f.round*f.updates) {
		if time.Sleep(time.Millisecond); time.Since(began) > time.Minute || f.events.wrong.Load() > 0 {
			return 0, fmt.Errorf("%d events arrived of %d, and %d were wrong", f.events.arrived.Load(), f.round*f.updates, f.events.wrong.Load())
		}
	}
	return float64(f.updates) / time.Since(began).Seconds(), nil
}

// startFleet runs a broker with a full view and a watch for each zone, or with no zones just a broker.
func startFleet(ctx context.Context, y *yard, zones int) (*fleet, error) {
	b, c, stop, err := startWithClient(ctx, broker.Config{Retain: time.Hour})
	if err != nil {
		return nil, err
	}
	y.onClose(stop)
	f := &fleet{subject: toInbox, zones: max(zones, 1), updates: viewKeys}
	if f.js, err = durableConnect(b.URL()); err != nil {
		return nil, err
	}
	y.onClose(f.js.Conn().Close)
	if zones > 0 {
		_, err = c.AddView(ctx, client.View{Name: "vans", Key: []string{"id"}})
		f.events = newFlow()
	}
	err = errors.Join(err, publishVans(f.js, toInbox, viewKeys, f.zones, 0))
	ready := make(chan struct{}, zones)
	for zone := 0; zone < zones && err == nil; zone++ {
		mark := fmt.Appendf(nil, `"zone":%d,`, zone)
		_, err = c.Watch(ctx, "vans", fmt.Sprint("zone == ", zone), client.OnEvent(func(e client.Event) {
			if e.Kind == client.Ready {
				ready <- struct{}{}
			} else if e.Kind != client.Enter {
				f.events.arrive(e.Kind == client.Update && bytes.Contains(e.Payload, mark))
			}
		}))
	}
	for zone := 0; zone < zones && err == nil; zone++ {
		<-ready
	}
	return f, err
}

// startBucketFleet runs plain NATS with a synced bucket. Each watcher gets every update, and reads its zone.
func startBucketFleet(ctx context.Context, y *yard, zones int) (*fleet, error) {
	plain, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, JetStream: true, StoreDir: y.path("bucket"), SyncAlways: true,
	})
	if err != nil {
		return nil, err
	}
	plain.Start()
	y.onClose(plain.Shutdown)
	f := &fleet{subject: func(id int) string { return "$KV.vans." + strconv.Itoa(id) }, zones: zones, updates: 200, events: newFlow()}
	if f.js, err = durableConnect(plain.ClientURL()); err != nil {
		return nil, err
	}
	y.onClose(f.js.Conn().Close)
	bucket, err := f.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "vans"})
	for zone := 0; zone < zones && err == nil; zone++ {
		var w jetstream.KeyWatcher
		if w, err = bucket.WatchAll(ctx, jetstream.UpdatesOnly()); err == nil {
			go func() {
				for entry := range w.Updates() {
					if gjson.GetBytes(entry.Value(), "zone").Int() == int64(zone) {
						f.events.arrive(true)
					}
				}
			}()
		}
	}
	return f, err
}

func viewUpdates(ctx context.Context) error {
	y, err := newYard()
	if err != nil {
		return err
	}
	defer y.close()
	var contenders []func() (float64, error)
	for _, zones := range []int{0, viewWatches, 10 * viewWatches} {
		f, err := startFleet(ctx, y, zones)
		if err != nil {
			return err
		}
		contenders = append(contenders, f.rate)
	}
	rates, err := inTurns(3, contenders...)
	if err != nil {
		return err
	}
	bucket, err := startBucketFleet(ctx, y, viewWatches) // last, as its watchers go on working after a round
	if err != nil {
		return err
	}
	plain, err := bucket.rate()
	if err != nil {
		return err
	}
	fmt.Printf("updates a second: no view %.0f, 1,000 watches %.0f, 10,000 watches %.0f, a bucket with 1,000 watchers %.0f\n", rates[0], rates[1], rates[2], plain)
	atLeast("a view with 1,000 watches over no view", rates[1]/rates[0], 0.5)
	atLeast("the same over a bucket whose watchers filter", rates[1]/plain, 5)
	atMost("the cost of 10,000 watches over 1,000", rates[1]/rates[2], 1.5)
	return nil
}
