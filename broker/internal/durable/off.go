package durable

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/wire"
)

// StartOff stands in for Start on a broker that retains nothing. If the store holds retained state it fails, since the
// durable interests would silently miss all that is published; unless discard is set, which deletes that state.
func StartOff(ctx context.Context, host *part.Host, discard bool) error {
	js := host.State.JS
	inbox, found, err := host.State.Existing(ctx, wire.InboxStream, format)
	if err != nil {
		return err
	}
	if found && !discard {
		info := inbox.CachedInfo()
		return fmt.Errorf("this store was run with --retain %v, and holds %d retained messages and any durable interests; "+
			"start it with --retain again, or set retention.discard: true in the config to delete them", info.Config.MaxAge, info.State.Msgs)
	}
	if found {
		shelves, err := shelfNames(ctx, js)
		if err != nil {
			return err
		}
		for _, name := range append(shelves, wire.DeadStream, wire.RejectedStream, wire.InboxStream) {
			if err := js.DeleteStream(ctx, name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
				return fmt.Errorf("delete stream %s: %w", name, err)
			}
		}
		host.Log.Warn("deleted the retained messages and the durable interests, as retention.discard asks")
	}

	refuse := func(what string) func(context.Context, api.Caller, []byte) (any, error) {
		return func(context.Context, api.Caller, []byte) (any, error) {
			return nil, wire.Errorf(wire.CodeBadRequest, "this broker keeps no messages, so it has no %s; start it with --retain, as in --retain 24h", what)
		}
	}
	endpoints := []api.Endpoint{api.HandleRaw(wire.RejectedListSubject, api.Admin, refuse("store of rejected ones"))}
	for _, subject := range []string{
		wire.DurableAddSubject, wire.DurableUpdateSubject, wire.DurableRemoveSubject, wire.DurableListSubject, wire.DurableDeadSubject,
	} {
		endpoints = append(endpoints, api.HandleRaw(subject, api.Subscriber, refuse("durable interests")))
	}
	return host.Serve("retention", "Refuse what needs --retain", endpoints...)
}
