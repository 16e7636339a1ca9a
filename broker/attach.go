package broker

import (
	"context"

	"github.com/coppice-mq/coppice/internal/door"
	"github.com/coppice-mq/coppice/internal/node"
)

// watchAttachment waits a moment for the attached NATS, if there is one, and says which streams hold the from subjects.
func watchAttachment(ctx context.Context, n *node.Node, from []string) error {
	door.AdviseStreams(ctx, n.Store, from, n.Log)
	if !n.Policy().Attached() {
		return nil
	}
	attached := door.AwaitAttachment(ctx, n.Server, n.Started)
	if !attached {
		n.Log.Warn("not attached yet, and still trying; --attach needs the other server's leafnodes port, and its login if it has one")
	}
	n.Go(door.Attachment{Server: n.Server, Sorters: n.Sorters, Log: n.Log}.Follow)
	if !attached || len(from) == 0 {
		return nil
	}
	store, err := n.Server.Outpost.OpenStore("streams of the from subjects")
	if err == nil {
		door.AdviseStreams(ctx, store, from, n.Log)
		store.JS.Conn().Close()
	}
	return err
}
