package plain

import (
	"hash/maphash"
	"strings"

	"github.com/coppice-mq/coppice/internal/natsd"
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

// list returns the where subjects and the plain subscriptions to channels, of this node's clients and leaf nodes.
func (p *Poller) list() (map[string]crowd, error) {
	subs, err := p.config.Server.Subscriptions()
	if err != nil {
		return nil, err
	}
	// A connection that follows migrations subscribes to channels only as covers.
	migrating := map[uint64]bool{}
	for _, sub := range subs {
		if !migrating[sub.Connection] && strings.HasPrefix(sub.Subject, wire.DeliveryPrefix) {
			in := p.config.Interests.Get(sub.Subject[strings.LastIndexByte(sub.Subject, '.')+1:])
			migrating[sub.Connection] = in != nil && in.Migrate
		}
	}
	crowds := map[string]crowd{}
	for _, sub := range subs {
		if wire.IsWhere(sub.Subject) || !migrating[sub.Connection] && reachesChannels(sub.Subject) {
			crowds[sub.Subject] = crowds[sub.Subject].with(sub.Connection, sub.ID)
		}
	}
	return crowds, nil
}

func reachesChannels(subject string) bool {
	if first, _, _ := strings.Cut(subject, "."); first != "coppice" && first != "*" && first != ">" {
		return false
	}
	for _, space := range wire.Spaces() {
		if natsd.Collide(subject, wire.Beneath(space, "")) {
			return true
		}
	}
	return false
}
