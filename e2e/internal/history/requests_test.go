package history

import "testing"

// asked returns a round in which site a asks for what it answers itself, for what only b does, and for what nobody does.
func asked() *Round {
	return &Round{
		Responders: []*Responder{
			{Name: "near", Site: "a", Want: Want{Kinds: []int{0}}, Got: []string{"here"}},
			{Name: "far", Site: "b", Want: Want{Kinds: []int{0, 1}}, Got: []string{"there"}},
		},
		Asks: []*Ask{
			{ID: "here", Site: "a", Ended: at(5), Answer: "here", By: "near"},
			{ID: "there", Site: "a", Ended: at(5), Message: Message{Kind: 1}, Answer: "there", By: "far"},
			{ID: "nowhere", Site: "a", Ended: at(5), Message: Message{Kind: 2}, NoResponders: true},
		},
	}
}

func TestEachPlantedFaultOfARequestIsCaught(t *testing.T) {
	cut := fault(Cut, "", 1)
	reach := func(who int, ids ...string) change { return func(r *Round) { r.Responders[who].Got = ids } }
	fails := func(i int) change {
		return func(r *Round) { a := r.Asks[i]; a.Answer, a.By, a.NoResponders, a.Failure = "", "", false, "timeout" }
	}
	nobody := func(r *Round) { r.Asks[1].NoResponders = true }
	plant(t, asked, map[string]planted{
		"nothing":                        {},
		"two responders":                 {Exact, "reached both", []change{cut, reach(1, "here", "there")}},
		"one that does not match":        {Exact, "does not match", []change{cut, reach(0, "here", "nowhere")}},
		"a request of nobody":            {Exact, "nobody made", []change{reach(0, "here", "old")}},
		"another request's answer":       {RightOrRefused, "answer of far to here", []change{cut, func(r *Round) { r.Asks[1].Answer = "here" }}},
		"no answer across a link":        {NoHoldUp, "timeout", []change{fault(Delay, "", 1), fails(1)}},
		"the same in a fault":            {changes: []change{cut, fails(1)}},
		"the same before the fault":      {NoHoldUp, "timeout", []change{fault(Cut, "", 6), fails(1)}},
		"no local answer in a far fault": {NoHoldUp, "timeout", []change{fault(Kill, "b", 1), fails(0)}},
		"a stock caller's":               {PlainNATS, "timeout", []change{fails(0), func(r *Round) { r.Asks[0].Stock = true }}},
		"silence for no responders":      {NoHoldUp, "nowhere", []change{cut, fails(2)}},
		"no responders, though one is":   {NoHoldUp, "there", []change{fails(1), nobody, reach(1)}},
		"no responders, and it was done": {RightOrRefused, "and reached far", []change{cut, fails(1), nobody}},
		"a needless crossing":            {OncePerLink, "own site", []change{reach(0), reach(1, "here", "there"), func(r *Round) { r.Asks[0].By = "far" }}},
	})
}
