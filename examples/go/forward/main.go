// Forward has Coppice copy the large orders into the stream LARGE, and reads them there as any JetStream worker does.
// See docs/recipes/stream.md.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
)

func main() {
	ctx, url := context.Background(), cmp.Or(os.Getenv("NATS_URL"), "nats://127.0.0.1:4222")
	if err := forward(ctx, url); err != nil {
		log.Fatal(err)
	}
	log.Fatal(work(ctx, url))
}

func forward(ctx context.Context, url string) error {
	c, err := client.Connect(url)
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.AddDurable(ctx, client.Durable{
		Name: "large", Filter: "total > 100", To: "large.orders",
		From: client.Start{After: new(uint64(0))}, // from the first order
	})
	return err
}

// work knows nothing of Coppice.
func work(ctx context.Context, url string) error {
	nc, err := nats.Connect(url, nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	consumer, err := js.CreateOrUpdateConsumer(ctx, "LARGE", jetstream.ConsumerConfig{Durable: "review"})
	if err != nil {
		return err
	}
	orders, err := consumer.Messages()
	if err != nil {
		return err
	}
	for {
		m, err := orders.Next()
		if err != nil {
			return err
		}
		fmt.Printf("%s %s\n", m.Headers().Get("Coppice-Subject"), m.Data())
		if err := m.Ack(); err != nil {
			log.Print(err) // the order will come again
		}
	}
}
