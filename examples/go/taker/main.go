// Taker is a courier who takes the light jobs in Cork from a queue.
// See docs/recipes/couriers.md.
package main

import (
	"cmp"
	"context"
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
	log.Fatal(deliver(context.Background(), c))
}

func deliver(ctx context.Context, c *client.Client) error {
	taker, err := c.Take(ctx, client.DurableName{Name: "jobs"}, `city == "Cork" && weight < 10`)
	if err != nil {
		return err
	}
	defer taker.Close()
	for {
		job, err := taker.Next(ctx)
		if gap, missed := errors.AsType[*client.Gap](err); missed {
			log.Print(gap) // the queue has lost jobs, and goes on
			continue
		} else if err != nil {
			return err
		}
		fmt.Printf("delivering %s\n", job.Payload)
		if err := taker.Ack(ctx, job); err != nil {
			log.Print(err) // the hold ran out, and the job has gone to another taker
		}
	}
}
