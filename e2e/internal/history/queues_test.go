package history

import (
	"testing"
	"time"
)

// queued returns a round with two jobs of one key. The first is handed back, and done by another taker.
func queued() *Round {
	return &Round{
		Subscribers: []*Subscriber{{Name: "q", Durable: true}},
		Queues: []*Queue{{Name: "q", Site: "a", Ordered: true, Holds: []*Hold{
			{Job: 1, Count: 1, Got: at(10), LetGo: at(12), Lasts: 3 * time.Second},
			{Job: 1, Count: 2, Got: at(13), LetGo: at(15), Lasts: 3 * time.Second, Done: true, Confirmed: at(15)},
			{Job: 2, Count: 1, Got: at(16), LetGo: at(17), Lasts: 3 * time.Second, Done: true, Confirmed: at(17)},
		}}},
	}
}

func TestEachPlantedFaultOfAQueueIsCaught(t *testing.T) {
	hold := func(i int, alter func(*Hold)) change { return func(r *Round) { alter(r.Queues[0].Holds[i]) } }
	overlap, overtake := hold(1, func(h *Hold) { h.Got = at(11) }), hold(2, func(h *Hold) { h.Got = at(14) })
	plant(t, queued, map[string]planted{
		"nothing":                              {},
		"a job that is lost":                   {NoSilentLoss, "never done", []change{hold(2, func(h *Hold) { h.Done = false })}},
		"a job that stays":                     {NoSilentLoss, "still has 1", []change{func(r *Round) { r.Queues[0].Left = 1 }}},
		"two takers at once":                   {Exact, "two at once", []change{fault(Kill, "a", 1), overlap}},
		"a hold that had run out":              {changes: []change{overlap, hold(0, func(h *Hold) { h.Lasts = time.Second })}},
		"one that ran out in a pause":          {changes: []change{fault(Pause, "a", 5), overlap}},
		"a pause elsewhere":                    {Exact, "two at once", []change{fault(Pause, "b", 5), overlap}},
		"one delivery to two":                  {Exact, "two at once", []change{hold(1, func(h *Hold) { h.Count = 1 })}},
		"a confirmed job returns":              {Exact, "was confirmed", []change{hold(0, func(h *Hold) { h.Done, h.Confirmed = true, at(12) })}},
		"it is confirmed while another has it": {Exact, "was confirmed", []change{hold(0, func(h *Hold) { h.Done, h.Confirmed = true, at(14) })}},
		"and when that one is done":            {changes: []change{hold(0, func(h *Hold) { h.Done, h.Confirmed = true, at(16) })}},
		"an unconfirmed one does":              {changes: []change{hold(0, func(h *Hold) { h.Done = true })}},
		"one of an earlier round":              {Exact, "earlier round", []change{func(r *Round) { r.Subscribers[0].Floor = 1 }}},
		"a key's job overtakes":                {Exact, "before job 1 of its key", []change{overtake}},
		"another key's does":                   {changes: []change{overtake, hold(2, func(h *Hold) { h.Key = 1 })}},
		"in a queue with no order":             {changes: []change{overtake, func(r *Round) { r.Queues[0].Ordered = false }}},
		"a job for the wrong taker":            {Exact, "does not match", []change{hold(0, func(h *Hold) { h.Unwanted = true })}},
	})
}
