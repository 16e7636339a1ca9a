package board

import (
	"errors"
	"slices"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

func leg(account string, pocket ledger.Pocket, amount client.Credits) ledger.Leg {
	return ledger.Leg{Account: account, Pocket: pocket, Amount: int64(amount)}
}

func (b *Board) owed(name string) client.Credits {
	return -client.Credits(b.config.Book.Account(name).Loans)
}

func (b *Board) hold(d *Deal) error {
	buyer := d.task.Owner
	return b.config.Book.Post(b.time(), "hold/"+d.ID, "hold for deal "+d.ID,
		leg(buyer, ledger.Available, d.Loan-d.price()), leg(buyer, ledger.Loans, -d.Loan), leg(buyer, ledger.Held, d.price()))
}

// pledge counts another site's order against its credit while it is held, or with a sign of -1 stops that.
func (b *Board) pledge(d *Deal, sign int64) {
	if d.State == wire.DealHeld && d.task.Site != "" {
		b.config.Book.Pledge(d.task.Site, ledger.ForOrders, sign*int64(d.price()))
	}
}

// pay and refund share a key, so the book itself allows a deal only one of them.
func settleKey(d *Deal) string { return "settle/" + d.ID }

// pay moves a deal's price to its sellers, whose loans it repays first. Between sites, each side's books have the other
// site in place of the far party.
func (b *Board) pay(d *Deal) error {
	legs := []ledger.Leg{leg(d.task.Owner, ledger.Held, -d.price())}
	if site := d.task.Site; site != "" {
		legs[0] = leg(ledger.Site(site), ledger.Available, -d.price())
	}
	repaid := map[string]client.Credits{}
	for _, sale := range d.Sales {
		if sale.Site != "" {
			legs = append(legs, leg(ledger.Site(sale.Site), ledger.Available, sale.Price))
			continue
		}
		repay := min(sale.Price, b.owed(sale.Seller)-repaid[sale.Seller])
		repaid[sale.Seller] += repay
		legs = append(legs, leg(sale.Seller, ledger.Loans, repay), leg(sale.Seller, ledger.Available, sale.Price-repay))
	}
	return b.config.Book.Post(b.time(), settleKey(d), "payment for deal "+d.ID, legs...)
}

func (b *Board) refund(d *Deal) {
	if d.task.Site != "" {
		return // The buyer's own site holds the money.
	}
	buyer := d.task.Owner
	repay := min(d.Loan, b.owed(buyer))
	// This cannot be refused: it returns what hold took to where it came from.
	_ = b.config.Book.Post(b.time(), settleKey(d), "release of deal "+d.ID,
		leg(buyer, ledger.Held, -d.price()), leg(buyer, ledger.Loans, repay), leg(buyer, ledger.Available, d.price()-repay))
}

// Fund adds to an account, or takes from it, once for each key.
func (b *Board) Fund(key, name string, amount client.Credits) (client.MarketAccount, error) {
	b.Tick()
	if amount == 0 || max(amount, -amount) > client.MostCredits {
		return client.MarketAccount{}, invalid("fund an amount from 0.01 to %s, not %s", client.MostCredits, amount)
	}
	memo := "deposit"
	if amount < 0 {
		memo = "withdrawal"
	}
	err := b.config.Book.Post(b.time(), "fund/"+key, memo, leg(ledger.Bank, ledger.Available, -amount), leg(name, ledger.Available, amount))
	account := accountOf(b.config.Book.Account(name))
	switch {
	case errors.Is(err, ledger.ErrFunds):
		return account, wire.Errorf(wire.CodeConflict, "%s has only %s to take", name, account.Balance)
	case err != nil:
		return account, wire.Errorf(wire.CodeConflict, "%v", err)
	}
	return account, nil
}

func accountOf(a ledger.Account) client.MarketAccount {
	return client.MarketAccount{Name: a.Name, Balance: client.Credits(a.Available), Held: client.Credits(a.Held), Owed: -client.Credits(a.Loans)}
}

// Accounts returns one account, or for an admin who names none, all of them, with those of people first.
func (b *Board) Accounts(v Viewer, list client.MarketList) ([]client.MarketAccount, error) {
	name := list.Owner
	if name == "" && !v.Admin {
		name = v.Name
	}
	if !v.owns(name) {
		return nil, wire.Errorf(wire.CodeForbidden, "only %s and admins may see that account", name)
	}
	if name == "" {
		all := b.config.Book.Accounts()
		system := func(a ledger.Account) bool { return ledger.IsSystem(a.Name) }
		all = append(slices.DeleteFunc(slices.Clone(all), system), slices.DeleteFunc(all, func(a ledger.Account) bool { return !system(a) })...)
		accounts := node.NewPage[client.MarketAccount](limitOf(list.Limit), node.ReplyBytes)
		for _, a := range all {
			accounts.Add(accountOf(a))
		}
		return accounts.Items, nil
	}
	account := accountOf(b.config.Book.Account(name))
	if list.Entries {
		postings := node.NewPage[client.MarketPosting](0, node.ReplyBytes)
		for _, entry := range b.config.Book.Entries(name, limitOf(list.Limit)) {
			postings.Add(postingOf(entry, name))
		}
		account.Entries = postings.Items
	}
	return []client.MarketAccount{account}, nil
}

// postingOf shows only one account's legs, because the others could give an anonymous party away.
func postingOf(entry *ledger.Entry, name string) client.MarketPosting {
	sums := map[ledger.Pocket]client.Credits{}
	for _, l := range entry.Legs {
		if l.Account == name {
			sums[l.Pocket] += client.Credits(l.Amount)
		}
	}
	return client.MarketPosting{Time: entry.Time, Memo: entry.Memo, Balance: sums[ledger.Available], Held: sums[ledger.Held], Owed: -sums[ledger.Loans]}
}

func (b *Board) books() *client.MarketBooks {
	var books client.MarketBooks
	for _, a := range b.config.Book.Accounts() {
		account := accountOf(a)
		if a.Name == ledger.Bank {
			books.Deposits = -account.Balance
		} else {
			books.Balances, books.Held, books.Loans = books.Balances+account.Balance, books.Held+account.Held, books.Loans+account.Owed
		}
	}
	return &books
}
