package broker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/broker/internal/store"
	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/backup"
	"github.com/coppice-mq/coppice/internal/wire"
)

func (b *Broker) restoring() bool {
	_, err := os.Stat(backup.Staged(b.config.Data))
	return err == nil
}

// checkStore runs before JetStream opens the store.
func (b *Broker) checkStore() error {
	if b.restoring() { // a backup is staged only where there is no store, so this one is from a load that was cut short
		return os.RemoveAll(store.Folder(b.config.Data))
	}
	check := store.Check
	if b.config.Retention.SkipCheck {
		check = store.CheckFormats
	}
	if err := check(b.config.Data); err != nil {
		return err
	}
	return store.FinishUpdates(b.config.Data)
}

// restore loads the backup that 'coppice restore' has staged, before any part opens its state.
func (b *Broker) restore(ctx context.Context) error {
	// The answer tells a client that it has reached a broker, as an admin, before it goes to JetStream for the streams.
	if err := b.host.Serve("backup", "Whether the caller may back the site up", api.Handle(wire.BackupSubject, api.Admin,
		func(context.Context, api.Caller, wire.Empty) (wire.Empty, error) { return wire.Empty{}, nil })); err != nil || !b.restoring() {
		return err
	}
	path := backup.Staged(b.config.Data)
	archive, err := backup.Open(path)
	if err != nil {
		return err
	}
	for _, stream := range archive.Streams {
		if err := b.restoreStream(ctx, archive, stream); err != nil {
			archive.Close()
			return fmt.Errorf("restore stream %s: %w; the next start tries again", stream.Name, err)
		}
	}
	archive.Close()
	b.host.Log.Info("restored a backup", "made", archive.Created, "streams", len(archive.Streams))
	return os.Remove(path)
}

// restoreStream returns once a stream is there. In a cluster one node loads it, and the others wait.
func (b *Broker) restoreStream(ctx context.Context, archive *backup.Archive, stream backup.Stream) error {
	for {
		asking, cancel := context.WithTimeout(ctx, time.Second)
		_, err := b.host.State.JS.Stream(asking, stream.Name)
		cancel()
		switch {
		case err == nil:
			return nil
		case errors.Is(err, jetstream.ErrStreamNotFound) && b.server.NATS().JetStreamIsLeader():
			return archive.Load(ctx, b.host.Conn, stream, b.host.State.Replicas)
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
