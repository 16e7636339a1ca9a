package durable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// startOff stands in for Start on a broker that retains nothing. If the store holds retained state it fails, since the
// durable interests would silently miss all that is published; unless discard is set, which deletes that state.
func startOff(ctx context.Context, n *node.Node, discard bool) error {
	js := n.Store.JS
	inbox, found, err := n.Store.Existing(ctx, wire.InboxStream, format)
	if err != nil {
		return err
	}
	if found && !discard {
		info := inbox.CachedInfo()
		return fmt.Errorf("this store was run with --retain %v, and holds %d retained messages and any durable interests and views; "+
			"start it with --retain again, or set retention.discard: true in the config to delete them", info.Config.MaxAge, info.State.Msgs)
	}
	if found {
		owned, err := userStreamNames(ctx, n.Store)
		if err != nil {
			return err
		}
		views, err := n.Store.Names(ctx)
		if err != nil {
			return err
		}
		owned = append(owned, slices.DeleteFunc(views, func(name string) bool { return !strings.HasPrefix(name, wire.ViewStreamPrefix) })...)
		for _, name := range append(owned, "KV_"+placesBucket, wire.DeadStream, wire.RejectedStream, wire.InboxStream) {
			if err := js.DeleteStream(ctx, name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
				return fmt.Errorf("delete stream %s: %w", name, err)
			}
		}
		n.Log.Warn("deleted the retained messages, the durable interests and the views, as retention.discard asks")
	}

	lacks := func(what string) error {
		return wire.Errorf(wire.CodeBadRequest, "this broker keeps no messages, so it has no %s; start it with --retain, as in --retain 24h", what)
	}
	refuse := func(what string) func(context.Context, access.Caller, []byte) (any, error) {
		return func(context.Context, access.Caller, []byte) (any, error) { return nil, lacks(what) }
	}
	line, err := openTakeLine(ctx, n, func(*raw.Frame) error { return lacks("queues") })
	if err != nil {
		return err
	}
	n.OnStop(line.Close)
	endpoints := []node.Endpoint{node.HandleRaw(wire.RejectedListSubject, access.Admin, refuse("store of rejected ones"))}
	for _, subject := range []string{
		wire.DurableAddSubject, wire.DurableUpdateSubject, wire.DurableRemoveSubject, wire.DurableListSubject, wire.DurableDeadSubject,
		wire.DurableRedriveSubject, wire.DurablePurgeSubject, wire.DurableRewindSubject, wire.PositionSubject,
	} {
		endpoints = append(endpoints, node.HandleRaw(subject, access.Subscriber, refuse("durable interests")))
	}
	return n.Serve("retention", "Refuse what needs --retain", endpoints...)
}
