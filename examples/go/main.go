// This program subscribes by filter, publishes four jobs, and prints the two that match. With a broker running:
//
//	go run ./examples/go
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
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	c, err := client.Connect(cmp.Or(os.Getenv("NATS_URL"), "nats://127.0.0.1:4222"))
	if err != nil {
		return err
	}
	defer c.Close()

	// The interest is in effect once Subscribe returns.
	sub, err := c.Subscribe(ctx, `city == "Cork" && weight < 10`)
	if err != nil {
		return err
	}

	for _, job := range []string{
		`{"city":"Cork","weight":4.5}`, `{"city":"Lyon","weight":0.8}`, `{"city":"Cork","weight":18}`, `{"city":"Cork","weight":9.9}`,
	} {
		if err := c.Publish(ctx, []byte(job), nil); err != nil {
			return err
		}
	}
	if err := c.Flush(ctx); err != nil { // returns when the broker has them all
		return err
	}

	for received := 0; received < 2; {
		m, err := sub.Next(ctx)
		if gap, missed := errors.AsType[*client.Gap](err); missed {
			log.Print(gap) // the subscription goes on
			continue
		}
		if err != nil {
			return err
		}
		fmt.Printf("%s\n", m.Payload)
		received++
	}
	return nil
}
