package durable

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/wire"
)

// retainSources copies what is published on the sources into the stream. It is a duty, since every node hears them.
//
// The stream does not take those subjects itself, because it would answer requests that are meant for someone else.
func (in *Inbox) retainSources(context.Context) (stop func(), err error) {
	conn, err := in.host.Connect("sources")
	if err != nil {
		return nil, fmt.Errorf("connect to the embedded server: %w", err)
	}
	arrivals := make(chan *nats.Msg, 1<<16) // one channel keeps each publisher's order across subjects
	var subs []*nats.Subscription
	for _, source := range in.config.Sources {
		sub, err := conn.ChanSubscribe(source, arrivals)
		if err != nil {
			conn.Close()
			return nil, fmt.Errorf("subscribe to %s: %w", source, err)
		}
		subs = append(subs, sub)
	}
	stopCopying := part.Background(func(ctx context.Context) {
		ticker := time.NewTicker(time.Second)
		defer ticker.Stop()
		for refused, reported := 0, 0; ctx.Err() == nil || len(arrivals) > 0; {
			select {
			case msg := <-arrivals:
				if in.retainSource(conn, msg) != nil {
					refused++
				}
			case <-ticker.C:
				lost := refused
				for _, sub := range subs {
					dropped, _ := sub.Dropped() // 0 once it has ended
					lost += max(dropped, 0)
				}
				if lost > reported {
					in.ReportOutran(uint64(lost-reported), "messages from a source came too fast, or had too long a subject") //nolint:gosec // positive
					reported = lost
				}
			case <-ctx.Done():
			}
		}
	})
	stop = func() {
		for _, sub := range subs {
			_ = sub.Unsubscribe() // fails only on a closed connection
		}
		stopCopying()
		_ = conn.FlushTimeout(time.Second) // likewise
		conn.Close()
	}
	if err := conn.Flush(); err != nil {
		stop()
		return nil, fmt.Errorf("subscribe to the sources: %w", err)
	}
	return stop, nil
}

func (in *Inbox) retainSource(conn *nats.Conn, msg *nats.Msg) error {
	subject := wire.From(in.host.Node, msg.Subject)
	if len(subject) > wire.MaxSubject-200 { // its reader adds a long reply subject to the line
		return nats.ErrBadSubject
	}
	// These are meant for some other stream, and an ID need be unique only within that.
	maps.DeleteFunc(msg.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Nats-") })
	return conn.PublishMsg(&nats.Msg{Subject: subject, Header: msg.Header, Data: msg.Data})
}
