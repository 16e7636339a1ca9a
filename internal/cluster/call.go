package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	callPrefix = wire.SystemPrefix + "call"
	// answerTimeout bounds the work on one call.
	answerTimeout = 5 * time.Minute
)

// A Call is one kind of request between nodes, by its name. Both bodies are JSON, and an error keeps its code.
type Call[Request, Reply any] string

type answerer func(ctx context.Context, body []byte) (any, error)

// Answer has handler answer the call on this node. Calls run concurrently.
func (call Call[Request, Reply]) Answer(c *Cluster, handler func(context.Context, Request) (Reply, error)) {
	c.answerers.Store(string(call), answerer(func(ctx context.Context, body []byte) (any, error) {
		var request Request
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, err
		}
		return handler(ctx, request)
	}))
}

// Ask makes the call on another node. It gives up as soon as that node is lost.
func (call Call[Request, Reply]) Ask(ctx context.Context, c *Cluster, node string, request Request) (reply Reply, err error) {
	asking, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		_ = c.await(asking, func() bool { return c.peers[node] == nil })
		cancel()
	})
	defer watching.Wait()
	defer cancel()
	err = wire.Call(asking, c.conn, wire.OnNode(callPrefix, node)+"."+string(call), request, &reply)
	if errors.Is(err, nats.ErrNoResponders) || err != nil && asking.Err() != nil && ctx.Err() == nil {
		err = wire.Errorf(wire.CodeUnavailable, "node %s is out of reach; try again", node)
	}
	return reply, err
}

// AskAll makes the call on every other node at once. It returns the replies that came, and why the rest did not.
func (call Call[Request, Reply]) AskAll(ctx context.Context, c *Cluster, request Request) (replies []Reply, failures error) {
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, node := range c.Peers() {
		asking.Go(func() {
			reply, err := call.Ask(ctx, c, node, request)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				replies = append(replies, reply)
			}
			failures = errors.Join(failures, err)
		})
	}
	asking.Wait()
	return replies, failures
}

// answerCalls works on the calls that arrive, until ctx ends. The asking nodes' own bounds on requests bound them.
func (c *Cluster) answerCalls(ctx context.Context, calls <-chan *nats.Msg) {
	var working sync.WaitGroup
	defer working.Wait()
	for {
		select {
		case msg := <-calls:
			working.Go(func() { c.answer(ctx, msg) })
		case <-ctx.Done():
			return
		}
	}
}

func (c *Cluster) answer(ctx context.Context, msg *nats.Msg) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var result any
	var err error = wire.Errorf(wire.CodeUnavailable, "node %s is still starting; try again", c.name)
	if found, known := c.answerers.Load(strings.TrimPrefix(msg.Subject, wire.OnNode(callPrefix, c.name)+".")); known {
		result, err = found.(answerer)(ctx, msg.Data)
	}
	_ = c.conn.PublishMsg(wire.Answer(msg.Reply, result, err, c.conn.MaxPayload())) // the node that asked times out
}
