package core

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// An interest that asks for a replay has a second want, for its history. That claims a retained feed of each origin, so
// the past has the same bounds and price as a durable interest's. Its pages are read only while the live feed flows too.

const (
	historySuffix = "/history"
	// mostReplays bounds those that read one origin through this site.
	mostReplays = 1024
	// replayAge is how long a relay remembers a replay that has stopped asking.
	replayAge = time.Minute
)

// A replay is the reading of one origin's past for one interest.
type replay struct {
	// wanted says that the caller waits for the page that follows after.
	wanted bool
	after  *Position
	// asked is the pull that is out, or 0.
	asked               uint64
	reminded, restUntil time.Time
}

// beginHistory has the origins that are in reach replay their past for a new want.
func (s *Site) beginHistory(w *want) {
	w.history = &want{id: w.id + historySuffix, in: w.in, live: w, items: map[Kind]*Item{}, claims: map[string]*claim{}}
	s.wants[w.history.id] = w.history
	for _, o := range inOrderIf(s.origins, (*origin).offers) {
		if !o.advert.Retains {
			w.unreplayed = append(w.unreplayed, fmt.Sprintf("site %s retains nothing, so its messages are live from now on", o.name))
			continue
		}
		c := s.newClaim(w.history, o)
		c.replay, o.replays[c.id] = new(replay), c
		s.do(Replay{w.in, o.name})
		s.claim(w.history, o)
	}
}

// Fetch asks for a Replayed with the page after a position, or with none for the first.
func (s *Site) Fetch(id, origin string, after *Position) {
	if w := s.wants[id+historySuffix]; w != nil && w.claims[origin] != nil {
		*w.claims[origin].replay = replay{wanted: true, after: after}
	}
}

// Joined says that an interest has had an origin's past, and is now live.
func (s *Site) Joined(id, origin string) {
	if w := s.wants[id+historySuffix]; w != nil && w.claims[origin] != nil {
		s.unclaim(w.claims[origin])
	}
}

// keepReplaying takes an origin's replays a step on, as their claims now stand.
func (s *Site) keepReplaying(o *origin) (failed bool) {
	for _, c := range inOrder(o.replays) {
		r, live := c.replay, c.want.live.claims[o.name]
		switch {
		case live == nil || !live.served() && live.refused != "":
			s.unclaim(c)
		case !c.served() && c.refused != "":
			s.failReplay(c, c.refused)
		case !c.served() || !live.served():
			r.asked = 0
		case slices.ContainsFunc(o.supply.path, func(site string) bool { return s.view.Instance(site) != "" && !s.knows(site) }):
			s.failReplay(c, "a site on its path is of an earlier release")
		case r.wanted && !s.now.Before(r.restUntil) && (r.asked == 0 || s.now.Sub(r.reminded) >= remindEvery):
			reminder := r.asked != 0
			if !reminder {
				r.asked = s.newID()
			}
			r.reminded = s.now
			s.send(o.supply.peer, Note{Pull: &Pull{
				Origin: o.name, Reader: s.config.Name, ID: r.asked, After: r.after, Reminder: reminder,
				Replay: c.id, Since: c.want.in.Replay.Since.At, Filter: c.item.Filter.Canonical(),
			}})
		}
		failed = failed || c.ended()
	}
	return failed
}

func (s *Site) failReplay(c *claim, reason string) {
	w := c.want.live
	reason = fmt.Sprintf("the past of site %s is not replayed: %s", c.origin.name, reason)
	w.unreplayed = append(w.unreplayed, reason)
	if w.answered {
		s.do(Notify{Interest: w.in, Origin: c.origin.name, Notice: wire.Notice{Kind: wire.NoticeGap, Reason: reason}})
	}
	s.unclaim(c)
}

func (s *Site) takeHistory(o *origin, page *Page) {
	c := o.replays[page.Replay]
	if c == nil || c.replay.asked == 0 || c.replay.asked != page.ID {
		return
	}
	c.replay.asked = 0
	if page.Error != "" {
		c.replay.restUntil = s.now.Add(time.Second)
		s.logPullFailure(o, "replays are waiting for a site's messages", page.Error)
		return
	}
	c.replay.wanted = false
	s.do(Replayed{c.want.in.ID, o.name, page})
}

func (o *origin) sweepReplays(now time.Time) {
	maps.DeleteFunc(o.pulls, func(_ string, r relayedPull) bool { return r.Replay != 0 && now.Sub(r.heard) > replayAge })
}
