package plain

import (
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

func reachesChannels(subject string) bool {
	if first, _, _ := strings.Cut(subject, "."); first != "coppice" && first != "*" && first != ">" || strings.HasPrefix(subject, wire.DeliveryPrefix) {
		return false
	}
	return natsd.Collide(subject, wire.NamedPrefix+">") ||
		slices.ContainsFunc(wire.Spaces(), func(space wire.Space) bool { return natsd.Collide(subject, wire.Beneath(space, "")) })
}

// serveChannels tells the sorters how many subscribe to a subject of channels, other than as a cover.
func (t *Tracker) serveChannels(s *subject, local []natsd.Subscriber, routes int) {
	mayBeCover := wire.MayBeCover(s.name)
	if mayBeCover {
		local = slices.DeleteFunc(local, t.migrates)
	}
	t.report(s, Subscribers{Count: len(local)})
	far := 0
	for _, present := range t.reports(s.name) {
		far += present.Count
	}
	if !mayBeCover { // so it need not wait for the reports
		far = max(far, routes)
	}
	t.setPlain(s, len(local)+far)
}

// migrates reports whether a subscriber's connection follows migrations.
func (t *Tracker) migrates(sub natsd.Subscriber) bool {
	return slices.ContainsFunc(sub.Beside(wire.DeliveryPrefix), func(delivery string) bool {
		in := t.config.Interests.Get(delivery[strings.LastIndexByte(delivery, '.')+1:])
		return in != nil && in.Migrate && !in.Foreign
	})
}

func (t *Tracker) setPlain(s *subject, subscribers int) {
	if subscribers == s.plain {
		return
	}
	s.plain = subscribers
	for _, sorter := range t.config.Sorters {
		sorter.SetPlain(s.name, subscribers)
	}
}
