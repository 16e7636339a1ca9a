package history

import (
	"strings"
	"testing"
	"time"
)

func at(second int) time.Time { return time.Unix(int64(second), 0) }

// The subscribers of a sound round.
const (
	near = iota
	far
	stock
	durable
)

// sound returns a round that keeps every promise. Site a publishes message N at second N, and nobody wants the third.
func sound() *Round {
	p := &Publisher{Name: "p", Site: "a", Before: 10}
	r := &Round{
		Publishers: []*Publisher{p},
		Subscribers: []*Subscriber{
			near: {Name: "near", Site: "a"}, far: {Name: "far", Site: "b"},
			stock: {Name: "stock", Site: "b", Stock: true}, durable: {Name: "durable", Site: "b", Durable: true, Floor: 10},
		},
		Puts: []Put{{"o", "a", 71, 1, at(0)}, {"o", "a", 72, 2, at(12)}},
		Reads: []Read{
			{"o", "a", 1, 71, at(11)}, {"o", "b", 1, 71, at(13)}, {"o", "a", 2, 72, at(14)}, {"o", "b", 2, 72, at(15)},
		},
		Deals:     []Deal{{Task: "t", BuyerSite: "a", SellerSite: "b", Price: 5, Told: true, Ended: true, Paid: 1, Whole: true}},
		Opening:   []Account{{"a", Buyer, 100, 0}, {"a", "@bank", -100, 0}},
		Closing:   []Account{{"a", Buyer, 95, 0}, {"a", "@bank", -100, 0}, {"a", "@site/b", 5, 0}, {"b", Seller, 5, 0}, {"b", "@site/a", -5, 0}},
		Nuisances: []Nuisance{{"a stuck subscriber", "a", true}},
		Work:      []Work{{Site: "a", Sorted: 5, Publishes: 4}, {Site: "b", Sorted: 4, Publishes: 8}},
		Carried:   []Carried{{"a-b", 4400}},
	}
	for n := 11; n <= 15; n++ {
		p.Sent = append(p.Sent, Message{Size: 1000, Sum: uint32(n), At: at(n), Acknowledged: at(n)})
	}
	p.Sent[2].Kind = 1
	for _, s := range r.Subscribers {
		s.Want.Kinds = []int{0}
		got(s, 11, 12, 14, 15)
	}
	return r
}

func got(s *Subscriber, numbers ...int) {
	s.Got = nil
	for _, n := range numbers {
		s.Got = append(s.Got, Delivery{Publisher: "p", N: n, Sum: uint32(n), At: at(n), Place: uint64(n)})
	}
}

type change func(*Round)

func gets(who int, numbers ...int) change {
	return func(r *Round) { got(r.Subscribers[who], numbers...) }
}

func told(who, after int) change {
	return func(r *Round) { r.Subscribers[who].Gaps = []Gap{{After: after}} }
}

func fault(kind FaultKind, site string, from int) change {
	return func(r *Round) {
		r.Faults = append(r.Faults, Fault{Kind: kind, Site: site, From: at(from), Until: at(from + 1)})
	}
}

type planted struct {
	// want is the promise of the only violation, and text a part of it. It is empty if there is none.
	want    Promise
	text    string
	changes []change
}

func plant(t *testing.T, round func() *Round, cases map[string]planted) {
	t.Helper()
	for name, c := range cases {
		r := round()
		for _, change := range c.changes {
			change(r)
		}
		found := Check(r)
		caught := func(v Violation) bool { return v.Promise == c.want && strings.Contains(v.Text, c.text) }
		if c.want == "" && len(found) > 0 || c.want != "" && (len(found) != 1 || !caught(found[0])) {
			t.Errorf("%s: found %q, want %q %q", name, found, c.want, c.text)
		}
	}
}

