// Billing is a worker that bills each order, and sets aside those with no card.
// See docs/recipes/billing.md.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/coppice-mq/coppice/client"
)

func main() {
	c, err := client.Connect(cmp.Or(os.Getenv("NATS_URL"), "nats://127.0.0.1:4222"))
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(bill(context.Background(), c))
}

type order struct {
	ID    int
	Total float64
	Card  string
}

func bill(ctx context.Context, c *client.Client) error {
	// Adding an interest that exists changes nothing, so every worker can do it.
	interest, err := c.AddDurable(ctx, client.Durable{Name: "billing", Filter: `type == "order" && total > 0`})
	if err != nil {
		return err
	}
	worker, err := c.Work(interest)
	if err != nil {
		return err
	}
	defer worker.Close()
	for {
		m, err := worker.Next(ctx)
		if gap, missed := errors.AsType[*client.Gap](err); missed {
			log.Print(gap) // orders expired before a worker came
			continue
		} else if err != nil {
			return err
		}
		var o order
		if json.Unmarshal(m.Payload, &o) != nil || o.Card == "" {
			err = worker.Terminate(ctx, m, "no card")
		} else {
			fmt.Printf("billed %v for order %d, with the key %d\n", o.Total, o.ID, m.Sequence())
			err = worker.Ack(ctx, m)
		}
		if err != nil {
			log.Print(err) // the order may come again
		}
	}
}
