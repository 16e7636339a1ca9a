package view

import (
	"context"

	"github.com/coppice-mq/coppice/internal/loop"
)

// This file resets watches when something outside their views has changed what they should have.

// followBreaks resets every watch after a break in the cluster, in which events may have been lost.
func (k *keeper) followBreaks(ctx context.Context) {
	nodes := k.node.Cluster
	if nodes == nil {
		return
	}
	for last := nodes.LastBreak(); loop.Rest(ctx, loop.UntilBeat(loop.IdleBeat)); {
		if latest := nodes.LastBreak(); latest != last {
			last = latest
			k.interruptAll("there was a break between the nodes of the cluster")
		}
	}
}

// followAttachment resets the watches that go through the attached NATS, after a break in the connection to that.
func (k *keeper) followAttachment(ctx context.Context) {
	outpost := k.node.Server.Outpost
	if outpost == nil {
		return
	}
	for seen := max(outpost.Changes(), 1); loop.Rest(ctx, loop.UntilBeat(loop.IdleBeat)); { // the first change is the first attachment
		changes := outpost.Changes()
		if changes <= seen {
			continue
		}
		seen = changes
		for _, w := range k.allWatchers() {
			if k.node.Server.IsBeyondLeaf(w.Subject) || !k.node.Server.Subscribed(w.Subject) {
				w.interrupt("the connection to the attached NATS broke")
			}
		}
	}
}

// followTypes wakes the views when the Protobuf types have been reloaded, as no message may come to do that.
func (k *keeper) followTypes(ctx context.Context) {
	types := k.node.Limits.Types
	for last := types.Files(); loop.Rest(ctx, loop.UntilBeat(loop.IdleBeat)); {
		if now := types.Files(); now != last {
			last = now
			for _, v := range k.allViews() {
				loop.Ring(v.stirred)
			}
		}
	}
}

func (k *keeper) interruptAll(cause string) {
	for _, w := range k.allWatchers() {
		w.interrupt(cause)
	}
}
