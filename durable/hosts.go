package durable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/stream/source"
	"github.com/coppice-mq/coppice/internal/wire"
)

// hosts are where users' streams can be: the broker's own JetStream, and that of the attached NATS. This file finds a
// stream there, and refuses what would go round in a loop or be sorted twice.
type hosts struct {
	node *node.Node
	// attached is nil if there is none.
	own, attached *stream.Store
	// sorted names the streams that the site takes in.
	sorted []string
}

var errDetached = wire.Errorf(wire.CodeUnavailable, "the attached NATS is out of reach")

// CheckStreams tells package broker what is wrong with the names of the streams that it is to sort.
func CheckStreams(names []string, retains bool) error {
	for i, name := range names {
		if err := source.CheckName(name); err != nil {
			return fmt.Errorf("--from-stream: %w", err)
		}
		switch {
		case isOwnStream(jetstream.StreamConfig{Name: name}):
			return fmt.Errorf("--from-stream %s would loop: that is one of Coppice's own streams; name one of yours", name)
		case slices.Contains(names[:i], name):
			return fmt.Errorf("--from-stream names %s twice; give it once", name)
		case !retains:
			return fmt.Errorf("--from-stream %s needs --retain, as in --retain 24h: its messages and its place are kept in the retained stream", name)
		}
	}
	return nil
}

func isOwnStream(config jetstream.StreamConfig) bool {
	name := strings.TrimPrefix(strings.TrimPrefix(config.Name, "KV_"), "OBJ_")
	return strings.HasPrefix(name, "COPPICE_") || config.Metadata[stream.FormatKey] != ""
}

func openHosts(n *node.Node, sorted []string) (h hosts, err error) {
	h = hosts{node: n, own: n.Store, sorted: sorted}
	if len(sorted) > 0 { // a backlog would hold up the API on the node's connection
		conn, err := n.Server.Connect("users' streams")
		if err != nil {
			return h, err
		}
		n.OnStop(conn.Close)
		h.own = new(*n.Store)
		h.own.JS, _ = jetstream.New(conn) // it fails only for an option
	}
	if n.Server.Outpost != nil {
		if h.attached, err = n.Server.Outpost.OpenStore("users' streams"); err != nil {
			return h, err
		}
		conn := h.attached.JS.Conn()
		n.OnStop(func() {
			_ = conn.FlushTimeout(retryPause) // or the readers' consumers lapse
			conn.Close()
		})
	}
	return h, nil
}

// ask puts a question to one of the hosts, and explains a silence.
func ask[T any](ctx context.Context, h hosts, attached bool, question func(context.Context, *stream.Store) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	if !attached {
		return question(ctx, h.own)
	}
	if h.attached == nil {
		return none, wire.Errorf(wire.CodeConflict, "it was on an attached NATS, and the broker now has none; start it with --attach again")
	}
	if len(h.node.Server.Hubs()) == 0 {
		return none, errDetached
	}
	answer, err := question(ctx, h.attached)
	if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, context.DeadlineExceeded) {
		return none, wire.Errorf(wire.CodeUnavailable, "the JetStream of the attached NATS does not answer (%v); "+
			"it must be enabled for the account, and the leaf node's login must be allowed $JS.API.> and _INBOX.>", err)
	}
	return answer, err
}

// either asks for a stream wherever it is. With the attached NATS out of reach, one of the broker's own will do.
func (h hosts) either(ctx context.Context, what string, open func(context.Context, *stream.Store) (*source.Stream, error)) (_ *source.Stream, attached bool, _ error) {
	own, err := ask(ctx, h, false, open)
	if h.attached == nil || err != nil && !source.Absent(err) {
		return own, false, err
	}
	far, err := ask(ctx, h, true, open)
	switch {
	case own != nil && far != nil:
		return nil, false, wire.Errorf(wire.CodeBadRequest, "both this broker and the attached NATS have %s; rename or remove one", what)
	case own != nil:
		return own, false, nil
	}
	return far, true, err
}

