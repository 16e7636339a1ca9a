// Package source reads users' own streams and buckets, on any NATS: what their messages are to a filter, what flows into
// them, and how to go on from a place in one. It changes nothing in them.
package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/spelling"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

const (
	// BucketStream starts the name of the stream that holds a bucket.
	BucketStream  = "KV_"
	bucketSubject = "$KV."
)

// A Stream is one of a user's.
type Stream struct {
	jetstream.Stream
	store *stream.Store
}

// CheckName refuses what cannot be the name of a stream.
func CheckName(name string) error {
	if name == "" || len(name) > 255 || strings.ContainsAny(name, ".*>/\\") || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' }) {
		return fmt.Errorf("%q is not the name of a stream: give one such as ORDERS, or KV_stock for the bucket stock; 'nats stream ls -a' lists them", name)
	}
	return nil
}

// Open returns a stream with its description as it is now.
func Open(ctx context.Context, store *stream.Store, name string) (*Stream, error) {
	opened, err := store.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	like := *store // how far a copy can lag, and whether to expect elections, goes by the stream
	like.Replicas = max(store.Replicas, opened.CachedInfo().Config.Replicas)
	return &Stream{opened, &like}, nil
}

// Absent reports whether an error says that there is no such stream, or no JetStream at all.
func Absent(err error) bool {
	return errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount)
}

// Nearest returns the name of the stream that a name which is none may have been meant for, or "".
func Nearest(ctx context.Context, store *stream.Store, name string) string {
	names, _ := store.Names(ctx) // it is only a hint
	if slices.Contains(names, BucketStream+name) {
		return BucketStream + name
	}
	for _, other := range names {
		if spelling.Distance(strings.ToUpper(name), strings.ToUpper(other)) <= 1+len(name)/8 {
			return other
		}
	}
	return ""
}

// Name is the stream's.
func (s *Stream) Name() string { return s.CachedInfo().Config.Name }

// IsBucket reports whether it holds a key-value bucket.
func (s *Stream) IsBucket() bool { return strings.HasPrefix(s.Name(), BucketStream) }

// Cursor returns one on the stream's messages after a sequence.
func (s *Stream) Cursor(after uint64, subjects ...string) *stream.Cursor {
	return &stream.Cursor{
		Store: s.store, Conn: s.store.JS.Conn(), Stream: s.Name(), Subjects: subjects, After: after,
		Lapse: min(cmp.Or(s.CachedInfo().Config.ConsumerLimits.InactiveThreshold, stream.Lapse), stream.Lapse),
	}
}

// Published returns a message as its publisher sent it, with the time at which it was stored.
func Published(m stream.Stored) filter.Message {
	return filter.Message{Subject: m.Subject, Header: filter.NewHeader(m.Header), Payload: m.Data, Time: time.Unix(0, m.Delivery.Stored)}
}

// AppendMarks appends the lines of a message's wire.StreamHeaders.
func (s *Stream) AppendMarks(lines []byte, m stream.Stored) []byte {
	lines = raw.AppendHeader(lines, wire.HeaderStream, s.Name())
	lines = strconv.AppendUint(append(lines, wire.HeaderStreamSequence+": "...), m.Delivery.StreamSequence, 10)
	lines = time.Unix(0, m.Delivery.Stored).UTC().AppendFormat(append(lines, "\r\n"+wire.HeaderStreamTime+": "...), time.RFC3339Nano)
	lines = append(lines, "\r\n"...)
	bucketAndKey, keyed := strings.CutPrefix(m.Subject, bucketSubject)
	if keyed { // also in a stream that has a bucket among its sources
		_, key, _ := strings.Cut(bucketAndKey, ".")
		lines = raw.AppendHeader(lines, wire.HeaderBucketKey, key)
	}
	if how := deletion(m.Header, keyed); how != "" {
		lines = raw.AppendHeader(lines, wire.HeaderDeleted, how)
	}
	return lines
}

// deletion reads the marks that a bucket's client leaves, and those that the server leaves in any stream that asks for them.
func deletion(header nats.Header, keyed bool) string {
	operation, marker := header.Get("KV-Operation"), header.Get(jetstream.MarkerReasonHeader)
	switch {
	case keyed && operation == "DEL", marker == "Remove":
		return wire.Deleted
	case keyed && operation == "PURGE", marker == "Purge":
		return wire.Purged
	case marker == "MaxAge":
		return wire.Expired
	}
	return ""
}

// Upstream returns the settings of the stream, and of each of the same account from which it copies, however indirectly.
// One that does not exist has only its name.
func (s *Stream) Upstream(ctx context.Context) ([]jetstream.StreamConfig, error) {
	all := []jetstream.StreamConfig{s.CachedInfo().Config}
	for i := 0; i < len(all); i++ {
		for _, from := range append(slices.Clone(all[i].Sources), all[i].Mirror) {
			if from == nil || from.External != nil || slices.ContainsFunc(all, func(c jetstream.StreamConfig) bool { return c.Name == from.Name }) {
				continue
			}
			switch opened, err := s.store.Open(ctx, from.Name); {
			case Absent(err):
				all = append(all, jetstream.StreamConfig{Name: from.Name})
			case err != nil:
				return nil, err
			default:
				all = append(all, opened.CachedInfo().Config)
			}
		}
	}
	return all, nil
}

// Republished returns the pattern of the subjects on which a stream publishes again what it stores, or "".
func Republished(config jetstream.StreamConfig) string {
	if config.RePublish == nil {
		return ""
	}
	tokens := strings.Split(config.RePublish.Destination, ".")
	for i, token := range tokens {
		switch lower := strings.ToLower(token); {
		case strings.Contains(lower, "split") && strings.Contains(token, "{{"), strings.Contains(lower, "slice") && strings.Contains(token, "{{"):
			return strings.Join(append(tokens[:i], ">"), ".") // these make any number of tokens
		case strings.Contains(token, "{{"), len(token) > 1 && token[0] == '$' && token[1] >= '0' && token[1] <= '9':
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}
