package door

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// The server acknowledges an MQTT client by itself, once it has put the message in a stream of its own. The door has the
// message before that, like any other, but may fail to store it, or be killed first. So a net holds the server's copies:
// each is let go once the door has stored the original, and is stored in its place if the door did not, or may not have.

const (
	// mqttHeader begins the headers of what an MQTT client publishes, and its QoS follows.
	mqttHeader = raw.HeaderStart + "Nmqtt-Pub:"
	mostOwed   = 100_000
	netHaul    = 64
	// netLife is how long the server goes on keeping copies for a node that does not come back for them.
	netLife = 7 * 24 * time.Hour
)

var mqttSeed = maphash.MakeSeed()

// mqttKey is the same for a message that the server acknowledges and for its copy, and 0 for any other.
func mqttKey(f *raw.Frame) uint64 {
	if qos, is := bytes.CutPrefix(f.Header, []byte(mqttHeader)); !is || bytes.HasPrefix(qos, []byte("0")) {
		return 0
	}
	return maphash.Comparable(mqttSeed, [2]uint64{maphash.Bytes(mqttSeed, f.Subject), maphash.Bytes(mqttSeed, f.Payload)}) | 1
}

// owed are the messages that the door has failed to store.
type owed struct {
	mu     sync.Mutex
	counts map[uint64]int
	// doubted is a time before which any message may be among them.
	doubted time.Time
}

func (o *owed) add(key uint64) {
	if key == 0 {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.counts) >= mostOwed {
		o.counts, o.doubted = nil, time.Now().Add(time.Second) // the copy is made after the door has the message
	}
	if o.counts == nil {
		o.counts = map[uint64]int{}
	}
	o.counts[key]++
}

func (o *owed) doubt() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.doubted = time.Now()
}

func (o *owed) count(key uint64) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.counts[key]
}

// claim reports whether a copy that was made at a time is to be stored, and if so counts it as paid.
func (o *owed) claim(key uint64, made time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	count := o.counts[key]
	if delete(o.counts, key); count > 1 {
		o.counts[key] = count - 1
	}
	return count > 0 || made.Before(o.doubted)
}

// spreadNet has the server keep copies of what MQTT clients publish on subjects, which the door has taken since a time. It
// returns what sees to them until its context ends. That does nothing where there is no need.
func (d *Door) spreadNet(ctx context.Context, name string, subjects []string, since time.Time) (func(context.Context), error) {
	config, listening := d.config.Server.MQTTStream()
	if d.store == nil || !listening {
		return func(context.Context) {}, nil
	}
	state := d.store.Store
	if config.Replicas == 0 {
		config.Replicas = state.Replicas
	}
	wanted := jetstream.ConsumerConfig{Durable: name, AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackTimeout, InactiveThreshold: netLife}
	for _, subject := range subjects {
		wanted.FilterSubjects = append(wanted.FilterSubjects, natsd.MQTTStored+subject)
	}
	consumer, err := stream.Persist(ctx, state, func(ctx context.Context) (jetstream.Consumer, error) {
		_, err := state.JS.Stream(ctx, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			_, err = state.JS.CreateStream(ctx, config)
		}
		if err != nil {
			return nil, err
		}
		return state.JS.CreateOrUpdateConsumer(ctx, config.Name, wanted)
	})
	if err != nil {
		return nil, fmt.Errorf("keep what MQTT clients publish: %w", err)
	}
	return func(ctx context.Context) {
		for ctx.Err() == nil {
			if !d.isOpen() || d.store.Refusal() != nil || d.haul(ctx, consumer, since) != nil {
				loop.Rest(ctx, loop.IdleBeat)
			}
		}
		parting, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		for hauled := true; hauled && d.isOpen() && parting.Err() == nil; { // or the next start would store them again
			copies := fetchWaiting(consumer, nil)
			hauled = len(copies) > 0 && d.settleCopies(parting, copies, since) == nil
		}
	}, nil
}

// haul waits a while for copies, and sees to them.
func (d *Door) haul(ctx context.Context, consumer jetstream.Consumer, since time.Time) error {
	// The wait is short and never cancelled, so that no copy is on its way to nobody when the broker stops.
	first, err := consumer.Next(jetstream.FetchMaxWait(time.Second / 2))
	if errors.Is(err, nats.ErrTimeout) {
		return nil
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ackTimeout/2)
	defer cancel()
	return d.settleCopies(ctx, fetchWaiting(consumer, []jetstream.Msg{first}), since)
}

func fetchWaiting(consumer jetstream.Consumer, copies []jetstream.Msg) []jetstream.Msg {
	if batch, err := consumer.FetchNoWait(netHaul); err == nil {
		for msg := range batch.Messages() {
			copies = append(copies, msg)
		}
	}
	return copies
}

// settleCopies acknowledges each copy whose message is in the retained stream. The others come again.
func (d *Door) settleCopies(ctx context.Context, copies []jetstream.Msg, since time.Time) error {
	if err := d.Sync(ctx); err != nil {
		return err
	}
	owed := &d.store.owed
	for i, msg := range copies {
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		f := raw.Frame{Subject: []byte(strings.TrimPrefix(msg.Subject(), natsd.MQTTStored)), Header: []byte(mqttHeader + "1\r\n\r\n"), Payload: msg.Data()}
		if key := mqttKey(&f); owed.claim(key, meta.Timestamp) || meta.Timestamp.Before(since) {
			before := owed.count(key)
			d.classify(&f)
			d.take(new(desk), []raw.Frame{f}, queueCounts{})
			if d.store.pipe.awaitSent(context.Background()); owed.count(key) > before {
				for _, unsettled := range copies[i:] {
					_ = unsettled.Nak() // failing that, it comes again after ackTimeout
				}
				return errors.New("a copy could not be stored either")
			}
		}
		if err = msg.Ack(); i == len(copies)-1 && err == nil {
			err = d.store.Store.JS.Conn().FlushWithContext(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
