package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A rate holds for the whole site, so one node thins each interest: the subscriber's own. The others send it their matches.
const thinningPrefix = wire.SystemPrefix + "thin"

// ThinnedAt returns the subject of the node that thins an interest, or "" if this node does.
func (c *Cluster) ThinnedAt(in *interest.Interest) string {
	home := c.replica.home(in.ID)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peers[home] == nil {
		return ""
	}
	return wire.OnNode(thinningPrefix, home) + "." + in.ID
}

// thinForOthers takes what the other nodes have matched for this node's thinned interests.
func (c *Cluster) thinForOthers(owner *loop.Group) error {
	conn, err := c.config.Server.Connect("thinning")
	if err != nil {
		return err
	}
	owner.OnStop(conn.Close)
	prefix := wire.OnNode(thinningPrefix, c.name) + "."
	reported := 0
	_, err = conn.Subscribe(prefix+"*", func(msg *nats.Msg) {
		if in := c.config.Interests.Get(strings.TrimPrefix(msg.Subject, prefix)); in != nil {
			c.sorters[in.Space].Deliver(in.ID, filter.Message{
				Subject: cmp.Or(msg.Header.Get(wire.HeaderSubject), wire.Inbox), Header: filter.NewHeader(msg.Header), Payload: msg.Data,
			})
		}
		// What overflowed was newer than all that waited, so it is reported once that has been worked off.
		if waiting, _, _ := msg.Sub.Pending(); waiting <= 1 {
			if dropped, _ := msg.Sub.Dropped(); dropped > reported {
				c.config.Log.Warn("dropped messages for thinned interests", "count", dropped-reported, "reason", outranThinning)
				for _, s := range c.sorters {
					s.ReportGap(outranThinning, func(in *interest.Interest) bool { return in.Terms.Rate > 0 && c.IsHome(in.ID) })
				}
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
