package wire

// MarketFund adds to an account, or takes from it if Amount is negative. A repeat with the same Key is harmless.
type MarketFund[Credits any] struct {
	As     string  `json:"as,omitempty"`
	Key    string  `json:"key,omitempty"`
	Name   string  `json:"name"`
	Amount Credits `json:"amount"`
}

// The kinds of entry in the catalogue.
const (
	EntryWord     = "word"
	EntryRename   = "rename"
	EntryCase     = "case"
	EntryTemplate = "template"
	EntryFunction = "function"
	EntryPolicy   = "policy"
)

// MarketDefine adds an entry. With Remove or Accept it acts on the entries of that kind and name instead.
type MarketDefine[MarketEntry any] struct {
	As     string      `json:"as,omitempty"`
	Entry  MarketEntry `json:"entry"`
	Remove bool        `json:"remove,omitempty"`
	Accept bool        `json:"accept,omitempty"`
}

// MarketSearch selects from the catalogue by the name of an item, entity or entry. Empty selects all.
type MarketSearch struct {
	As   string `json:"as,omitempty"`
	Name string `json:"name,omitempty"`
}

// Kinds of event besides the two sides, which mark a post, and the final states of tasks and deals.
const (
	EventAsleep     = "asleep"
	EventApart      = "apart"
	EventAuction    = "auction"
	EventNegotiated = "negotiated"
	EventLoan       = "loan"
	EventDeal       = "deal"
	EventRevised    = "revised"
)
