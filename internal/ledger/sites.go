package ledger

import (
	"maps"
	"slices"
	"time"
)

const tabPrefix = "tab/"

// A Tab is what a site keeps, in step with the accounts, to square the price of feeds with one neighbour.
type Tab struct {
	// Earned is all the cents that the neighbour has been charged.
	Earned int64 `json:"earned,omitempty"`
	// Stated is the neighbour's Earned when the two last compared, and Spent the cents posted here since.
	Stated int64 `json:"stated,omitempty"`
	Spent  int64 `json:"spent,omitempty"`
	// Peak is the most credits an hour that this site has been paying from Since on. At 0 there is nothing to square.
	Peak  float64   `json:"peak,omitempty"`
	Since time.Time `json:"since,omitzero"`
}

// Tab returns that of a site.
func (b *Book) Tab(site string) Tab { return b.tabs[site] }

// Tabs lists the sites that have one.
func (b *Book) Tabs() []string { return slices.Sorted(maps.Keys(b.tabs)) }

// SetTab stores that of a site.
func (tx *Tx) SetTab(site string, tab Tab) {
	if tx.Book.tabs[site] != tab {
		tx.Book.tabs[site] = tab
		tx.Put(tabPrefix+site, tab)
	}
}

// A Pledge is a kind of debt that a site has run up, and that is not posted yet.
type Pledge int

// The kinds.
const (
	ForFeeds Pledge = iota
	ForOrders
	pledges
)

// Pledge changes a site's unposted debt of one kind by so many cents. That is not stored.
func (b *Book) Pledge(site string, kind Pledge, cents int64) {
	pledged := b.pledged[site]
	pledged[kind] += cents
	b.pledged[site] = pledged
	if pledged == [pledges]int64{} {
		delete(b.pledged, site)
	}
}

// Pledged returns a site's unposted debt of one kind.
func (b *Book) Pledged(site string, kind Pledge) int64 { return b.pledged[site][kind] }

// Owed returns all the cents that a site owes, posted or not. It is negative if this site owes more.
func (b *Book) Owed(site string) int64 {
	return b.Pledged(site, ForFeeds) + b.Pledged(site, ForOrders) - b.Account(Site(site)).Available
}
