package broker_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
)

func Example() {
	ctx := context.Background()
	must := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	b, err := broker.Start(ctx, broker.Config{Listen: "127.0.0.1:0", Log: slog.New(slog.DiscardHandler)})
	must(err)
	defer b.Close()

	c, err := client.Connect(b.URL())
	must(err)
	defer c.Close()
	late, err := c.Subscribe(ctx, `origin == "SFO" && delay > 30`)
	must(err)

	must(c.Publish(ctx, []byte(`{"origin":"SFO","delay":5}`), nil))
	must(c.Publish(ctx, []byte(`{"origin":"SFO","delay":45}`), nil))
	must(c.Flush(ctx))

	flight, err := late.Next(ctx)
	must(err)
	fmt.Println(string(flight.Payload))
	// Output: {"origin":"SFO","delay":45}
}