func named(name string) func(context.Context, *stream.Store) (*source.Stream, error) {
	return func(ctx context.Context, store *stream.Store) (*source.Stream, error) {
		return source.Open(ctx, store, name)
	}
}

func taking(subject string) func(context.Context, *stream.Store) (*source.Stream, error) {
	return func(ctx context.Context, store *stream.Store) (*source.Stream, error) {
		name, err := stream.Persist(ctx, store, func(ctx context.Context) (string, error) { return store.JS.StreamNameBySubject(ctx, subject) })
		if err != nil {
			return nil, err
		}
		return source.Open(ctx, store, name)
	}
}

func upstreamOf(ctx context.Context, s *source.Stream) ([]jetstream.StreamConfig, error) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	return s.Upstream(ctx)
}

func colliding(pattern string, patterns ...string) string {
	for _, other := range patterns {
		if pattern != "" && natsd.Collide(pattern, other) {
			return other
		}
	}
	return ""
}

// vetSource refuses a stream that cannot be sorted, that holds what the broker publishes, or whose messages it gets anyway.
func (h hosts) vetSource(ctx context.Context, s *source.Stream) error {
	refuse := func(format string, args ...any) error {
		return wire.Errorf(wire.CodeBadRequest, "--from-stream %s is refused: %s", s.Name(), fmt.Sprintf(format, args...))
	}
	if s.CachedInfo().Config.Retention == jetstream.WorkQueuePolicy {
		return refuse("it is a work queue, which only its workers can read; publish to a stream with limits, and have the work queue source that")
	}
	upstream, err := upstreamOf(ctx, s)
	from := h.node.Policy().Sources()
	for i, config := range upstream {
		if isOwnStream(config) {
			return refuse("it would loop, since %s is one of Coppice's own streams", config.Name)
		}
		if i > 0 && slices.Contains(h.sorted, config.Name) {
			return refuse("it copies stream %s, which is sorted too, so messages would be sorted twice; keep one of them", config.Name)
		}
		if hit := colliding(source.Republished(config), append([]string{wire.Inbox}, from...)...); hit != "" {
			return refuse("stream %s republishes on %s, so messages would be sorted twice; keep one of the two ways in", config.Name, hit)
		}
		for _, subject := range config.Subjects {
			if colliding(subject, "coppice.>") != "" {
				return refuse("it would loop, since stream %s takes %s, where the broker itself publishes", config.Name, subject)
			}
			if hit := colliding(subject, from...); hit != "" {
				return refuse("stream %s takes what --from %s does, so messages would be sorted twice; remove that --from", config.Name, hit)
			}
		}
	}
	return err
}

// vetTarget refuses to forward into a stream whose messages come back in.
func (h hosts) vetTarget(ctx context.Context, subject string, target *source.Stream, attached bool) error {
	refuse := func(format string, args ...any) error {
		return wire.Errorf(wire.CodeBadRequest, "forwarding to %s would loop, since %s; forward into a stream that the broker does not read", subject, fmt.Sprintf(format, args...))
	}
	config := target.CachedInfo().Config
	if config.NoAck {
		return wire.Errorf(wire.CodeBadRequest, "cannot forward to %s: stream %s has no_ack, and so never says what it has stored", subject, config.Name)
	}
	again := source.Republished(config)
	if hit := colliding(again, append([]string{wire.Inbox, wire.Credit}, h.node.Policy().Sources()...)...); hit != "" {
		return refuse("stream %s republishes on %s", config.Name, hit)
	}
	for _, name := range h.sorted {
		s, err := ask(ctx, h, attached, named(name))
		if source.Absent(err) {
			continue
		}
		var upstream []jetstream.StreamConfig
		if err == nil {
			upstream, err = upstreamOf(ctx, s)
		}
		if err != nil {
			return err
		}
		if slices.ContainsFunc(upstream, func(c jetstream.StreamConfig) bool {
			return c.Name == config.Name || colliding(again, c.Subjects...) != ""
		}) {
			return refuse("--from-stream %s takes in what stream %s stores", name, config.Name)
		}
	}
	return nil
}
