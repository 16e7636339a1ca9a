package client

import "time"

// A MarketAccount is what someone can spend, has on hold for open deals, and owes for loans.
type MarketAccount struct {
	Name    string          `json:"name"`
	Balance Credits         `json:"balance"`
	Held    Credits         `json:"held"`
	Owed    Credits         `json:"owed"`
	Entries []MarketPosting `json:"entries,omitempty"`
}

// A MarketPosting is what one entry of the ledger did to one account.
type MarketPosting struct {
	Time    time.Time `json:"time"`
	Memo    string    `json:"memo"`
	Balance Credits   `json:"balance"`
	Held    Credits   `json:"held"`
	Owed    Credits   `json:"owed"`
}

// A MarketEntry is a definition in the catalogue.
type MarketEntry struct {
	Kind string `json:"kind" yaml:"-"`
	Name string `json:"name" yaml:"word"`
	// Class is what a word stands for: item (the default), entity, subject, application, value or operator.
	Class string `json:"class,omitempty" yaml:"class"`
	// Value is a word's meaning, a renamed item's old name, a case's solution, a template's MQL, or an expression.
	Value string `json:"value,omitempty" yaml:"means"`
	// Items is a case's problem: the items beside which the word had this meaning.
	Items []string `json:"items,omitempty" yaml:"-"`

	// Owner is empty for an entry that holds for everyone. Pending marks one that waits for an admin.
	Owner   string    `json:"owner,omitempty" yaml:"-"`
	Pending bool      `json:"pending,omitempty" yaml:"-"`
	Time    time.Time `json:"time,omitzero" yaml:"-"`
}

// MarketCatalogue is what is on offer, here and at linked sites, and how words are read.
type MarketCatalogue struct {
	Items   []MarketItem  `json:"items"`
	Entries []MarketEntry `json:"entries"`
	// More is true if the answer was cut short.
	More bool `json:"more,omitempty"`
	// Silent lists the sites that did not answer.
	Silent []string `json:"silent,omitempty"`
}

// A MarketItem is one item as one seller holds it.
type MarketItem struct {
	// ID stands for the item, entity, subject and application together. It outlasts a rename.
	ID          string  `json:"id"`
	Item        string  `json:"item"`
	Entity      string  `json:"entity,omitempty"`
	Subject     string  `json:"subject,omitempty"`
	Application string  `json:"application,omitempty"`
	Type        string  `json:"type,omitempty"`
	Key         bool    `json:"key,omitempty"`
	References  string  `json:"references,omitempty"`
	Site        string  `json:"site"`
	Seller      string  `json:"seller"`
	Price       Credits `json:"price"`
	// Part is true if the seller has only some of the table's rows. Rows says which, where the caller may know.
	Part bool   `json:"part,omitempty"`
	Rows string `json:"rows,omitempty"`
}

// A MarketEvent is a line of the market's log, and a message in the bids space.
type MarketEvent struct {
	Number uint64    `json:"number"`
	Time   time.Time `json:"time"`
	Event  string    `json:"event"`
	Task   string    `json:"task"`
	Side   string    `json:"side"`
	Owner  string    `json:"owner"`
	Price  Credits   `json:"price"`
	Items  []string  `json:"items,omitempty"`
	Deal   string    `json:"deal,omitempty"`
	// Sellers are the other side of a deal.
	Sellers []string `json:"sellers,omitempty"`
}

// MarketLog asks for the events after a number, oldest first; or without one, for the latest.
type MarketLog struct {
	After *uint64 `json:"after,omitempty"`
	Limit int     `json:"limit,omitempty"`
}

// MarketStats sums up the market.
type MarketStats struct {
	// Requests, Offers, Proxies and Jobs count what is open now.
	Requests int `json:"requests"`
	Offers   int `json:"offers"`
	Proxies  int `json:"proxies"`
	Jobs     int `json:"jobs"`
	// Events counts the whole log by kind, and Volume adds up its payments.
	Events map[string]int64 `json:"events"`
	Volume Credits          `json:"volume"`
	// Topics are the items most asked for.
	Topics []MarketTopic `json:"topics,omitempty"`
	// Books and Traders are shown to admins.
	Books   *MarketBooks   `json:"books,omitempty"`
	Traders []MarketTrader `json:"traders,omitempty"`
}

// A MarketTopic is an item and the number of requests for it.
type MarketTopic struct {
	Item     string `json:"item"`
	Requests int64  `json:"requests"`
}

// MarketBooks sums all accounts. Balances + Held always equals Deposits + Loans.
type MarketBooks struct {
	Deposits Credits `json:"deposits"`
	Loans    Credits `json:"loans"`
	Balances Credits `json:"balances"`
	Held     Credits `json:"held"`
}

// A MarketTrader is someone's record, over the deals that are still kept.
type MarketTrader struct {
	Name     string  `json:"name"`
	Spent    Credits `json:"spent"`
	Earned   Credits `json:"earned"`
	Borrowed Credits `json:"borrowed"`
	Deals    int     `json:"deals"`
	Released int     `json:"released"`
}
