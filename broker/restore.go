package broker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/stream/backup"
	"github.com/coppice-mq/coppice/internal/wire"
)

func restoring(data string) bool {
	_, err := os.Stat(backup.Staged(data))
	return err == nil
}

// checkStore runs before JetStream opens the store.
func checkStore(data string, tolerateDamage bool) error {
	if restoring(data) { // a backup is staged only where there is no store, so this one is from a load that was cut short
		return os.RemoveAll(natsd.StoreFolder(data))
	}
	return natsd.CheckStore(data, tolerateDamage)
}

// restore loads the backup that 'coppice restore' has staged, before any part opens its state.
func restore(ctx context.Context, n *node.Node) error {
	plan := func(context.Context, access.Caller, wire.Empty) (wire.BackupPlan, error) {
		return wire.BackupPlan{Server: n.Server.ID(), Replicas: n.Store.Replicas, Streams: n.Server.StreamNames()}, nil
	}
	if err := n.Serve("backup", "What a backup of the site must hold", node.Handle(wire.BackupSubject, access.Admin, plan)); err != nil || !restoring(n.Data) {
		return err
	}
	path := backup.Staged(n.Data)
	archive, err := backup.Open(path)
	if err != nil {
		return err
	}
	for _, saved := range archive.Streams {
		if err := restoreStream(ctx, n, archive, saved); err != nil {
			archive.Close()
			return fmt.Errorf("restore stream %s: %w; the next start tries again", saved.Name, err)
		}
	}
	archive.Close()
	n.Log.Info("restored a backup", "made", archive.Created, "streams", len(archive.Streams))
	return os.Remove(path)
}

// restoreStream returns once a stream is there. In a cluster one node loads it, and the others wait.
func restoreStream(ctx context.Context, n *node.Node, archive *backup.Archive, saved backup.Stream) error {
	for {
		_, err := n.Store.Open(ctx, saved.Name)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, jetstream.ErrStreamNotFound) && n.Server.LeadsJetStream():
			return archive.Load(ctx, n.Store, saved)
		case !loop.Rest(ctx, 100*time.Millisecond):
			return ctx.Err()
		}
	}
}
