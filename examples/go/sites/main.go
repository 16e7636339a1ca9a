// Sites prints the late flights of every linked site.
// See docs/recipes/sites.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/coppice-mq/coppice/client"
)

func main() {
	c, err := client.Connect(cmp.Or(os.Getenv("NATS_URL"), "nats://127.0.0.1:4222"))
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(follow(context.Background(), c))
}

func follow(ctx context.Context, c *client.Client) error {
	sub, err := c.Subscribe(ctx, "late > 30", client.Delay(200*time.Millisecond))
	if err != nil {
		return err
	}
	for _, agreed := range sub.Agreed() {
		fmt.Println("agreed with", agreed.Site)
	}
	for {
		m, err := sub.Next(ctx)
		if gap, missed := errors.AsType[*client.Gap](err); missed {
			log.Print(gap) // a link broke, and the subscription goes on
			continue
		} else if err != nil {
			return err
		}
		fmt.Printf("%s\n", m.Payload)
	}
}
