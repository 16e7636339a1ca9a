package view

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// pendingCall asks another node for the most bytes that it holds for a subscriber of a subject.
const pendingCall = cluster.Call[string, int64]("view-pending")

func (svc *service) answerPending(_ context.Context, subject string) (int64, error) {
	bytes, _ := svc.node.Server.Pending(subject)
	return bytes, nil
}

// An outlet is the connection on which all events leave.
type outlet struct {
	node *node.Node
	conn *raw.Conn
}

// openOutlet has broke called after any break, in which events may have been lost.
func (svc *service) openOutlet(broke func()) (*outlet, error) {
	conn, err := raw.Open(raw.Config{Name: "watches", Dial: svc.node.Server.DialFenced, Log: svc.node.Log, Connected: func(_ *raw.Conn, afterBreak bool) {
		if afterBreak {
			broke()
		}
	}})
	if err != nil {
		return nil, fmt.Errorf("connect the watches: %w", err)
	}
	return &outlet{svc.node, conn}, nil
}

func (o *outlet) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = o.conn.Flush(ctx) // a watcher that misses its end is reset by the next holder
	o.conn.Close()
}

func (o *outlet) Write(commands []byte) { _ = o.conn.Write(commands) } // the next connection resets every watch

func (o *outlet) Limit(subject string, bytes int) int {
	most := o.node.Server.MaxPayload()
	if outpost := o.node.Server.Outpost; outpost != nil && bytes > outpost.MaxPayload() && o.node.Server.IsBeyondLeaf(subject) {
		most = min(most, outpost.MaxPayload())
	}
	return most
}

// Backlog takes a node that does not answer for one that holds nothing. The server then cuts off a reader that is too slow.
func (o *outlet) Backlog(ctx context.Context, subject string) int64 {
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	_ = o.conn.Flush(ctx)
	bytes, routed := o.node.Server.Pending(subject)
	if !routed || o.node.Cluster == nil {
		return bytes
	}
	elsewhere, _ := pendingCall.AskAll(ctx, o.node.Cluster, subject)
	return slices.Max(append(elsewhere, bytes))
}