func TestEachPlantedFaultIsCaught(t *testing.T) {
	cut, killA, killB := fault(Cut, "", 11), fault(Kill, "a", 11), fault(Kill, "b", 11)
	slow := func(r *Round) { r.Subscribers[near].Got[3].At = at(21) }
	flooded := func(r *Round) { r.Floods = []FloodEnd{{Site: "a", Trouble: "closed"}} }
	unanswered := func(r *Round) { r.Deals = append(r.Deals, Deal{BuyerSite: "a", SellerSite: "b", Ended: true}) }
	plant(t, sound, map[string]planted{
		"nothing":                          {},
		"a repeat, even in a fault":        {Exact, "had had already", []change{cut, told(far, 1), gets(far, 11, 12, 12, 14, 15)}},
		"a message that does not match":    {Exact, "does not match", []change{gets(near, 11, 12, 13, 14, 15)}},
		"one beyond a login's bound":       {RightOrRefused, "may not see", []change{gets(near, 11, 12, 13, 14, 15), func(r *Round) { r.Subscribers[near].Bounded = true }}},
		"a message never sent":             {Exact, "never sent", []change{gets(near, 11, 12, 14, 15, 16)}},
		"a message of an earlier round":    {Exact, "earlier round", []change{gets(near, 9, 11, 12, 14, 15)}},
		"a message of nobody":              {Exact, "no known publisher", []change{func(r *Round) { s := r.Subscribers[near]; s.Got = append(s.Got, Delivery{}) }}},
		"a changed payload":                {Exact, "changed", []change{cut, told(far, 0), func(r *Round) { r.Subscribers[far].Got[0].Sum++ }}},
		"two messages swapped":             {Exact, "out of order", []change{gets(near, 11, 14, 12, 15)}},
		"a loss":                           {Exact, "missed 2 messages of p, from 12", []change{gets(far, 11, 15)}},
		"a loss at the end":                {NoSilentLoss, "none since", []change{cut, told(far, 2), gets(far, 11, 12)}},
		"a reported loss in a fault":       {changes: []change{cut, told(far, 1), gets(far, 11, 15)}},
		"one long after the fault":         {Exact, "long after", []change{fault(Cut, "", -8), told(far, 1), gets(far, 11, 15)}},
		"one while a stall goes unnoticed": {changes: []change{fault(Stall, "", -6), told(far, 1), gets(far, 11, 15)}},
		"a loss that is reported late":     {changes: []change{killA, told(near, 2), gets(near, 11, 15)}},
		"a silent loss in a fault":         {NoSilentLoss, "told of no gap", []change{cut, gets(far, 11, 15)}},
		"a loss after an earlier gap":      {NoSilentLoss, "told of no gap", []change{cut, told(far, 1), gets(far, 11, 12, 15)}},
		"a loss before the fault":          {Exact, "no fault on", []change{fault(Cut, "", 15), told(far, 1), gets(far, 11, 14, 15)}},
		"a local loss in a far fault":      {Exact, "no fault on", []change{killB, told(near, 1), gets(near, 11, 15)}},
		"a loss in a delay":                {Exact, "no fault on", []change{fault(Delay, "", 11), gets(far, 11, 15)}},
		"a gap with no fault":              {Exact, "no fault excuses", []change{told(far, 1)}},
		"an unconfirmed message is lost":   {changes: []change{func(r *Round) { r.Publishers[0].Sent[1].Acknowledged = time.Time{} }, gets(far, 11, 14, 15), gets(durable, 11, 14, 15)}},
		"a visitor":                        {changes: []change{func(r *Round) { r.Subscribers[far].Visitor = true }, gets(far, 12, 14)}},
		"a visitor's loss":                 {Exact, "missed 1", []change{func(r *Round) { r.Subscribers[far].Visitor = true }, gets(far, 12, 15)}},

		"a stock subscriber's loss":   {PlainNATS, "missed", []change{gets(stock, 11, 15)}},
		"the same in a fault":         {changes: []change{cut, gets(stock, 11, 15)}},
		"a stock subscriber's repeat": {PlainNATS, "had had", []change{cut, gets(stock, 11, 11, 12, 14, 15)}},

		"a durable loss, even in a fault": {NoSilentLoss, "lacks 1", []change{killB, gets(durable, 11, 14, 15)}},
		"a worker's redeliveries":         {changes: []change{gets(durable, 9, 12, 14, 11, 12, 15)}},
		"a message stored twice":          {Exact, "stored twice", []change{gets(durable, 11, 12, 14, 15, 12), func(r *Round) { r.Subscribers[durable].Got[4].Place = 16 }}},
		"an old message stored again":     {Exact, "earlier round", []change{gets(durable, 11, 12, 14, 15, 9), func(r *Round) { r.Subscribers[durable].Got[4].Place = 16 }}},
		"messages stored out of order":    {Exact, "14 of p before 12", []change{func(r *Round) { r.Subscribers[durable].Got[1].Place = 16 }}},
		"a durable gap":                   {Exact, "no fault excuses", []change{killB, told(durable, 1)}},

		"a torn object":             {NoSilentLoss, "nobody put", []change{func(r *Round) { r.Reads[1].Sum = 72 }}},
		"a replica that stays old":  {NoSilentLoss, "b has version 1", []change{func(r *Round) { r.Reads = r.Reads[:3] }}},
		"a replica that goes back":  {NoSilentLoss, "went back", []change{func(r *Round) { r.Reads = append(r.Reads, r.Reads[1], r.Reads[3]) }}},
		"a home that forgets a put": {NoSilentLoss, "after acknowledging 2", []change{func(r *Round) { r.Reads[0].Began = at(13) }}},
		"a version given twice":     {NoSilentLoss, "given version 2", []change{func(r *Round) { r.Puts = append(r.Puts, Put{"o", "a", 73, 2, at(20)}) }}},
		"an unconfirmed put":        {changes: []change{func(r *Round) { r.Puts[1].Version = 0 }}},

		"a payment that is gone":     {NoSilentLoss, "is gone", []change{func(r *Round) { r.Deals[0].Paid, r.Closing = 0, r.Opening }}},
		"a payment made twice":       {NoSilentLoss, "2 times", []change{func(r *Round) { r.Deals[0].Paid, r.Deals[0].Price, r.Closing = 2, 0, r.Opening }}},
		"a payment for nothing":      {NoSilentLoss, "rows are missing", []change{func(r *Round) { r.Deals[0].Whole = false }}},
		"a seller who is not paid":   {NoSilentLoss, "seller at b has 0", []change{func(r *Round) { r.Closing = r.Closing[:3] }}},
		"money from nowhere":         {NoSilentLoss, "add up to 1", []change{func(r *Round) { r.Closing[2].Balance++ }}},
		"a hold that stays":          {NoSilentLoss, "on hold", []change{func(r *Round) { r.Closing[2].Balance, r.Closing[2].Held = 0, 5 }}},
		"a task that never ends":     {NoSilentLoss, "not ended", []change{func(r *Round) { r.Deals[0].Ended = false }}},
		"an unanswered question":     {NoHoldUp, "unanswered", []change{unanswered}},
		"one unanswered in a fault":  {changes: []change{cut, unanswered}},
		"a wait for a dead site":     {NoHoldUp, "took 6s", []change{killB, slow}},
		"a wait for one's own site":  {changes: []change{killA, slow}},
		"a stuck subscriber is kept": {NoHoldUp, "still serves", []change{func(r *Round) { r.Nuisances[0].Stopped = false }}},
		"a flood is cut off":         {PlainNATS, "not just slowed", []change{killB, flooded}},
		"a flood's broker is killed": {changes: []change{killA, flooded}},
		"a loss in a flood":          {Exact, "no fault on", []change{fault(Flood, "a", 11), gets(near, 11, 15)}},
		"a wait for a costly tenant": {NoHoldUp, "took 6s", []change{fault(Costly, "a", 11), slow}},

		"a message sorted twice":         {FlatCost, "sorted 6 times for 5", []change{func(r *Round) { r.Work[0].Sorted++ }}},
		"each sorted twice in a move":    {changes: []change{func(r *Round) { r.Work[0].Sorted, r.Work[0].Moves = 10, 1 }}},
		"more than a move explains":      {FlatCost, "sorted 11 times for 5", []change{func(r *Round) { r.Work[0].Sorted, r.Work[0].Moves = 11, 1 }}},
		"publishes that nobody wants":    {FlatCost, "published 13 times for 8", []change{func(r *Round) { r.Work[1].Publishes += 5 }}},
		"a copy for each subscriber":     {OncePerLink, "8800", []change{func(r *Round) { r.Carried[0].Bytes *= 2 }}},
		"an unwanted message is carried": {OncePerLink, "5500", []change{func(r *Round) { r.Carried[0].Bytes += 1100 }}},
	})
}

func TestALeakIsCaught(t *testing.T) {
	before := Usage{300, 20 << 20}
	for after, want := range map[Usage]int{{310, 25 << 20}: 0, {100, 1}: 0, {330, 20 << 20}: 1, {300, 40 << 20}: 1} {
		if found := CheckUsage("a", false, before, after); len(found) != want {
			t.Errorf("from %v to %v: found %q", before, after, found)
		}
	}
}
