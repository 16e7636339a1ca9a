package wire

import (
	"encoding/json"
	"regexp"
	"strings"
	"unicode"
)

// The market's subjects, each with its request and reply.
const (
	MarketPostSubject      = APIPrefix + "market.post"      // MarketPost, MarketTask
	MarketLoadSubject      = APIPrefix + "market.load"      // []MarketPost, Empty
	MarketQuoteSubject     = APIPrefix + "market.quote"     // MarketPost, MarketQuote
	MarketTaskSubject      = APIPrefix + "market.task"      // MarketWatch, MarketTask
	MarketReviseSubject    = APIPrefix + "market.revise"    // MarketRevise, MarketTask
	MarketCancelSubject    = APIPrefix + "market.cancel"    // MarketCancel, MarketTask
	MarketTasksSubject     = APIPrefix + "market.tasks"     // MarketList, []MarketTask
	MarketDealsSubject     = APIPrefix + "market.deals"     // MarketList, []MarketDeal
	MarketJobsSubject      = APIPrefix + "market.jobs"      // MarketPoll, MarketJobs
	MarketDeliverSubject   = APIPrefix + "market.deliver"   // MarketDelivery, Empty
	MarketRowsSubject      = APIPrefix + "market.rows"      // MarketRead, an array of rows
	MarketBalanceSubject   = APIPrefix + "market.balance"   // MarketList, []MarketAccount
	MarketCatalogueSubject = APIPrefix + "market.catalogue" // MarketSearch, MarketCatalogue
	MarketDefineSubject    = APIPrefix + "market.define"    // MarketDefine, MarketEntry
	MarketStatsSubject     = APIPrefix + "market.stats"     // Empty, MarketStats
	MarketLogSubject       = APIPrefix + "market.log"       // MarketLog, []MarketEvent
	MarketFundSubject      = AdminPrefix + "market.fund"    // MarketFund, MarketAccount
)

// The two sides of the market.
const (
	MarketRequest = "request"
	MarketOffer   = "offer"
)

// The states of a task. All but the first two are final, though an owner may revive a task that never dealt.
const (
	TaskOpen      = "open"
	TaskAssigned  = "assigned"
	TaskDone      = "done"
	TaskFailed    = "failed"
	TaskRefused   = "refused"
	TaskExpired   = "expired"
	TaskLapsed    = "lapsed"
	TaskWithdrawn = "withdrawn"
	TaskReplaced  = "replaced"
)

// The states of a deal.
const (
	DealHeld     = "held"
	DealPaid     = "paid"
	DealReleased = "released"
)

// The types of a column. An empty type is unknown.
const (
	ColumnText    = "text"
	ColumnNumber  = "number"
	ColumnTime    = "time"
	ColumnBoolean = "boolean"
	// ColumnClock is a time of day.
	ColumnClock    = "clock"
	ColumnInterval = "interval"
	ColumnEnum     = "enum"
	ColumnUUID     = "uuid"
	// ColumnOther can be fetched, counted and tested for null, but not compared.
	ColumnOther = "other"
)

// The collations, by which text is joined, grouped and sorted. Without one it goes by code point.
const (
	// CollationNoCase ignores the case of A to Z.
	CollationNoCase = "nocase"
	// CollationLocale and CollationCaseless are sorted only by their own database. The second ignores case.
	CollationLocale   = "locale"
	CollationCaseless = "caseless"
	// CollationOther is understood only by its own database.
	CollationOther = "other"
)

// MarketWatch reads a task, and shows that its owner still attends it.
type MarketWatch struct {
	As string `json:"as,omitempty"`
	ID string `json:"id"`
	// Wait holds the reply until the task ends, for about a second at most.
	Wait bool `json:"wait,omitempty"`
}

// MarketRevise changes a task's terms, or revives it. Terms is the "using" and "with" parts of MQL.
type MarketRevise struct {
	As    string `json:"as,omitempty"`
	ID    string `json:"id"`
	Terms string `json:"terms"`
}

// MarketCancel withdraws a task.
type MarketCancel struct {
	As string `json:"as,omitempty"`
	ID string `json:"id"`
}

// MarketPageBytes is the size at which a page of rows is full.
const MarketPageBytes = 128 << 10

// A MarketDelivery is one page of a job's rows, or the reason that there will be none.
type MarketDelivery struct {
	As  string `json:"as,omitempty"`
	Job string `json:"job"`
	// Attempt keeps apart the pages of two runs of one job. It is spelt like an ID.
	Attempt string `json:"attempt,omitempty"`
	// Page counts from 0. Each is sent after the one before it was acknowledged.
	Page int `json:"page"`
	// Rows is an array of rows, each an array of strings, numbers and nulls.
	Rows  json.RawMessage `json:"rows,omitempty"`
	Last  bool            `json:"last,omitempty"`
	Error string          `json:"error,omitempty"`
}

// MarketRead asks for one page, from 0, of the rows that a deal bought.
type MarketRead struct {
	As   string `json:"as,omitempty"`
	Deal string `json:"deal"`
	Page int    `json:"page"`
}

// A MarketPager gathers rows into pages.
type MarketPager struct{ page []byte }

// Add adds a row, which is a JSON array, and reports whether the page is now full.
func (p *MarketPager) Add(row []byte) (full bool) {
	separator := byte(',')
	if len(p.page) == 0 {
		separator = '['
	}
	p.page = append(append(p.page, separator), row...)
	return len(p.page) >= MarketPageBytes
}

// Take returns the page, and starts the next.
func (p *MarketPager) Take() json.RawMessage {
	page := p.page
	if p.page = nil; page == nil {
		page = []byte{'['}
	}
	return append(page, ']')
}

var negativeNumber = regexp.MustCompile(`^-\d+(\.\d+)?$`)

// needsGuard reports whether a spreadsheet would run text as a formula, or would once its leading apostrophes were gone.
func needsGuard(text string) bool {
	text = strings.TrimLeft(text, "'")
	return strings.IndexAny(strings.TrimLeftFunc(text, unicode.IsSpace), "=+-@＝＋－＠") == 0 && !negativeNumber.MatchString(text)
}

// MarketGuard writes a cell of CSV so that a spreadsheet takes it for text.
func MarketGuard(text string) string {
	if needsGuard(text) {
		return "'" + text
	}
	return text
}

// MarketUnguard undoes MarketGuard.
func MarketUnguard(text string) string {
	if rest, marked := strings.CutPrefix(text, "'"); marked && needsGuard(rest) {
		return rest
	}
	return text
}
