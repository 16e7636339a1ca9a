// Board prints the vans that are free, whenever that changes.
// See docs/recipes/board.md.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/client"
)

func main() {
	c, err := client.Connect(cmp.Or(os.Getenv("NATS_URL"), "nats://127.0.0.1:4222"))
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(show(context.Background(), c))
}

func show(ctx context.Context, c *client.Client) error {
	watch, err := c.Watch(ctx, "vans", "free")
	if err != nil {
		return err
	}
	board, current := map[string]string{}, false
	for {
		event, err := watch.Next(ctx)
		if err != nil {
			return err
		}
		switch event.Kind {
		case client.Reset:
			clear(board)
			current = false
		case client.Ready:
			current = true
		case client.Enter, client.Update:
			var van struct{ ID any }
			if err := json.Unmarshal(event.Payload, &van); err != nil {
				return err
			}
			board[event.Key] = fmt.Sprint(van.ID)
		case client.Leave:
			delete(board, event.Key)
		case client.Warning:
			log.Print(event.Reason)
		}
		if current {
			fmt.Printf("%d free: %s\n", len(board), strings.Join(slices.Sorted(maps.Values(board)), " "))
		}
	}
}
