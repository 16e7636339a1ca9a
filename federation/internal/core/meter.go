package core

import (
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/coppice-mq/coppice/negotiation"
)

// MaxPeers is how many neighbours' totals are kept, past and present.
const MaxPeers = 4096

// A meter bills the feeds with one neighbour, over all its links.
type meter struct {
	site          string
	earned, spent accrual
	// proposals counts those sent to the neighbour, and excess its messages over an agreed rate.
	proposals, excess uint64
}

// An accrual turns prices by the hour into an amount.
type accrual struct {
	hourly, total float64
	feeds         int
	until         time.Time
	// posted is the cents that are in the ledger, and posting those in it once the transfer under way is.
	posted, posting int64
}

// change replaces one commitment's terms by others. Either may be nil.
func (a *accrual) change(now time.Time, from, to negotiation.Proposal) {
	a.total, a.until = a.credits(now), now
	if from != nil {
		a.hourly, a.feeds = a.hourly-from[issuePrice], a.feeds-1
	}
	if to != nil {
		a.hourly, a.feeds = a.hourly+to[issuePrice], a.feeds+1
	}
	if a.feeds == 0 {
		a.hourly = 0 // rounding must not leave a trickle
	}
}

func (a *accrual) credits(now time.Time) float64 {
	return a.total + max(a.hourly, 0)*now.Sub(a.until).Hours()
}

func (a *accrual) cents(now time.Time) int64 { return int64(math.Floor(a.credits(now) * 100)) }

func (s *Site) meter(site string) *meter {
	if len(s.meters) >= MaxPeers {
		maps.DeleteFunc(s.meters, func(site string, m *meter) bool {
			return s.neighbour(site) == nil && m.earned.cents(s.now) == m.earned.posted && m.spent.cents(s.now) == m.spent.posted
		})
	}
	if s.meters[site] == nil {
		s.meters[site] = &meter{site: site}
	}
	return s.meters[site]
}

// A Bill is what feeds to or from a neighbour have cost since they were last posted to the ledger.
type Bill struct {
	// Key is the same each time that one bill is returned, so that it is not posted twice.
	Site, Memo, Key string
	// Earned says that the neighbour owes it.
	Earned  bool
	Cents   int64
	accrual *accrual
}

// Bills returns what is to be posted. Each comes again until it is Posted.
func (s *Site) Bills() (bills []Bill) {
	for _, m := range inOrder(s.meters) {
		for _, b := range []Bill{
			{Memo: "feeds to site " + m.site, Earned: true, accrual: &m.earned},
			{Memo: "feeds from site " + m.site, accrual: &m.spent},
		} {
			a := b.accrual
			if a.posting == a.posted {
				a.posting = a.cents(s.now)
			}
			if a.posting != a.posted {
				b.Site, b.Cents, b.Key = m.site, a.posting-a.posted, fmt.Sprintf("%s/%s/%d", b.Memo, s.config.Epoch, a.posting)
				bills = append(bills, b)
			}
		}
	}
	return bills
}

// Posted says that a bill is in the ledger.
func (s *Site) Posted(b Bill) { b.accrual.posted += b.Cents }
