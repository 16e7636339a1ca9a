// Package backup copies all of a site's state to one file, and back.
//
// The file is a zip archive of JetStream's own snapshot of each stream, consumers included, and a manifest. A zip has a
// checksum for each part and its table at the end, so a file that is damaged or cut short is known before it is used.
package backup

import (
	"archive/zip"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// Format 2 has attempts and tails.
	format       = 2
	manifestName = "manifest.json"
	ledgerStream = "COPPICE_LEDGER"
	chunkBytes   = 128 << 10
	// A stream is tried this often, since elections and the ledger's compaction spoil a snapshot now and then.
	mostAttempts = 6
)

var errRewritten = errors.New("it was rewritten while it was being copied")

// A Manifest says what a backup holds.
type Manifest struct {
	Format  int       `json:"format"`
	Created time.Time `json:"created"`
	Streams []Stream  `json:"streams"`
}

// A Stream is one stream or bucket in a backup.
type Stream struct {
	Name     string `json:"name"`
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
	// Config and State are as JetStream gave them.
	Config json.RawMessage `json:"config"`
	State  json.RawMessage `json:"state"`
	// Attempt is the number of spoilt snapshots that the file has before the whole one, and Tail says that a tail follows it.
	Attempt int  `json:"attempt,omitempty"`
	Tail    bool `json:"tail,omitempty"`
	// last is the sequence at which the snapshot ends.
	last uint64
}

func (s Stream) entry() string {
	if s.Attempt > 0 {
		return fmt.Sprintf("attempts/%d/%s", s.Attempt, s.Name)
	}
	return "streams/" + s.Name
}

// A writer is one backup while it is made.
type writer struct {
	store   *stream.Store
	archive *zip.Writer
	created time.Time
	hold    hold
}

// Write backs up every stream and bucket of a running site, or fails. plan is the broker's answer on wire.BackupSubject.
//
// The streams are not all copied at the same moment. So whatever refers to something else is copied before it: records
// before the chunks that they list, and cursors before the inbox that they point into. The user's own streams come last,
// since the broker's state says how far it has read them, and what it has forwarded to them.
func Write(ctx context.Context, nc *nats.Conn, plan wire.BackupPlan, out io.Writer) (Manifest, error) {
	manifest := Manifest{Format: format, Created: time.Now().UTC(), Streams: []Stream{}}
	if plan.Server != nc.ConnectedServerId() {
		return manifest, fmt.Errorf("server %s is joined to the site, but its JetStream is not the site's; connect to the broker's own port to back it up", nc.ConnectedServerName())
	}
	js, err := jetstream.New(nc)
	if err != nil {
		return manifest, err
	}
	w := &writer{store: &stream.Store{JS: js, Replicas: plan.Replicas}, archive: zip.NewWriter(out), created: manifest.Created, hold: hold{nc: nc}}
	defer w.hold.release(ctx)
	names, err := w.store.Names(ctx)
	if err != nil {
		return manifest, err
	}
	for _, name := range inOrder(append(names, plan.Streams...)) {
		saved, wanted, err := w.copyStream(ctx, name)
		if err != nil {
			return manifest, fmt.Errorf("back up stream %s: %w", name, err)
		}
		if wanted {
			manifest.Streams = append(manifest.Streams, saved)
		}
	}
	entry, err := w.create(manifestName, zip.Deflate)
	if err == nil {
		err = json.NewEncoder(entry).Encode(manifest)
	}
	return manifest, errors.Join(err, w.archive.Close())
}

func (w *writer) create(name string, method uint16) (io.Writer, error) {
	entry, err := w.archive.CreateHeader(&zip.FileHeader{Name: name, Modified: w.created, Method: method})
	if err != nil {
		return nil, writeError{err}
	}
	return entry, nil
}

// inOrder returns each name once, in the order in which the streams are to be copied.
func inOrder(names []string) []string {
	rank := func(name string) int {
		switch {
		case strings.HasPrefix(name, "KV_COPPICE_"):
			return 0
		case name == wire.InboxStream, name == wire.DeadStream:
			return 2
		case strings.HasPrefix(name, "COPPICE_"), strings.HasPrefix(name, "$MQTT_"): // the server keeps a device's message until the inbox has it
			return 1
		case strings.HasPrefix(name, "KV_"):
			return 3
		}
		return 4
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b)) })
	return slices.Compact(names)
}

