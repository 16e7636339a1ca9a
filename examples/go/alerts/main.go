// Alerts prints a warning for each fridge that is too warm.
// See docs/recipes/alerts.md.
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
	log.Fatal(alert(context.Background(), c))
}

type reading struct {
	ID      string
	Celsius float64
}

func alert(ctx context.Context, c *client.Client) error {
	sub, err := c.Subscribe(ctx, `kind == "fridge" && celsius > 8`)
	if err != nil {
		return err
	}
	fmt.Println("watching the fridges")
	for {
		m, err := sub.Next(ctx)
		if gap, missed := errors.AsType[*client.Gap](err); missed {
			log.Print(gap) // the subscription goes on
			continue
		} else if err != nil {
			return err
		}
		var r reading
		if err := json.Unmarshal(m.Payload, &r); err != nil {
			log.Print(err)
			continue
		}
		fmt.Printf("%s is at %v °C\n", r.ID, r.Celsius)
	}
}
