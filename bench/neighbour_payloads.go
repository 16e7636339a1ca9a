package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/door/rules"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("neighbour-payloads", "a neighbour's delay behind packed messages, and behind the check of a large document", neighbourPayloads)
}

func neighbourPayloads(ctx context.Context) error {
	y, err := newYard()
	if err != nil {
		return err
	}
	defer y.close()
	schema := y.path("list.json")
	if err := os.WriteFile(schema, []byte(`{"properties":{"list":{"items":{"type":"integer"}}}}`), 0o600); err != nil {
		return err
	}
	list := `{"list":[` + strings.Repeat("0,", 499_999) + `0]}`
	for _, c := range []struct {
		what    string
		count   int
		msg     *nats.Msg
		schemas []rules.Schema
	}{
		{"500 that each unpack to 1 MB of JSON", 500, packedMessage(list), nil},
		{"40 that each unpack to 1 MB of XML", 40, packedMessage("<list>" + strings.Repeat("<a/>", 250_000) + "</list>"), nil},
		{"an array of 500,000 numbers under a JSON Schema", 1, &nats.Msg{Subject: wire.Inbox, Data: []byte(list)}, []rules.Schema{{File: schema}}},
	} {
		delay, err := delayBehind(ctx, broker.Config{Payloads: broker.PayloadsConfig{Schemas: c.schemas}}, c.msg, c.count)
		if err != nil {
			return fmt.Errorf("%s: %w", c.what, err)
		}
		atMost("seconds behind "+c.what, delay.Seconds(), 1)
	}
	return nil
}

func packedMessage(payload string) *nats.Msg {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(payload)) // to memory
	_ = w.Close()
	return &nats.Msg{Subject: wire.Inbox, Header: nats.Header{"Content-Encoding": {"gzip"}}, Data: packed.Bytes()}
}

// delayBehind returns the longest that a small message takes, while another connection's are sorted.
func delayBehind(ctx context.Context, config broker.Config, nuisance *nats.Msg, count int) (longest time.Duration, _ error) {
	b, c, stop, err := startWithClient(ctx, config)
	if err != nil {
		return 0, err
	}
	defer stop()
	sub, err := c.Subscribe(ctx, `region == "eu"`)
	if err != nil {
		return 0, err
	}
	nc, err := nats.Connect(b.URL())
	if err != nil {
		return 0, err
	}
	defer nc.Close()
	last := shapedOrder(1, 1)
	var flooding errgroup.Group
	flooding.Go(func() (err error) {
		for range count {
			err = errors.Join(err, nc.PublishMsg(nuisance))
		}
		return errors.Join(err, nc.Publish(wire.Inbox, last))
	})
	for done := false; !done && err == nil; time.Sleep(time.Millisecond) {
		began := time.Now()
		err = c.Publish(ctx, shapedOrder(0, 0), nil)
		for own := false; !own && err == nil; {
			var m client.Message
			m, err = sub.Next(ctx)
			own = !bytes.Equal(m.Payload, last)
			done = done || !own
		}
		longest = max(longest, time.Since(began))
	}
	return longest, errors.Join(err, flooding.Wait())
}
