package ask

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// service carries requests and answers between neighbours. Each site on the way holds both to its own boundary.
	service = "ask"
	// What waits for one link takes at most mostLoad bytes, with parcelLoad for each besides its own, and waits for sendTime.
	mostLoad, parcelLoad = 16 << 20, 8 << 10
	sendTime             = 10 * time.Second
)

// What a site sends back. Only an answer has a message.
const (
	outcomeAnswer   = "answer"
	outcomeNone     = "none"
	outcomeUntried  = "untried"
	outcomeRefused  = "refused"
	outcomeWithheld = "withheld"
)

// A parcel is a line of JSON, which a message's headers and payload follow.
type parcel struct {
	// Path begins with the sender, and Token is the stand-in at the site that asks. A request with no reply subject has none.
	Path  []string `json:"path"`
	Token string   `json:"token,omitempty"`
	// Outcome is empty in a request.
	Outcome     string `json:"outcome,omitempty"`
	HeaderBytes int    `json:"header_bytes,omitempty"`
}

// An outbox sends parcels without waiting for a link, so that a dead one holds up only its own.
type outbox struct {
	ctx     context.Context
	sending sync.WaitGroup

	mu    sync.Mutex
	loads map[string]int
	// bounds are this site's see filters, by their text.
	bounds map[string]*filter.Filter
}

// lets reports whether this site's boundary lets all of some sites have a message.
func (s *sites) lets(sites []string, m filter.Message) bool {
	view := s.mesh.Topology()
	for _, site := range sites {
		if bound, bounded := view.Boundary().Bounds.Of(site); bounded {
			if see := s.parsed(bound.See); see == nil {
				return false
			} else if matches, _ := see.Match(m); !matches { // what cannot be read stays here
				return false
			}
		}
	}
	return true
}

func (s *sites) parsed(see string) *filter.Filter {
	const mostParsed = 1024
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bounds[see] == nil {
		if len(s.bounds) >= mostParsed {
			clear(s.bounds)
		}
		s.bounds[see], _ = s.router.node.Limits.Again().Parse(see) // it parsed when the config was read
	}
	return s.bounds[see]
}

// post sends a parcel to the next site on its path, and reports whether it is on its way.
func (s *sites) post(p parcel, m filter.Message) bool {
	next := p.Path[slices.Index(p.Path, s.mesh.Site())+1]
	p.HeaderBytes = len(m.Header)
	head, _ := json.Marshal(p) // strings and a number always encode
	data, link := slices.Concat(head, []byte("\n"), m.Header, m.Payload), s.mesh.Link(next)
	s.mu.Lock()
	defer s.mu.Unlock()
	if link == nil || s.loads[next] > mostLoad || len(data) > mesh.MaxMessage || s.ctx.Err() != nil {
		return false
	}
	s.loads[next] += len(data) + parcelLoad
	s.sending.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, sendTime)
		defer cancel()
		if err := link.Send(ctx, service, mesh.Feed, data); err != nil {
			s.router.warn("the link to site " + next + ": " + err.Error())
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.loads[next] -= len(data) + parcelLoad; s.loads[next] == 0 {
			delete(s.loads, next)
		}
	})
	return true
}

// send gives a request to the first of some sites that it may reach.
func (s *sites) send(req request, sites []string) {
	r, view, self := s.router, s.mesh.Topology(), s.mesh.Site()
	busy := false
	for i, site := range sites {
		path := view.For(mesh.Interests).Path(self, site)
		if path == nil {
			path = view.Path(self, site)
		}
		if len(path) < 2 || !s.lets(path[1:], req.Message) {
			continue
		}
		p, w := parcel{Path: path}, waiter{request: req, others: sites[i+1:]}
		if len(w.others) == 0 {
			w.Header, w.Payload = nil, nil
		}
		if req.reply != "" {
			var err error
			if p.Token, err = r.pending.put(w); err != nil {
				r.refuse(req, err)
				return
			}
		}
		if s.post(p, req.Message) {
			r.outcomes.WithLabelValues(linked).Inc()
			return
		}
		r.pending.take(p.Token)
		busy = true
	}
	if busy {
		r.refuse(req, wire.Errorf(wire.CodeLimit, "the link to the site that could answer is full; try again"))
	} else {
		r.findNone(req)
	}
}