// copyStream reports false for a stream of the user's that has been deleted since it was listed.
func (w *writer) copyStream(ctx context.Context, name string) (saved Stream, found bool, err error) {
	pauses := loop.Backoff{First: 250 * time.Millisecond, Last: 2 * time.Second}
	for attempt := range mostAttempts {
		var opened jetstream.Stream
		opened, err = w.store.Open(ctx, name)
		if errors.Is(err, jetstream.ErrStreamNotFound) && !strings.Contains(name, "COPPICE_") {
			return saved, false, nil
		}
		if err != nil {
			return saved, false, fmt.Errorf("%w; a stream with one replica needs its node to be up", err)
		}
		saved = Stream{Name: name, Attempt: attempt}
		if err = w.attempt(ctx, opened, &saved); err == nil {
			return saved, true, w.follow(ctx, opened, saved)
		}
		if errors.As(err, new(writeError)) || !pauses.Wait(ctx) {
			break
		}
	}
	return saved, false, err
}

func (w *writer) attempt(ctx context.Context, opened jetstream.Stream, saved *Stream) error {
	config, nc := opened.CachedInfo().Config, w.store.JS.Conn()
	own := config.Metadata[stream.FormatKey] != ""
	entry, err := w.create(saved.entry(), zip.Store) // it is compressed already
	if err != nil {
		return err
	}
	if own && strings.HasPrefix(config.Name, wire.DurableStream("")) {
		return w.hold.during(ctx, func() error {
			_, err := snapshot(ctx, nc, saved, true, entry)
			return err
		})
	}
	if own && strings.HasPrefix(config.Name, wire.ViewStreamPrefix) {
		return w.hold.during(ctx, func() error {
			had, err := snapshot(ctx, nc, saved, false, entry)
			if err == nil && saved.Messages < had { // a purge was on its way when the hold began
				err = errRewritten
			}
			return err
		})
	}
	consumers, err := w.needsConsumers(ctx, opened, own || strings.HasPrefix(config.Name, "KV_") || strings.HasPrefix(config.Name, "OBJ_"))
	if err != nil {
		return err
	}
	had, err := snapshot(ctx, nc, saved, consumers, entry)
	replaces := config.Retention == jetstream.LimitsPolicy && (config.MaxMsgsPerSubject > 0 || config.AllowRollup) && config.Name != wire.DeadStream
	switch {
	case err != nil || saved.Messages >= had:
	case replaces && len(config.Subjects) > 0:
		saved.Tail = true
	case replaces, config.Name == ledgerStream:
		err = errRewritten
	}
	return err
}

// follow writes a snapshot's tail, if it needs one.
func (w *writer) follow(ctx context.Context, opened jetstream.Stream, saved Stream) error {
	if !saved.Tail {
		return nil
	}
	entry, err := w.create(tailName(saved.Name), zip.Deflate)
	if err != nil {
		return err
	}
	return writeTail(ctx, w.store, opened, saved.last, entry)
}

// needsConsumers reports whether a stream may have a durable consumer. In a cluster, a snapshot with consumers fails if any
// is out of reach, and a node that is down takes its readers with it. watched says that those are to be expected.
func (w *writer) needsConsumers(ctx context.Context, opened jetstream.Stream, watched bool) (bool, error) {
	if w.store.Replicas <= 1 {
		return true, nil
	}
	names, err := stream.Persist(ctx, w.store, func(ctx context.Context) (names []string, err error) {
		lister := opened.ConsumerNames(ctx)
		for name := range lister.Name() {
			names = append(names, name)
		}
		return names, lister.Err()
	})
	var durable atomic.Bool
	var asking errgroup.Group
	asking.SetLimit(64)
	for _, name := range names {
		if strings.HasPrefix(name, stream.CursorPrefix) {
			continue
		}
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			var info jetstream.ConsumerInfo
			err := stream.Ask(ctx, w.store.JS.Conn(), "$JS.API.CONSUMER.INFO."+opened.CachedInfo().Config.Name+"."+name, nil, &info)
			if err == nil && (info.Config.Durable != "" || info.Config.InactiveThreshold == 0) {
				durable.Store(true)
			}
			if err == nil || watched || errors.Is(err, jetstream.ErrConsumerNotFound) {
				return nil
			}
			return fmt.Errorf("its consumer %s is out of reach: %w; start the node that has it, or remove it", name, err)
		})
	}
	err = errors.Join(err, asking.Wait())
	return durable.Load(), err
}
