package broker

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A rate holds for the whole site, so one node thins each interest: the subscriber's own. The others send it their matches.
const thinningPrefix = wire.SystemPrefix + "thin"

// thinnedAt returns the subject of the node that thins an interest, or "" if this node does.
func (b *Broker) thinnedAt(in *interest.Interest) string {
	if node := b.estate.sharing.Load(); node != nil {
		if home := node.HomeElsewhere(in.ID); home != "" {
			return wire.OnNode(thinningPrefix, home) + "." + in.ID
		}
	}
	return ""
}

// thinForOthers takes what the other nodes have matched for this node's thinned interests.
func (b *Broker) thinForOthers() error {
	conn, err := b.host.Connect("thinning")
	if err != nil {
		return err
	}
	b.host.OnStop(conn.Close)
	prefix := wire.OnNode(thinningPrefix, b.host.Node) + "."
	reported := 0
	_, err = conn.Subscribe(prefix+"*", func(msg *nats.Msg) {
		if in := b.host.Interests.Get(strings.TrimPrefix(msg.Subject, prefix)); in != nil {
			b.host.Sorters[in.Space].Deliver(in.ID, filter.Message{
				Subject: cmp.Or(msg.Header.Get(wire.HeaderSubject), wire.Inbox), Header: filter.NewHeader(msg.Header), Payload: msg.Data,
			})
		}
		// What overflowed was newer than all that waited, so it is reported once that has been worked off.
		if waiting, _, _ := msg.Sub.Pending(); waiting <= 1 {
			if dropped, _ := msg.Sub.Dropped(); dropped > reported {
				b.host.Log.Warn("dropped messages for thinned interests", "count", dropped-reported, "reason", outranThinning)
				b.reportGap(outranThinning, func(in *interest.Interest) bool { return in.Terms.Rate > 0 && b.estate.node.IsHome(in.ID) })
				reported = dropped
			}
		}
	})
	if err := errors.Join(err, conn.Flush()); err != nil {
		return fmt.Errorf("listen for messages to thin: %w", err)
	}
	return nil
}

const outranThinning = "the other nodes matched messages faster than this one could thin them"
