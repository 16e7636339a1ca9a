package access

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	links   = wire.LinkPrefix + ">"
	relayed = wire.RelayPrefix + ">"
	// discovery is where every service of the micro framework answers, on any reply subject.
	discovery = "$SRV.>"
)

var (
	// private subjects are for the broker alone, both ways.
	private = []string{wire.SystemPrefix + ">", wire.RepliesPrefix + "~broker.>"}
	// shared subjects carry messages whoever they are for, so a bounded user is denied them.
	shared = []string{
		wire.WherePrefix + ">", wire.Rejected, wire.Beneath(wire.Events, ""), wire.Beneath(wire.Objects, ""), wire.Beneath(wire.Bids, ""),
		namedChannels, wire.WatchPrefix + ">", wire.AnswerPrefix + ">",
	}
	// outputs are what only the broker publishes.
	outputs = append([]string{wire.DeliveryPrefix + ">", wire.DurablePrefix + ">", wire.DeadPrefix + ">", wire.Attached}, shared...)
	// governed subjects are open to a user only through its roles.
	governed = []string{
		"coppice.>", wire.RepliesPrefix + ">", relayed, "_INBOX.>", "_R_.>", "$JS.>", "$JSC.>", "$KV.>", "$O.>", "$SYS.>", "$MQTT.>",
	}
)

// rights returns the subjects on which the roles of a user who is no admin let it publish and subscribe.
func (p *Policy) rights(caller Caller) (publish, subscribe []string) {
	if caller.Roles != 0 {
		// Each handler checks the role for itself, so that a refusal is an answer and not a timeout.
		publish = []string{wire.APIPrefix + ">", wire.AdminPrefix + ">"}
		subscribe = []string{wire.HelloInbox + "*", wire.Attached}
	}
	// These carry only what is the user's own, such as the word that it is a subscriber no more.
	subscribe = append(subscribe, wire.Replies(caller.User)+".>", wire.Delivery(caller.User, ">"))
	if caller.Is(Publisher) {
		// The server checks a client's permissions after it has mapped a subject, and a leaf node's before.
		for _, subject := range entrances {
			publish = append(publish, subject, p.Arrival(subject))
		}
		publish = append(publish, p.config.Sources...)
	}
	if caller.Is(Subscriber) {
		publish = append(publish, wire.PacePrefix+"*", wire.TakeSubject(caller.User, ">"))
	}
	if caller.Is(Subscriber) && caller.Bound == nil {
		publish = append(publish, wire.ConfirmPrefix+"*", wire.ReplyPrefix+">")
		subscribe = append(subscribe, shared...)
	}
	if caller.Is(Subscriber) && p.Relayed() {
		stream := wire.DurableStream(caller.User)
		for _, subject := range []string{
			"$JS.API.CONSUMER.INFO." + stream + ".*", "$JS.API.CONSUMER.MSG.NEXT." + stream + ".*",
			"$JS.ACK." + stream + ".*.*.*.*.*.*", "$JS.ACK.*.*." + stream + ".*.*.*.*.*.>",
		} {
			publish = append(publish, RelayArrival(p.node, subject))
		}
		subscribe = append(subscribe, wire.DeadLetter(caller.User, "*"))
	}
	if caller.Is(Peer) {
		link := links
		if site := cmp.Or(p.config.Users[caller.User].Site, caller.User); site != "*" {
			link = wire.LinkPrefix + site + ".>"
		}
		publish, subscribe = append(publish, link), append(subscribe, link)
	}
	return publish, subscribe
}

// permissions joins what a user's roles give to what the NATS configuration gives it.
func (p *Policy) permissions(caller Caller, own natsd.Permissions) (natsd.Permissions, error) {
	if !caller.Is(Admin) {
		if err := p.checkOwn(caller, own); err != nil {
			return own, err
		}
	}
	publish, subscribe := &own.Publish, &own.Subscribe
	p.follow(publish)
	publish.Deny = slices.Concat(publish.Deny, private, outputs)
	subscribe.Deny = slices.Concat(subscribe.Deny, private, []string{relayed})
	if p.config.Retained {
		publish.Deny = append(publish.Deny, wire.Inbox+".*") // where the door stores
	}
	if len(p.callers) > 0 && caller.Roles&Peer == 0 {
		publish.Deny, subscribe.Deny = append(publish.Deny, links), append(subscribe.Deny, links)
	}
	if caller.Is(Admin) {
		return own, nil
	}
	morePublish, moreSubscribe := p.rights(caller)
	publish.Allow, subscribe.Allow = append(publish.Allow, morePublish...), append(subscribe.Allow, narrowNamed(moreSubscribe, subscribe.Allow)...)
	p.noteHearing(caller.User, *subscribe)
	if len(publish.Allow) == 0 {
		publish.Deny = []string{">"} // to the server, no allow list means no limit
	}
	return own, nil
}

// checkOwn refuses NATS permissions that would give a user who is no admin more of Coppice than its roles do.
func (p *Policy) checkOwn(caller Caller, own natsd.Permissions) error {
	if own.Responses {
		return errors.New("allow_responses would let it publish on any subject that a request names, a delivery's too: " +
			`let it publish on "_INBOX.>" and "_REPLIES.>" instead`)
	}
	publish, subscribe := slices.Clone(own.Publish.Allow), slices.DeleteFunc(slices.Clone(own.Subscribe.Allow), grantsNamed)
	// Replying to another user's request gives nothing away, so only reading replies is governed.
	publish = slices.DeleteFunc(publish, func(s string) bool { return s == "_INBOX.>" || s == wire.RepliesPrefix+">" })
	if err := refuseOverlap(slices.Concat(publish, subscribe), governed, "which only roles give"); err != nil {
		return err
	}
	if err := refuseOverlap(publish, []string{discovery}, "where the broker would answer on any subject that it names"); err != nil || caller.Bound == nil {
		return err
	}
	return refuseOverlap(subscribe, p.config.Sources, "which would show it what its filter hides")
}

// follow makes what a permission says of a subject hold for the subject that it is mapped to.
func (p *Policy) follow(permission *natsd.Rule) {
	for _, list := range []*[]string{&permission.Allow, &permission.Deny} {
		for _, pattern := range slices.Clone(*list) {
			for _, subject := range entrances {
				if natsd.Collide(pattern, subject) {
					*list = append(*list, p.Arrival(subject))
				}
			}
			if overlapping(pattern, p.diverted()) != "" {
				*list = append(*list, RelayArrival(p.node, pattern))
			}
		}
	}
}

func refuseOverlap(allowed, guarded []string, why string) error {
	for _, pattern := range allowed {
		if hit := overlapping(pattern, guarded); hit != "" {
			return fmt.Errorf("its permission for %q reaches into %s, %s: narrow it, or make the user an admin", pattern, hit, why)
		}
	}
	return nil
}

// overlapping returns the first of patterns that has a subject in common with pattern, or "".
func overlapping(pattern string, patterns []string) string {
	pattern, _, _ = strings.Cut(pattern, " ") // a permission may name a queue group
	for _, other := range patterns {
		if natsd.Collide(pattern, other) {
			return other
		}
	}
	return ""
}
