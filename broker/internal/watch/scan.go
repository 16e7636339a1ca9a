package watch

import (
	"hash/maphash"
	"math"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A crowd is the subscribers of one subject on this node.
type crowd struct {
	// connections has an entry for each subscription.
	connections []uint64
	// identity changes when one subscriber takes the place of another.
	identity uint64
}

func (c crowd) count() int { return len(c.connections) }

var identitySeed = maphash.MakeSeed()

func (c crowd) with(connection uint64, subscription string) crowd {
	type identity struct {
		connection   uint64
		subscription string
	}
	return crowd{append(c.connections, connection), c.identity + maphash.Comparable(identitySeed, identity{connection, subscription})}
}

// changes returns a number that goes up whenever a subscription begins or ends. It is cheap.
func (w *Watcher) changes() uint64 {
	report, err := w.config.Server.Subsz(&server.SubszOptions{Account: w.config.Account().Name})
	if err != nil {
		return 0
	}
	return report.NumInserts + report.NumRemoves
}

// list returns the where subjects and the plain subscriptions to channels, of this node's clients and leaf nodes.
func (w *Watcher) list() (map[string]crowd, error) {
	account := w.config.Account().Name
	local, err := w.config.Server.Subsz(&server.SubszOptions{Account: account, Subscriptions: true, Limit: math.MaxInt32})
	if err != nil {
		return nil, err
	}
	leaves, err := w.config.Server.Leafz(&server.LeafzOptions{Account: account, Subscriptions: true})
	if err != nil {
		return nil, err
	}

	// A connection that follows migrations subscribes to channels only as covers.
	migrating := map[uint64]bool{}
	for _, sub := range local.Subs {
		if !migrating[sub.Cid] && strings.HasPrefix(sub.Subject, wire.DeliveryPrefix) {
			in := w.config.Interests.Get(sub.Subject[strings.LastIndexByte(sub.Subject, '.')+1:])
			migrating[sub.Cid] = in != nil && in.Migrate
		}
	}
	crowds := map[string]crowd{}
	for _, sub := range local.Subs {
		if wire.IsWhere(sub.Subject) || !migrating[sub.Cid] && reachesChannels(sub.Subject) {
			crowds[sub.Subject] = crowds[sub.Subject].with(sub.Cid, sub.Sid)
		}
	}
	for _, leaf := range leaves.Leafs {
		for _, subject := range leaf.Subs {
			if wire.IsWhere(subject) || reachesChannels(subject) {
				crowds[subject] = crowds[subject].with(leaf.ID, "")
			}
		}
	}
	return crowds, nil
}

func reachesChannels(subject string) bool {
	if first, _, _ := strings.Cut(subject, "."); first != "coppice" && first != "*" && first != ">" {
		return false
	}
	for _, space := range wire.Spaces() {
		if server.SubjectsCollide(subject, wire.Beneath(space, "")) {
			return true
		}
	}
	return false
}