// turn returns the parcel that goes back from this site to the one that asked.
func (s *sites) turn(asked parcel, outcome string) parcel {
	path := slices.Clone(asked.Path[:slices.Index(asked.Path, s.mesh.Site())+1])
	slices.Reverse(path)
	return parcel{Path: path, Token: asked.Token, Outcome: outcome}
}

func (s *sites) report(asked parcel, outcome string) {
	if asked.Token != "" {
		s.passBack(s.turn(asked, outcome), filter.Message{})
	}
}

func (s *sites) answer(asked parcel, m filter.Message) { s.passBack(s.turn(asked, outcomeAnswer), m) }

func (s *sites) passBack(p parcel, m filter.Message) {
	m.Time = time.Now()
	if p.Outcome == outcomeAnswer && !s.lets(p.Path[slices.Index(p.Path, s.mesh.Site())+1:], m) {
		s.router.warn("an answer lies outside what site " + p.Path[len(p.Path)-1] + " may see")
		p.Outcome = outcomeWithheld
	}
	if p.Outcome != outcomeAnswer {
		m = filter.Message{}
	}
	if !s.post(p, m) {
		s.router.warn("the link back to site " + p.Path[len(p.Path)-1] + " is down or full")
	}
}

var errMalformed = errors.New("a malformed request or answer")

func (s *sites) receive(_ context.Context, msg mesh.Message) error {
	var p parcel
	head, body, _ := bytes.Cut(msg.Data, []byte("\n"))
	if json.Unmarshal(head, &p) != nil || p.HeaderBytes < 0 || p.HeaderBytes > len(body) || len(head) > parcelLoad {
		return errMalformed
	}
	// Taking the first place that names this site, and demanding that the sender precedes it, ends any path with a loop.
	here := slices.Index(p.Path, s.mesh.Site())
	if here < 1 || p.Path[here-1] != msg.From {
		return errMalformed
	}
	m := filter.Message{Subject: wire.Ask, Header: body[:p.HeaderBytes], Payload: body[p.HeaderBytes:], Time: time.Now()}
	switch last := here == len(p.Path)-1; {
	case p.Outcome == "":
		s.takeRequest(p, m, here)
	case last:
		s.takeOutcome(p, m)
	default:
		s.passBack(p, m)
	}
	return nil
}

func (s *sites) takeRequest(p parcel, m filter.Message, here int) {
	bounds := s.mesh.Topology().Boundary().Bounds
	var err error
	m.Header, err = sorter.CleanHeader(nil, m)
	switch onward := p.Path[here+1:]; {
	case err != nil:
		s.report(p, outcomeRefused)
	case slices.ContainsFunc(p.Path[:here], func(site string) bool { return bounds.Closes(site, mesh.Interests) }):
		s.report(p, outcomeNone)
	case len(onward) == 0:
		s.router.route(request{Message: m, back: &p})
	case !s.lets(onward, m) || !s.post(p, m):
		s.report(p, outcomeNone)
	}
}

func (s *sites) takeOutcome(p parcel, m filter.Message) {
	r := s.router
	w, found := r.pending.take(p.Token)
	if !found {
		return
	}
	var err error
	switch p.Outcome {
	case outcomeAnswer:
		if _, malformed := sorter.CleanHeader(nil, m); malformed != nil { // but an answer keeps all of its own
			err = wire.Errorf(wire.CodeInternal, "the answer from site %s has malformed headers", p.Path[0])
		} else if err = r.fits(m); err == nil {
			r.answer(w.request, m)
		}
	case outcomeNone, outcomeUntried:
		w.untried = w.untried || p.Outcome == outcomeUntried
		s.send(w.request, w.others)
	case outcomeWithheld:
		err = wire.Errorf(wire.CodeForbidden, "site %s has answered, but the answer lies outside what this site may see", p.Path[0])
	default:
		err = wire.Errorf(wire.CodeBadRequest, "site %s has refused the request; its log says why", p.Path[0])
	}
	if err != nil {
		r.refuse(w.request, err)
	}
}
