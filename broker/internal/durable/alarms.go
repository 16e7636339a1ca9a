package durable

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"

	"github.com/coppice-mq/coppice/internal/wire"
)

// Alarms are the two things that JetStream tells nobody but its log: that it is dropping publishes, and that a write
// has failed, after which the stream refuses all others in silence.
type Alarms struct {
	overflowed, writeFailed atomic.Bool
}

// Listen returns a logger that passes everything on to log. Give it to the NATS server.
func (a *Alarms) Listen(log *slog.Logger) *slog.Logger { return slog.New(listener{log.Handler(), a}) }

type listener struct {
	slog.Handler
	alarms *Alarms
}

func (l listener) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn || l.Handler.Enabled(ctx, level)
}

func (l listener) Handle(ctx context.Context, r slog.Record) error {
	if r.Level >= slog.LevelWarn {
		if strings.Contains(r.Message, "excessive stream ingest rate") && strings.Contains(r.Message, "'"+wire.InboxStream+"'") {
			l.alarms.overflowed.Store(true)
		}
		if strings.Contains(r.Message, "ritical write error") {
			l.alarms.writeFailed.Store(true)
		}
	}
	if !l.Handler.Enabled(ctx, r.Level) {
		return nil
	}
	return l.Handler.Handle(ctx, r)
}

func (l listener) WithAttrs(attrs []slog.Attr) slog.Handler {
	return listener{l.Handler.WithAttrs(attrs), l.alarms}
}

func (l listener) WithGroup(name string) slog.Handler {
	return listener{l.Handler.WithGroup(name), l.alarms}
}
