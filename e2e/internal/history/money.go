package history

import (
	"maps"
	"slices"
)

// The two traders that each site has.
const (
	Buyer  = "buyer"
	Seller = "seller"
)

// A Deal is a question that one site's buyer put to another site's seller, or to its own.
type Deal struct {
	Task, BuyerSite, SellerSite string
	// Price is the seller's, in cents.
	Price int64
	// Told says that the buyer heard that it had paid.
	Told bool
	// The rest is what the buyer's site says after the faults. Paid counts the task's payments, and Whole says that
	// the rows which they bought are the seller's.
	Ended bool
	Paid  int
	Whole bool
}

// An Account is in cents.
type Account struct {
	Site, Name    string
	Balance, Held int64
}

// checkMoney lets a question go unanswered during a fault, and excuses nothing else.
func (r *Round) checkMoney(found *findings) {
	due := map[string]int64{}
	for _, d := range r.Deals {
		switch {
		case !d.Ended:
			found.owe(NoSilentLoss, "task %s has not ended", d.Task)
		case d.Told && d.Paid == 0:
			found.add(NoSilentLoss, "the payment for task %s was acknowledged, and is gone", d.Task)
		case d.Paid > 1:
			found.add(NoSilentLoss, "task %s was paid for %d times", d.Task, d.Paid)
		case d.Paid == 1 && !d.Whole:
			found.owe(NoSilentLoss, "task %s was paid for, and its rows are missing or wrong", d.Task)
		case d.Paid == 0 && !r.disturbed(d.SellerSite, d.BuyerSite, roundEnd):
			found.add(NoHoldUp, "task %s went unanswered, with no fault between %s and %s", d.Task, d.BuyerSite, d.SellerSite)
		}
		due[Buyer+" at "+d.BuyerSite] -= int64(d.Paid) * d.Price
		due[Seller+" at "+d.SellerSite] += int64(d.Paid) * d.Price
	}
	for _, a := range r.Opening {
		if a.Name == Buyer || a.Name == Seller {
			due[a.Name+" at "+a.Site] += a.Balance
		}
	}

	has := map[string]int64{}
	for _, a := range r.Closing {
		if a.Name == Buyer || a.Name == Seller {
			has[a.Name+" at "+a.Site] = a.Balance
			due[a.Name+" at "+a.Site] += 0
		}
		if a.Held != 0 {
			found.owe(NoSilentLoss, "%s at %s still has %d cents on hold", a.Name, a.Site, a.Held)
		}
	}
	for _, who := range slices.Sorted(maps.Keys(due)) {
		if has[who] != due[who] {
			found.owe(NoSilentLoss, "%s has %d cents, and its deals leave %d", who, has[who], due[who])
		}
	}
	checkBooks(found, r.Closing)
}

func checkBooks(found *findings, accounts []Account) {
	sums := map[string]int64{}
	for _, a := range accounts {
		sums[a.Site] += a.Balance + a.Held
	}
	for _, site := range slices.Sorted(maps.Keys(sums)) {
		if sums[site] != 0 {
			found.add(NoSilentLoss, "the accounts at %s add up to %d cents", site, sums[site])
		}
	}
}
