// Package stream is the way to JetStream, which holds all of the broker's state: it opens streams and buckets, reads them
// in order, writes them in batches, and waits out elections. Each stream carries the version of its format, and one
// written by a newer release is refused before anything touches it.
package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/wire"
)

// JetStream's errors for a stream that has too few nodes to go on, and for one whose limit does not fit in a store.
const (
	codeNoPeers   jetstream.ErrorCode = 10005
	codeNoStorage jetstream.ErrorCode = 10047
)

// FormatKey is the metadata key that marks a stream as the broker's, and holds its format version.
const FormatKey = "coppice.format"

// ErrNewerFormat is wrapped by the error for state that a later release wrote.
var ErrNewerFormat = errors.New("written by a newer release of Coppice")

// A Store is the site's JetStream. By convention the names of its streams and buckets begin "COPPICE_".
type Store struct {
	JS jetstream.JetStream
	// Replicas is the number of copies that each stream gets.
	Replicas int
	// Dial and Log are for a Writer. Dial opens a raw, logged-in connection.
	Dial func(name string) (net.Conn, error)
	Log  *slog.Logger
}

// api is what the subjects of requests begin with.
func (s *Store) api() string {
	switch options := s.JS.Options(); {
	case options.Domain != "":
		return "$JS." + options.Domain + ".API."
	case options.APIPrefix != "":
		return strings.TrimSuffix(options.APIPrefix, ".") + "."
	}
	return jetstream.DefaultAPIPrefix
}

// Existing returns the named stream, or false if there is none yet.
func (s *Store) Existing(ctx context.Context, name string, format int) (jetstream.Stream, bool, error) {
	stream, err := s.Open(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	stored, err := strconv.Atoi(stream.CachedInfo().Config.Metadata[FormatKey])
	if err != nil {
		return nil, false, fmt.Errorf("stream %s was not made by Coppice, which needs that name; rename or remove it", name)
	}
	if stored > format {
		return nil, false, fmt.Errorf("stream %s has format %d and this release reads up to %d: %w; "+
			"it is untouched, so run that release again", name, stored, format, ErrNewerFormat)
	}
	return stream, true, nil
}

// ExistingBucket returns the named key-value bucket, or false if there is none yet.
func (s *Store) ExistingBucket(ctx context.Context, name string, format int) (jetstream.KeyValue, bool, error) {
	if _, found, err := s.Existing(ctx, "KV_"+name, format); !found {
		return nil, false, err
	}
	bucket, err := Persist(ctx, s, func(ctx context.Context) (jetstream.KeyValue, error) { return s.JS.KeyValue(ctx, name) })
	if err != nil {
		return nil, false, fmt.Errorf("open bucket %s: %w", name, err)
	}
	return bucket, true, nil
}

// Stream makes a stream, or brings the configuration of an existing one up to date.
func (s *Store) Stream(ctx context.Context, config jetstream.StreamConfig, format int) (jetstream.Stream, error) {
	if _, _, err := s.Existing(ctx, config.Name, format); err != nil {
		return nil, err
	}
	config.Replicas, config.Metadata = s.Replicas, stamped(config.Metadata, format)
	stream, err := Persist(ctx, s, func(ctx context.Context) (jetstream.Stream, error) { return s.JS.CreateOrUpdateStream(ctx, config) })
	if refusal, is := errors.AsType[*jetstream.APIError](err); is && refusal.ErrorCode == codeNoStorage && config.MaxBytes > 0 {
		return nil, fmt.Errorf("make stream %s: it reserves %v on every node, and one has not that much to spare; "+
			"give that node more disk or a higher max_file_store, or lower the stream's limit: %w", config.Name, wire.Size(config.MaxBytes), err)
	}
	if err != nil {
		return nil, fmt.Errorf("make stream %s: %w", config.Name, err)
	}
	return stream, nil
}

// Bucket makes a key-value bucket, or brings the configuration of an existing one up to date.
func (s *Store) Bucket(ctx context.Context, config jetstream.KeyValueConfig, format int) (jetstream.KeyValue, error) {
	if _, _, err := s.Existing(ctx, "KV_"+config.Bucket, format); err != nil {
		return nil, err
	}
	config.Replicas, config.Metadata = s.Replicas, stamped(config.Metadata, format)
	bucket, err := Persist(ctx, s, func(ctx context.Context) (jetstream.KeyValue, error) { return s.JS.CreateOrUpdateKeyValue(ctx, config) })
	if err != nil {
		return nil, fmt.Errorf("make bucket %s: %w", config.Bucket, err)
	}
	return bucket, nil
}

func stamped(metadata map[string]string, format int) map[string]string {
	out := map[string]string{}
	maps.Copy(out, metadata)
	out[FormatKey] = strconv.Itoa(format)
	return out
}
