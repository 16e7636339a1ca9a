package core

import (
	"fmt"
	"log/slog"
	"time"
)

// leastPaid is how long a price must be affordable for, for its feed to begin.
const leastPaid = time.Second

// Books is the ledger as it stands. Each method reports false while that cannot be read.
type Books interface {
	// Funds returns a login's cents.
	Funds(login string) (int64, bool)
	// Owed returns the cents that a neighbour owes, beside those for feeds that are not posted yet, which it is told.
	Owed(site string, unposted int64) (int64, bool)
}

// dearestFor returns the highest price that so many cents can bear.
func dearestFor(cents int64) float64 {
	return float64(max(cents, 0)) / 100 * float64(time.Hour/leastPaid)
}

// funds returns the cents that a login has left.
func (s *Site) funds(login string) (int64, bool) {
	cents, known := s.config.Books.Funds(login)
	if a := s.accounts[login]; a != nil {
		cents -= a.unposted(s.now)
	}
	return cents, known
}

func emptyReason(login string) string {
	return fmt.Sprintf("account %s has too few credits for the feed; an admin can add some with coppice market fund", login)
}

// room returns the cents that a neighbour's feeds may still cost, counting from what is posted.
func (s *Site) room(m *meter) (cents int64, limited, known bool) {
	credit, limited := s.view.Boundary().Credit(m.site)
	if !limited && !m.pledged {
		return 0, false, true
	}
	var unposted int64
	if limited {
		unposted = m.earned.unposted(s.now)
	}
	owed, known := s.config.Books.Owed(m.site, unposted)
	m.pledged = unposted > 0
	return credit - owed, limited, known
}

// overCredit returns the answer to a neighbour that cannot afford a price, if it cannot.
func (s *Site) overCredit(m *meter, price float64) (answer, bool) {
	if price == 0 {
		return answer{}, false
	}
	switch room, limited, known := s.room(m); {
	case limited && !known:
		return unsettled(fmt.Sprintf("site %s cannot read its ledger just now", s.config.Name)), true
	case limited && dearestFor(room-m.earned.unposted(s.now)) < price:
		return detour(s.creditReason(m)), true
	}
	return answer{}, false
}

func (s *Site) creditReason(m *meter) string {
	return fmt.Sprintf("site %s has used up its credit at site %s", m.site, s.config.Name)
}

// Audit ends the priced feeds of the neighbours that have reached their credit, and of the logins that have run out.
// Tick does it too.
func (s *Site) Audit() {
	for _, m := range inOrderIf(s.meters, func(m *meter) bool { return m.pledged || !m.earned.idle(s.now) }) {
		if room, limited, known := s.room(m); !limited || !known || !m.earned.holdTo(s.now, room) || m.earned.prices == 0 {
			continue
		}
		s.log(slog.LevelWarn, "ended a site's priced feeds", "peer", m.site, "reason", s.creditReason(m))
		for _, g := range inOrderIf(s.grants, func(g *grant) bool { return g.consumer == m.site && g.earns != nil }) {
			s.passGap(g, gap{Reason: s.creditReason(m), Ended: true})
		}
	}
	for _, login := range sortedKeys(s.accounts) {
		a := s.accounts[login]
		if cents, known := s.config.Books.Funds(login); !known || !a.holdTo(s.now, cents) || a.prices == 0 {
			continue
		}
		s.log(slog.LevelWarn, "ended a login's priced feeds", "login", login, "reason", "its account is empty")
		paying := func(c *claim) bool { return c.tariff != nil && c.user.login && c.user.payer == login }
		for _, w := range inOrderIf(s.wants, func(w *want) bool { return w.in.Owner == login }) {
			for _, c := range inOrderIf(w.claims, paying) {
				s.interrupt(c, gap{Reason: emptyReason(login), Ended: true})
			}
		}
	}
}

// funded reports whether a claim that was refused for want of credits has more now.
func (s *Site) funded(c *claim) bool {
	if c.lacked == nil {
		return false
	}
	cents, known := s.funds(c.user.payer)
	return known && cents > *c.lacked
}
