package history

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// watched returns a round in which one key's messages 1 to 6 have these values, and a watch wants 50 or more.
func watched() *Round {
	p := &Publisher{Name: "p", Site: "a"}
	for i, value := range []int{60, 70, 80, 20, 90, 0} {
		p.Sent = append(p.Sent, Message{Value: value, Sum: uint32(i + 1), At: at(i + 1), Acknowledged: at(i + 1)})
	}
	r := &Round{Publishers: []*Publisher{p}, Recorded: Want{Kinds: []int{0}}}
	r.Watches = []*Watch{{Name: "w", Site: "a", Want: Want{Kinds: []int{0}, Least: 50}, Began: at(2)}}
	shown("enter 1, ready, update 2, update 3, leave 4 filter, enter 5, leave 5 deleted")(r)
	return r
}

func shown(events string) change {
	return func(r *Round) {
		w := r.Watches[0]
		w.Events = nil
		for text := range strings.SplitSeq(events, ", ") {
			e := Event{Key: Key("p", 0)}
			_, _ = fmt.Sscan(text, &e.Kind, &e.N, &e.Reason) // the last two may be missing
			e.Sum, e.At = uint32(e.N), at(10)
			w.Events = append(w.Events, e)
		}
	}
}

func TestEachPlantedFaultOfAViewIsCaught(t *testing.T) {
	kill, rest := fault(Kill, "a", 1), ", leave 4 filter, enter 5, leave 5 deleted"
	once := func(r *Round) { r.Watches[0].Once = true }
	bounded := func(r *Round) { r.Watches[0].Bounded = true }
	unconfirmed := func(n int) change { return func(r *Round) { r.Publishers[0].Sent[n-1].Acknowledged = time.Time{} } }
	refused := func(r *Round) { r.Watches[0].Refused = "timeout" }
	plant(t, watched, map[string]planted{
		"nothing":                     {},
		"a board that stays old":      {Exact, "has message 3", []change{shown("enter 3, ready")}},
		"a stock one":                 {PlainNATS, "has message 3", []change{shown("reset, enter 3, ready"), func(r *Round) { r.Watches[0].Stock = true }}},
		"an unconfirmed delete":       {changes: []change{unconfirmed(6), shown("enter 5, ready")}},
		"a record that is lacking":    {Exact, "where 5 was", []change{shown("enter 3, ready, leave 4 filter"), func(r *Round) { p := r.Publishers[0]; p.Sent = p.Sent[:5] }}},
		"a skipped change":            {Exact, "nothing of message 2", []change{shown("enter 1, ready, update 3" + rest)}},
		"an unconfirmed one":          {changes: []change{unconfirmed(2), shown("enter 1, ready, update 3" + rest)}},
		"a repeat":                    {Exact, "after message 3", []change{shown("enter 3, ready, update 3" + rest)}},
		"a second enter":              {Exact, "board had message 2", []change{shown("enter 2, ready, enter 3" + rest)}},
		"a leave of what is not in":   {Exact, "board had message 0", []change{shown("enter 3, ready" + rest + ", leave 5 deleted")}},
		"a change within a snapshot":  {Exact, "within a snapshot", []change{shown("enter 2, update 3, ready" + rest)}},
		"a record that is unwanted":   {Exact, "filter says otherwise", []change{shown("enter 3, ready, update 4, update 5, leave 5 deleted")}},
		"a changed record":            {Exact, "no record of that key", []change{func(r *Round) { r.Watches[0].Events[0].Sum++ }}},
		"a delete of an old record":   {Exact, "not the one deleted", []change{shown("enter 5, ready, leave 3 deleted")}},
		"a leave for want of room":    {Exact, "reason full", []change{shown("enter 5, ready, leave 5 full")}},
		"a warning":                   {Exact, "nothing was lost", []change{kill, shown("enter 3, ready, warning" + rest)}},
		"a second ready":              {Exact, "no reset since", []change{shown("enter 3, ready, ready" + rest)}},
		"a reset with no fault":       {Exact, "had no fault", []change{fault(Cut, "", 1), shown("enter 1, ready, reset, enter 3, ready" + rest)}},
		"a reset in a fault":          {changes: []change{kill, shown("enter 1, ready, reset, enter 3, ready" + rest)}},
		"a view that goes back":       {Exact, "after message 3", []change{kill, shown("enter 3, ready, reset, enter 2, ready, update 3" + rest)}},
		"a reset with no snapshot":    {Exact, "no whole snapshot", []change{kill, shown("enter 3, ready, reset")}},
		"a snapshot":                  {changes: []change{once, shown("enter 2, ready")}},
		"one older than its request":  {RightOrRefused, "where 3 was", []change{once, shown("enter 2, ready"), func(r *Round) { r.Watches[0].Began = at(4) }}},
		"one refused with no fault":   {NoHoldUp, "timeout", []change{once, refused}},
		"one refused in a fault":      {changes: []change{once, refused, kill}},
		"a leave for rights":          {changes: []change{bounded, shown("enter 3, ready, leave 0 rights, enter 5, leave 5 deleted")}},
		"one with no cause":           {RightOrRefused, "follow one that", []change{bounded, shown("enter 5, ready, leave 0 rights, enter 6"), func(r *Round) { r.Publishers[0].Sent[5].Value = 90 }}},
		"a record beyond a bound":     {RightOrRefused, "may not see", []change{bounded}},
		"the next round":              {changes: []change{(*Round).Next}},
		"an old record in that round": {Exact, "no record of that key", []change{(*Round).Next, shown("enter 5, leave 5 deleted")}},
	})
}
