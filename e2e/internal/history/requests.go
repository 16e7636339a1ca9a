package history

import (
	"slices"
	"time"
)

// An Ask is a request, and what its caller got.
type Ask struct {
	ID, Site string
	Stock    bool
	Message
	// Ended is zero while the caller waits, which it does for MostLag.
	Ended time.Time
	// Answer is the ID that the answer names, and By its responder. With neither, Failure says why there was none.
	Answer, By   string
	NoResponders bool
	Failure      string `json:",omitempty"`
}

// A Responder has the IDs of the requests that reached it.
type Responder struct {
	Name, Site string
	Want       Want
	Got        []string
}

func (r *Round) checkAsks(found *findings) {
	reached := map[string][]*Responder{}
	for _, s := range r.Responders {
		for _, id := range s.Got {
			reached[id] = append(reached[id], s)
		}
	}
	for _, a := range r.Asks {
		r.checkAsk(found, a, reached[a.ID])
		delete(reached, a.ID)
	}
	if len(reached) > 0 {
		found.add(Exact, "responders got %d requests that nobody made in this round", len(reached))
	}
}

func (r *Round) checkAsk(found *findings, a *Ask, reached []*Responder) {
	matches := func(s *Responder) bool { return s.Want.Matches(a.Message) }
	wanted := slices.ContainsFunc(r.Responders, matches)
	wantedHere := slices.ContainsFunc(r.Responders, func(s *Responder) bool { return s.Site == a.Site && matches(s) })
	from := a.Site
	if wanted && !wantedHere {
		from = "" // any other site
	}
	promise := NoHoldUp
	if a.Stock {
		promise = PlainNATS
	}
	switch {
	case len(reached) > 1:
		found.add(Exact, "request %s reached both %s and %s", a.ID, reached[0].Name, reached[1].Name)
	case len(reached) == 1 && !matches(reached[0]):
		found.add(Exact, "request %s reached %s, whose filter does not match", a.ID, reached[0].Name)
	case a.By != "" && (a.Answer != a.ID || len(reached) == 0 || a.By != reached[0].Name):
		found.add(RightOrRefused, "request %s got the answer of %s to %s", a.ID, a.By, a.Answer)
	case a.NoResponders && len(reached) > 0:
		found.add(RightOrRefused, "request %s was told of no responders, and reached %s", a.ID, reached[0].Name)
	case a.Ended.IsZero() || r.disturbed(from, a.Site, a.Ended):
	case wanted && a.By == "" || !wanted && !a.NoResponders:
		found.add(promise, "request %s, made at %s with no fault on its way, failed: %s", a.ID, clock(a.At), a.Failure)
	case wantedHere && reached[0].Site != a.Site:
		found.add(OncePerLink, "request %s went to %s, though its own site has a responder for it", a.ID, reached[0].Name)
	}
}
