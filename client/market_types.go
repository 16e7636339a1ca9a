package client

import (
	"encoding/json"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A MarketPost launches a task.
type MarketPost struct {
	// As names the owner, on a broker without logins.
	As string `json:"as,omitempty"`
	// ID makes a repeat of this post harmless. It has up to 64 letters, digits, "-" and "_".
	ID string `json:"id,omitempty"`
	// Name makes the task replace the owner's open task of that name.
	Name string `json:"name,omitempty"`
	// MQL is the task, in MQL or plain language. With Views it is only the "using" and "with" parts.
	MQL string `json:"mql,omitempty"`
	// Template names stored MQL to use instead, with each {name} filled from Values.
	Template string            `json:"template,omitempty"`
	Values   map[string]string `json:"values,omitempty"`

	// Anonymous shows others an alias in place of the owner. Private hides the query from all but those who answer it.
	Anonymous bool `json:"anonymous,omitempty"`
	Private   bool `json:"private,omitempty"`
	// Loan lets a request borrow up to half its bid, in the last tenth of its life.
	Loan bool `json:"loan,omitempty"`
	// Circle sends a request to every site at once, past the blackboard. Local keeps a task to this site.
	Circle bool `json:"circle,omitempty"`
	Local  bool `json:"local,omitempty"`
	// Attended makes the task lapse when its owner stops watching it.
	Attended bool `json:"attended,omitempty"`
	// Allow lists who may deal with this task: NAME, NAME@SITE or *@SITE. Empty means anyone.
	Allow []string `json:"allow,omitempty"`

	// Views makes the task a standing offer of those tables, which serves any number of requests.
	Views []MarketView `json:"views,omitempty"`
	// Words are user words that hold for as long as the offer does.
	Words []MarketEntry `json:"words,omitempty"`
}

// A MarketView is a table as its seller publishes it.
type MarketView struct {
	Name        string         `json:"name,omitempty"`
	Subject     string         `json:"subject,omitempty"`
	Application string         `json:"application,omitempty"`
	Columns     []MarketColumn `json:"columns"`
	Key         []string       `json:"key,omitempty"`
	// ForeignKeys are those that its database declares.
	ForeignKeys []MarketForeignKey `json:"foreign_keys,omitempty"`
	// Where is MQL conditions. The view holds the rows of its table that meet them, and no others.
	Where string `json:"where,omitempty"`
	// Undisclosed says that it lacks more rows than Where tells, so that it is bought only "using all sellers".
	Undisclosed bool `json:"undisclosed,omitempty"`
	// Selects says that its seller runs a job's Select, as package market/proxy does.
	Selects bool `json:"selects,omitempty"`
}

// A MarketForeignKey says that some columns together refer to one row of a view, by its columns To.
type MarketForeignKey struct {
	Columns []string `json:"columns"`
	View    string   `json:"view"`
	To      []string `json:"to"`
}

// A MarketColumn is one item of a view.
type MarketColumn struct {
	Name string `json:"name"`
	// Type is text, number, time, boolean, clock, interval, enum, uuid or other. Without one, each value speaks for itself.
	Type string `json:"type,omitempty"`
	// Collation is for text that does not go by code point: nocase, locale, caseless or other. Labels are an enum's, in order.
	Collation string   `json:"collation,omitempty"`
	Labels    []string `json:"labels,omitempty"`
	// NotNull and Whole say that the whole table has no null here, and only integers or days. They help parts to add up.
	NotNull bool `json:"not_null,omitempty"`
	Whole   bool `json:"whole,omitempty"`
	// Item is what the catalogue calls it, where that is not Name.
	Item string `json:"item,omitempty"`
	// References is the view and column that it is a foreign key to.
	References *MarketReference `json:"references,omitempty"`
}

// A MarketReference names a column of a view.
type MarketReference struct {
	View   string `json:"view"`
	Column string `json:"column"`
}

// A MarketTask is a request or an offer, as far as the caller may see it.
type MarketTask struct {
	ID   string `json:"id"`
	Side string `json:"side"`
	Name string `json:"name,omitempty"`
	// With logins, Owner and MQL are only for the task's parties and admins. Items are then what others see.
	Owner string   `json:"owner"`
	MQL   string   `json:"mql,omitempty"`
	Items []string `json:"items,omitempty"`
	State string   `json:"state"`
	// Step counts from 1, up to Steps, through the queries that "then" chains.
	Step  int `json:"step"`
	Steps int `json:"steps"`
	// Price is the bid or ask as it stands now.
	Price    Credits   `json:"price"`
	Posted   time.Time `json:"posted"`
	Deadline time.Time `json:"deadline,omitzero"`
	// DeadlineGiven is false when the deadline is the default one.
	DeadlineGiven bool `json:"deadline_given,omitempty"`
	// Backlog is the number of jobs that an offer has yet to deliver.
	Backlog int `json:"backlog,omitempty"`
	// Searching is true while other sites are being asked.
	Searching bool `json:"searching,omitempty"`
	// Reason says why the task ended badly, and Closest what came closest to answering it.
	Reason  string       `json:"reason,omitempty"`
	Closest string       `json:"closest,omitempty"`
	Deals   []MarketDeal `json:"deals,omitempty"`
	// Plain is set in the reply to a post in plain language.
	Plain *MarketPlain `json:"plain,omitempty"`
}

// MarketPlain says how plain language was read.
type MarketPlain struct {
	MQL string `json:"mql"`
}

// A MarketPlan says who answers which part of a request, and for how much.
type MarketPlan struct {
	Price Credits `json:"price"`
	// How says how the price came about.
	How     string       `json:"how"`
	Sales   []MarketSale `json:"sales"`
	Columns []string     `json:"columns,omitempty"`
	// Missing lists the outputs that a partial match lacks.
	Missing []string `json:"missing,omitempty"`
	// Joins are the keys on which its tables are joined.
	Joins []string `json:"joins,omitempty"`
	// Note says how many sellers "using all sellers" left out, and why.
	Note string `json:"note,omitempty"`
}

// A MarketSale is one seller's share of a plan.
type MarketSale struct {
	Offer  string  `json:"offer"`
	Seller string  `json:"seller"`
	Site   string  `json:"site,omitempty"`
	Price  Credits `json:"price"`
	// Part is true if the seller has only some of a table's rows. Rows says which, where the caller may know.
	Part bool   `json:"part,omitempty"`
	Rows string `json:"rows,omitempty"`
	// Queries describes the jobs that the seller runs.
	Queries []string `json:"queries,omitempty"`
}

// A MarketQuote is what a request would buy now. For a chain it covers the first step.
type MarketQuote struct {
	MQL   string       `json:"mql"`
	Plain *MarketPlain `json:"plain,omitempty"`
	Plan  *MarketPlan  `json:"plan,omitempty"`
	// Closest says why the request would buy nothing. Plan, if set too, is then what a higher price would buy here.
	Closest string `json:"closest,omitempty"`
	// Silent lists the sites that did not answer.
	Silent []string `json:"silent,omitempty"`
}

// A MarketDeal is a plan that was assigned.
type MarketDeal struct {
	ID    string    `json:"id"`
	Task  string    `json:"task"`
	Buyer string    `json:"buyer"`
	Time  time.Time `json:"time"`
	State string    `json:"state"`
	MarketPlan
	Loan   Credits `json:"loan,omitempty"`
	Reason string  `json:"reason,omitempty"`
	// SellerLeft is true for a deal released because an offer went before it delivered.
	SellerLeft bool `json:"seller_left,omitempty"`
	Rows       int  `json:"rows"`
	Pages      int  `json:"pages"`
}

// MarketList selects tasks, deals or accounts. Empty fields select all.
type MarketList struct {
	As    string `json:"as,omitempty"`
	Owner string `json:"owner,omitempty"`
	Side  string `json:"side,omitempty"`
	State string `json:"state,omitempty"`
	// Limit is the most to return; the default is 100.
	Limit int `json:"limit,omitempty"`
	// Entries adds the latest entries to the account of Owner.
	Entries bool `json:"entries,omitempty"`
}

// MarketPoll asks for an offer's next jobs, dearest first, and shows that its owner still attends it.
type MarketPoll struct {
	As    string `json:"as,omitempty"`
	Offer string `json:"offer"`
	// Running lists the jobs that the seller has already, and Free is how many more it can take.
	Running []string `json:"running,omitempty"`
	Free    int      `json:"free"`
	// Wait holds the reply until there is a job, for about a second at most.
	Wait bool `json:"wait,omitempty"`
}

// MarketJobs answers a MarketPoll.
type MarketJobs struct {
	State   string      `json:"state"`
	Backlog int         `json:"backlog"`
	Jobs    []MarketJob `json:"jobs,omitempty"`
}

// A MarketJob is the part of a query that one seller runs. Its names are those that the seller published.
type MarketJob struct {
	ID      string        `json:"id"`
	Buyer   string        `json:"buyer"`
	Price   Credits       `json:"price"`
	Due     time.Time     `json:"due"`
	Tables  []MarketTable `json:"tables"`
	Columns []MarketField `json:"columns"`
	// Select is set, in place of the tables' Where, for views that say Selects. It has the conditions, aggregates and
	// order, in a form that is for package market/proxy alone.
	Select json.RawMessage `json:"select,omitempty"`
	// Query describes the job for people.
	Query string `json:"query"`
}

// A MarketTable is a view in a job. Each but the first is joined to an earlier one.
type MarketTable struct {
	View  string            `json:"view"`
	Join  []MarketJoin      `json:"join,omitempty"`
	Where []MarketCondition `json:"where,omitempty"`
}

// A MarketField is a column of the job's table at an index.
type MarketField struct {
	Table  int    `json:"table"`
	Column string `json:"column"`
}

// A MarketJoin says that a column equals a field of an earlier table.
type MarketJoin struct {
	Column string      `json:"column"`
	Equals MarketField `json:"equals"`
	// Refers, in a job with Select, says that Column is the foreign key and Equals the key, and not the other way round.
	Refers bool `json:"refers,omitempty"`
}

// A MarketCondition holds if the comparison holds for any of the values; for "!=", for all of them.
type MarketCondition struct {
	Column string   `json:"column"`
	Op     string   `json:"op"`
	Values []string `json:"values"`
}

// Ended reports whether the task is in a final state.
func (t MarketTask) Ended() bool { return t.State != wire.TaskOpen && t.State != wire.TaskAssigned }
