package declare

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// The server waits while its routes are listed, so each listing is followed by a rest many times as long.
const (
	restFactor = 50
	mostRest   = time.Second
)

// serveConfirmations passes each sorter the confirmations of its offers. They name an interest by its ID, which only its
// owner and admins know.
func serveConfirmations(n *node.Node) error {
	const subject = wire.ConfirmPrefix + "*"
	own := wire.ConfirmPrefix + n.Sorters[wire.Events].Name()
	c := &confirmations{node: n, wake: make(chan struct{}, 1), waiting: map[string]uint64{}}
	if n.Cluster != nil {
		n.Go(c.run)
	}
	sub, err := n.Conn.Subscribe(subject, func(msg *nats.Msg) {
		var confirm wire.Confirm
		if strings.HasPrefix(msg.Subject, own) && json.Unmarshal(msg.Data, &confirm) == nil {
			c.take(confirm)
		}
	})
	if err != nil {
		return fmt.Errorf("subscribe to %s: %w", subject, err)
	}
	n.OnStop(func() { _ = sub.Unsubscribe() }) // fails only on a closed connection
	return nil
}

// In a cluster, confirmations wait for a listing of the routes that is made after they have arrived.
type confirmations struct {
	node *node.Node
	wake chan struct{}

	mu      sync.Mutex
	waiting map[string]uint64 // the latest offer that each interest has confirmed
}

func (c *confirmations) take(confirm wire.Confirm) {
	if c.node.Cluster == nil {
		c.pass(confirm, nil)
	} else if c.node.Interests.Get(confirm.ID) != nil {
		c.mu.Lock()
		c.waiting[confirm.ID] = max(c.waiting[confirm.ID], confirm.Offer)
		c.mu.Unlock()
		loop.Ring(c.wake)
	}
}

func (c *confirmations) pass(confirm wire.Confirm, reach sorter.Reach) {
	if in := c.node.Interests.Get(confirm.ID); in != nil && in.Migrate { // a durable interest has no sorter
		c.node.Sorters[in.Space].Confirm(confirm, reach)
	}
}

func (c *confirmations) run(ctx context.Context) {
	for rest := time.Duration(0); loop.Rest(ctx, rest); {
		select {
		case <-c.wake:
		case <-ctx.Done():
			return
		}
		c.mu.Lock()
		arrived := c.waiting
		c.waiting = map[string]uint64{}
		c.mu.Unlock()
		began := time.Now()
		reach := c.node.Cluster.Reach()
		rest = min(restFactor*time.Since(began), mostRest)
		for id, offer := range arrived {
			c.pass(wire.Confirm{ID: id, Offer: offer}, reach)
		}
	}
}
