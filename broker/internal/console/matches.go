package console

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	interestLease = 90 * time.Second
	renewEvery    = 10 * time.Second
	// A frame has the latest framed matches, and only a count of the rest.
	framed = 50
)

// A MatchFrame is what has happened to an interest since the frame before. The first says that it is in effect.
type MatchFrame struct {
	Matched int     `json:"matched"`
	Latest  []Shown `json:"latest,omitempty"`
	// Gap says why matches may be missing from the count.
	Gap string `json:"gap,omitempty"`
	// Sites are all the other sites that now send their matches. Warnings say, among other things, why one does not.
	Sites    []string `json:"sites"`
	Warnings []string `json:"warnings,omitempty"`
}

// matches declares an interest as the user, and streams frames for as long as the page reads them.
func (c *console) matches(w http.ResponseWriter, r *http.Request, user login, wish Wish) error {
	// A page drops this request at the next keystroke. Only the reply names the interest to end, so wait for it.
	var declared wire.Declared
	request := wire.Declare{
		Filter: wish.Filter, Space: wish.Space, Local: !wish.Everywhere, Name: "console", Notices: true, Lease: wire.Duration(interestLease),
	}
	if err := c.call(c.running, user, wire.DeclareSubject, request, &declared); err != nil {
		return err
	}
	interest := wire.Named{ID: declared.ID}
	defer func() { _ = c.call(c.running, user, wire.EndSubject, interest, nil) }() // or else its lease ends it

	// A flood of matches must not hold up the connection that the broker's parts share.
	conn, err := c.node.Server.Connect("console", nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err != nil {
		return err
	}
	defer conn.Close()
	tally := &matchTally{limits: c.node.Limits, frame: MatchFrame{Sites: sitesOf(declared.Agreed), Warnings: declared.Warnings}}
	if tally.sub, err = conn.Subscribe(declared.Subject, tally.take); err != nil {
		return err
	}
	if err := conn.Flush(); err != nil {
		return err
	}
	if err := c.call(r.Context(), user, wire.StartSubject, interest, nil); err != nil {
		return err
	}
	renewed := time.Now()
	stream(c, w, r, user, func(due time.Time) (MatchFrame, bool, error) {
		loop.Rest(r.Context(), time.Until(due))
		frame, err := tally.next()
		if err == nil && time.Since(renewed) >= renewEvery {
			renewed = time.Now()
			if failure := c.call(r.Context(), user, wire.RenewSubject, wire.Renew{ID: declared.ID}, nil); failure != nil {
				err = wire.Errorf(wire.CodeUnavailable, "%v", failure) // so the page declares it again
			}
		}
		return frame, frame.Matched > 0 || frame.Gap != "" || len(frame.Warnings) > 0, err
	})
	return nil
}

func sitesOf(agreed []wire.Agreed) (sites []string) {
	for _, terms := range agreed {
		sites = append(sites, terms.Site)
	}
	return sites
}

// A matchTally gathers the next frame.
type matchTally struct {
	limits  filter.Limits
	sub     *nats.Subscription
	dropped int

	mu    sync.Mutex
	frame MatchFrame
	ended error
	// latest is a ring, with match n of the frame at n % framed.
	latest [framed]*nats.Msg
}

func (t *matchTally) take(m *nats.Msg) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if m.Header.Get(wire.HeaderNotice) == "" {
		m.Header.Del(wire.HeaderSequence) // no filter sees it, so neither should an explanation
		t.latest[t.frame.Matched%framed] = m
		t.frame.Matched++
		return
	}
	var notice wire.Notice
	_ = json.Unmarshal(m.Data, &notice) // the broker wrote it
	switch notice.Kind {
	case wire.NoticeGap:
		t.frame.Gap = notice.Reason
	case wire.NoticeAgreed:
		t.frame.Sites = sitesOf(notice.Agreed)
	case wire.NoticeReset:
		t.ended = wire.Errorf(wire.CodeUnavailable, "%s", notice.Reason)
	case wire.NoticeEnded:
		t.ended = wire.Errorf(wire.CodeConflict, "%s", notice.Reason)
	}
}

func (t *matchTally) next() (MatchFrame, error) {
	t.mu.Lock()
	frame, latest, ended := t.frame, t.latest, t.ended
	t.frame, t.latest = MatchFrame{Sites: frame.Sites}, [framed]*nats.Msg{}
	t.mu.Unlock()
	// Decoding has a share of the frame's time. The newest go first, and those that it does not reach are only counted.
	for n, began := frame.Matched-1, time.Now(); n >= max(0, frame.Matched-framed); n-- {
		m := latest[n%framed]
		frame.Latest = append(frame.Latest, show(t.limits, m.Header, m.Data, shownBytes))
		if frame.Latest[len(frame.Latest)-1].Decoded != "" && time.Since(began) > frameEvery/4 {
			break
		}
	}
	slices.Reverse(frame.Latest)
	if dropped, err := t.sub.Dropped(); err == nil && dropped > t.dropped {
		t.dropped, frame.Gap = dropped, "they came faster than the console could count"
	}
	return frame, ended
}
