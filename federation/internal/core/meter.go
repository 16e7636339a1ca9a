package core

import (
	"fmt"
	"maps"
	"math"
	"time"
)

// MaxPeers is how many neighbours' totals are kept, past and present.
const MaxPeers = 4096

// A meter bills the feeds with one neighbour, over all its links.
type meter struct {
	site          string
	earned, spent accrual
	// proposals counts those sent to the neighbour, and excess its messages over an agreed rate.
	proposals, excess uint64
	// pledged says that the ledger was last told of a debt that is not posted yet.
	pledged bool
}

// An accrual turns prices by the hour into an amount.
type accrual struct {
	// serial tells its bills from those of an earlier accrual of the same name.
	serial uint64
	// hourly is in credits, and peak the highest that it has been since that was last asked.
	hourly, peak float64
	prices       int
	// total is the cents up to until.
	total float64
	until time.Time
	// posted is the cents that are in the ledger, and posting those in it once the transfer under way is.
	posted, posting int64
	bills           uint64
	// due is the site's flag for a change that the ledger should soon show.
	due *bool
}

// change replaces one price by another. Either may be 0.
func (a *accrual) change(now time.Time, from, to float64) {
	if from == to {
		return
	}
	a.total, a.until, a.hourly = a.exact(now), now, a.hourly-from+to
	if from == 0 {
		a.prices++
	} else if to == 0 {
		a.prices--
	}
	if a.prices == 0 {
		a.hourly = 0 // rounding must not leave a trickle
	}
	*a.due = *a.due || a.prices == 0 || a.hourly > a.peak
	a.peak = max(a.peak, a.hourly)
}

func (a *accrual) exact(now time.Time) float64 {
	return a.total + 100*max(a.hourly, 0)*now.Sub(a.until).Hours()
}

func (a *accrual) cents(now time.Time) int64 { return int64(math.Floor(a.exact(now))) }

func (a *accrual) credits(now time.Time) float64 { return max(a.exact(now), 0) / 100 }

// unposted returns the cents that the ledger has not been given.
func (a *accrual) unposted(now time.Time) int64 { return a.cents(now) - a.posting }

func (a *accrual) idle(now time.Time) bool { return a.prices == 0 && a.cents(now) == a.posted }

// holdTo forgives what is unposted beyond so many cents, and reports whether that much has been reached.
func (a *accrual) holdTo(now time.Time, room int64) bool {
	if a.unposted(now) < room {
		return false
	}
	a.total, a.until = float64(a.posting+max(room, 0)), now
	return true
}

func (s *Site) meter(site string) *meter {
	if len(s.meters) >= MaxPeers {
		maps.DeleteFunc(s.meters, func(site string, m *meter) bool {
			return s.neighbour(site) == nil && m.earned.idle(s.now) && m.spent.idle(s.now)
		})
	}
	if s.meters[site] == nil {
		s.meters[site] = &meter{site: site, earned: s.newAccrual(), spent: s.newAccrual()}
	}
	return s.meters[site]
}

// account returns what a login's feeds cost it.
func (s *Site) account(login string) *accrual {
	if s.accounts[login] == nil {
		s.accounts[login] = new(s.newAccrual())
	}
	return s.accounts[login]
}

func (s *Site) newAccrual() accrual {
	s.accruals++
	return accrual{serial: s.accruals, due: &s.billsDue}
}

// A BillKind says who owes a bill.
type BillKind int

// The kinds.
const (
	// Earned is owed by a neighbour, Spent is owed to one, and Used is owed by a login.
	Earned BillKind = iota
	Spent
	Used
)

// A Bill is what feeds have cost since they were last posted to the ledger.
type Bill struct {
	Kind BillKind
	// Name is the neighbour or the login. Key is the same each time that one bill is returned, so that it is not posted twice.
	Name, Memo, Key string
	Cents           int64
	accrual         *accrual
}

// Bills returns what is to be posted. Each comes again until it is Posted.
func (s *Site) Bills() (bills []Bill) {
	add := func(kind BillKind, name, memo string, a *accrual) {
		if a.posting == a.posted && a.unposted(s.now) > 0 {
			a.posting = a.cents(s.now)
			a.bills++
		}
		if a.posting != a.posted {
			key := fmt.Sprintf("feeds/%s/%d/%d", s.config.Epoch, a.serial, a.bills)
			bills = append(bills, Bill{kind, name, memo, key, a.posting - a.posted, a})
		}
	}
	for _, m := range inOrder(s.meters) {
		add(Earned, m.site, "feeds to site "+m.site, &m.earned)
		add(Spent, m.site, "feeds from site "+m.site, &m.spent)
	}
	maps.DeleteFunc(s.accounts, func(_ string, a *accrual) bool { return a.idle(s.now) })
	for _, login := range sortedKeys(s.accounts) {
		add(Used, login, "feeds from other sites", s.accounts[login])
	}
	return bills
}

// Posted says that a bill is in the ledger.
func (s *Site) Posted(b Bill) { b.accrual.posted += b.Cents }

// A Spending is the highest price that the feeds from one neighbour have had since the last, in credits an hour.
type Spending struct {
	Site string
	Peak float64
}

// Spendings returns one for each neighbour that has had a price since the last call.
func (s *Site) Spendings() (all []Spending) {
	for _, m := range inOrderIf(s.meters, func(m *meter) bool { return m.spent.peak > 0 }) {
		all = append(all, Spending{m.site, m.spent.peak})
		m.spent.peak = m.spent.hourly
	}
	return all
}

// Earning reports whether a neighbour is paying for any feed.
func (s *Site) Earning(site string) bool {
	return s.meters[site] != nil && s.meters[site].earned.prices > 0
}

// Paying returns the credits an hour that this site is paying a neighbour.
func (s *Site) Paying(site string) float64 { return s.meter(site).spent.hourly }

// Corrected says that so many more cents were posted for the feeds from a neighbour, to agree with its books.
func (s *Site) Corrected(site string, cents int64) {
	a := &s.meter(site).spent
	a.total, a.posted, a.posting = a.total+float64(cents), a.posted+cents, a.posting+cents
}
