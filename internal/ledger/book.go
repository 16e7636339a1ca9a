// Package ledger keeps a site's accounts by double entry, in whole cents.
//
// A Book is the pure part. A Ledger keeps a Book in JetStream, on the node that holds the site's lease.
package ledger

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Accounts that belong to no user. Their names begin with "@", and they may run negative.
const (
	// Bank is the other side of every deposit, so minus its balance is all that was ever funded.
	Bank = "@bank"
	// Links collects and pays the prices of feeds between sites.
	Links = "@links"
)

// Site names the account that shows what this site and another owe each other.
func Site(name string) string { return "@site/" + name }

// IsSystem reports whether an account belongs to no user.
func IsSystem(account string) bool { return strings.HasPrefix(account, "@") }

const (
	// mostBalance keeps every sum of balances inside 64 bits.
	mostBalance = 1e17
	// keptEntries is how many entries stay on record, and so how far back a repeated key is recognised.
	keptEntries = 100_000
)

// Reasons that an entry is refused.
var (
	ErrFunds   = errors.New("not enough funds")
	ErrInvalid = errors.New("invalid entry")
)

// A Pocket is one of the three sums in an account.
type Pocket string

// The pockets. Loans is zero or negative: minus what the account owes.
const (
	Available Pocket = "available"
	Held      Pocket = "held"
	Loans     Pocket = "loans"
)

// A Leg adds an amount, which may be negative, to one pocket.
type Leg struct {
	Account string `json:"account"`
	Pocket  Pocket `json:"pocket"`
	Amount  int64  `json:"amount"`
}

// An Entry is a set of legs that add up to zero.
type Entry struct {
	Number uint64    `json:"number"`
	Key    string    `json:"key"`
	Time   time.Time `json:"time"`
	Memo   string    `json:"memo,omitempty"`
	Legs   []Leg     `json:"legs"`
}

// An Account is the sum of all legs that name it.
type Account struct {
	Name      string `json:"name"`
	Available int64  `json:"available,omitempty"`
	Held      int64  `json:"held,omitempty"`
	Loans     int64  `json:"loans,omitempty"`
}

func (a *Account) add(leg Leg) error {
	switch {
	case leg.Account == "" || leg.Amount > mostBalance || leg.Amount < -mostBalance:
		return fmt.Errorf("%w: a leg of %d cents for account %q", ErrInvalid, leg.Amount, leg.Account)
	case leg.Pocket == Held:
		a.Held += leg.Amount
	case leg.Pocket == Loans:
		a.Loans += leg.Amount
	default:
		a.Available += leg.Amount
	}
	return nil
}

func (a *Account) check() error {
	switch {
	case a.Available < 0 && !IsSystem(a.Name):
		return fmt.Errorf("%w in account %q", ErrFunds, a.Name)
	case a.Held < 0 || a.Loans > 0:
		return fmt.Errorf("%w: account %q holds or owes less than that", ErrInvalid, a.Name)
	case max(a.Available, -a.Available, a.Held, -a.Loans) > mostBalance:
		return fmt.Errorf("%w: account %q would pass the largest balance", ErrInvalid, a.Name)
	}
	return nil
}

// A Book holds the accounts and the latest entries. It is not safe for concurrent use.
type Book struct {
	accounts map[string]Account
	entries  []*Entry // oldest first
	byKey    map[string]*Entry
	// tabs and pledged are by site.
	tabs    map[string]Tab
	pledged map[string][pledges]int64
	// added and dropped are the entries that came and went since the last save.
	added, dropped []*Entry
}

// NewBook returns an empty Book.
func NewBook() *Book {
	return &Book{accounts: map[string]Account{}, byKey: map[string]*Entry{}, tabs: map[string]Tab{}, pledged: map[string][pledges]int64{}}
}

// Post applies all the legs or none. An entry whose key is on record changes nothing, and is an error only if its
// legs differ.
func (b *Book) Post(now time.Time, key, memo string, legs ...Leg) error {
	legs = slices.DeleteFunc(slices.Clone(legs), func(leg Leg) bool { return leg.Amount == 0 })
	if earlier, repeated := b.byKey[key]; repeated {
		if !slices.Equal(earlier.Legs, legs) {
			return fmt.Errorf("%w: key %q already stands for another entry", ErrInvalid, key)
		}
		return nil
	}
	after, err := b.try(legs)
	if err != nil || len(legs) == 0 {
		return err
	}
	maps.Copy(b.accounts, after)
	entry := &Entry{Number: 1, Key: key, Time: now.UTC(), Memo: memo, Legs: legs}
	if n := len(b.entries); n > 0 {
		entry.Number = b.entries[n-1].Number + 1
	}
	b.entries, b.added, b.byKey[key] = append(b.entries, entry), append(b.added, entry), entry
	if len(b.entries) > keptEntries {
		oldest := b.entries[0]
		delete(b.byKey, oldest.Key)
		b.entries, b.dropped = b.entries[1:], append(b.dropped, oldest)
	}
	return nil
}

// Has reports whether an entry with a key is on record.
func (b *Book) Has(key string) bool { return b.byKey[key] != nil }

// try returns the accounts that the legs touch, as they would be afterwards.
func (b *Book) try(legs []Leg) (map[string]Account, error) {
	after := make(map[string]Account, len(legs))
	var sum int64
	for _, leg := range legs {
		account, touched := after[leg.Account]
		if !touched {
			account = b.Account(leg.Account)
		}
		if err := account.add(leg); err != nil {
			return nil, err
		}
		after[leg.Account] = account
		sum += leg.Amount
	}
	if sum != 0 {
		return nil, fmt.Errorf("%w: its legs add up to %d cents, not zero", ErrInvalid, sum)
	}
	for _, leg := range legs {
		account := after[leg.Account]
		if err := account.check(); err != nil {
			return nil, err
		}
	}
	return after, nil
}

// A Transfer moves available cents between two accounts, once for each key.
type Transfer struct {
	Key      string
	From, To string
	Amount   int64
	Memo     string
}

// Transfer posts t.
func (b *Book) Transfer(now time.Time, t Transfer) error {
	if t.Key == "" || t.Amount < 0 {
		return fmt.Errorf("%w: a transfer needs a key and an amount of zero or more", ErrInvalid)
	}
	return b.Post(now, t.Key, t.Memo, Leg{t.From, Available, -t.Amount}, Leg{t.To, Available, t.Amount})
}

// Account returns the named account, which is empty if nothing was ever posted to it.
func (b *Book) Account(name string) Account {
	account := b.accounts[name]
	account.Name = name
	return account
}

// Accounts returns every account, by name.
func (b *Book) Accounts() []Account {
	return slices.SortedFunc(maps.Values(b.accounts), func(x, y Account) int { return strings.Compare(x.Name, y.Name) })
}

// Entries returns the latest entries that touch an account, newest first. The caller must not change them.
func (b *Book) Entries(account string, most int) []*Entry {
	var found []*Entry
	for _, entry := range slices.Backward(b.entries) {
		if len(found) == most {
			break
		}
		if slices.ContainsFunc(entry.Legs, func(leg Leg) bool { return leg.Account == account }) {
			found = append(found, entry)
		}
	}
	return found
}
