package console

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	maxWatchers = 64
	watchLease  = 90 * time.Second
	renewEvery  = 10 * time.Second
	// A page is sent the latest framed matches every frameEvery, each cut to shownBytes, and only a count of the rest.
	frameEvery = 200 * time.Millisecond
	framed     = 50
	shownBytes = 16 << 10
)

// A Frame is one line of a live view: what has happened since the one before. The first is empty, and says that the
// interest is in effect.
type Frame struct {
	Matched int     `json:"matched"`
	Latest  []Match `json:"latest,omitempty"`
	// Gap says why matches may be missing from the count, and Ended why there will be no more.
	Gap   string `json:"gap,omitempty"`
	Ended string `json:"ended,omitempty"`
}

// A Match is a message as a page shows it.
type Match struct {
	// Payload is JSON if the message is binary or packed. Base64 then has its bytes, as it does for any that is not text.
	Payload string              `json:"payload"`
	Base64  string              `json:"base64,omitempty"`
	Headers map[string][]string `json:"headers,omitempty"`
	// Cut says that Payload is not the whole.
	Cut bool `json:"cut,omitempty"`
}

// watch declares an interest as the caller, and streams frames for as long as the page reads them.
func (c *console) watch(w http.ResponseWriter, r *http.Request, caller access.Caller) error {
	wish, err := readWish(w, r)
	if err != nil {
		return err
	}
	select {
	case c.watchers <- struct{}{}:
		defer func() { <-c.watchers }()
	default:
		return wire.Errorf(wire.CodeLimit, "%d pages are watching filters already; close one, or use coppice sub", maxWatchers)
	}

	// A page drops this request at the next keystroke. Only the reply names the interest to end, so wait for it.
	var declared wire.Declared
	request := wire.Declare{
		Filter: wish.Filter, Space: wish.Space, Local: !wish.Everywhere, Name: "console", Notices: true, Lease: wire.Duration(watchLease),
	}
	if err := c.call(c.running, caller, wire.DeclareSubject, request, &declared); err != nil {
		return err
	}
	interest := wire.Named{ID: declared.ID}
	defer func() { _ = c.call(c.running, caller, wire.EndSubject, interest, nil) }() // or else its lease ends it

	// A flood of matches must not hold up the connection that the broker's parts share.
	conn, err := c.node.Server.Connect("console", nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err != nil {
		return err
	}
	defer conn.Close()
	view := &liveView{limits: c.node.Limits}
	if view.sub, err = conn.Subscribe(declared.Subject, view.take); err != nil {
		return err
	}
	if err := conn.Flush(); err != nil {
		return err
	}
	if err := c.call(r.Context(), caller, wire.StartSubject, interest, nil); err != nil {
		return err
	}
	view.stream(r.Context(), w, func() error {
		if _, err := c.node.Policy().Login(r); err != nil { // a reload may have taken the login away
			return err
		}
		return c.call(r.Context(), caller, wire.RenewSubject, wire.Renew{ID: declared.ID}, nil)
	})
	return nil
}

// A liveView gathers the next frame.
type liveView struct {
	limits  filter.Limits
	sub     *nats.Subscription
	dropped int

	mu    sync.Mutex
	frame Frame
	// latest is a ring, with match n of the frame at n % framed.
	latest [framed]*nats.Msg
}

func (v *liveView) take(m *nats.Msg) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if m.Header.Get(wire.HeaderNotice) == "" {
		v.latest[v.frame.Matched%framed] = m
		v.frame.Matched++
		return
	}
	var notice wire.Notice
	_ = json.Unmarshal(m.Data, &notice) // the broker wrote it
	switch notice.Kind {
	case wire.NoticeGap:
		v.frame.Gap = notice.Reason
	case wire.NoticeEnded, wire.NoticeReset:
		v.frame.Ended = notice.Reason
	}
}

func (v *liveView) next() Frame {
	v.mu.Lock()
	frame, latest := v.frame, v.latest
	v.frame, v.latest = Frame{}, [framed]*nats.Msg{}
	v.mu.Unlock()
	began := time.Now()
	for n := max(0, frame.Matched-framed); n < frame.Matched; n++ {
		frame.Latest = append(frame.Latest, v.show(latest[n%framed], began))
	}
	if dropped, err := v.sub.Dropped(); err == nil && dropped > v.dropped {
		v.dropped, frame.Gap = dropped, "they came faster than the console could count"
	}
	return frame
}

// show decodes a message, unless the frame has taken its share of time since began.
func (v *liveView) show(m *nats.Msg, began time.Time) Match {
	message, text := filter.Message{Header: filter.NewHeader(m.Header), Payload: m.Data}, m.Data
	media := message.Header.MediaType()
	encoded := media.Format.IsBinary() || media.Encoding != ""
	if encoded && time.Since(began) < frameEvery/4 {
		if decoded, err := v.limits.JSON(message); err == nil {
			text = decoded
		}
	}
	match := Match{Payload: string(text[:min(len(text), shownBytes)]), Headers: m.Header, Cut: len(text) > shownBytes}
	if (encoded || !utf8.Valid(m.Data)) && len(m.Data) <= shownBytes {
		match.Base64 = base64.StdEncoding.EncodeToString(m.Data)
	}
	return match
}

func (v *liveView) stream(ctx context.Context, w http.ResponseWriter, renew func() error) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("X-Accel-Buffering", "no") // asks a proxy to pass each frame on
	connection, lines := http.NewResponseController(w), json.NewEncoder(w)
	send := func(frame Frame) bool {
		// In this order, a deadline that the broker's stop has just set is never put off unnoticed.
		return connection.SetWriteDeadline(time.Now().Add(requestTimeout)) == nil && ctx.Err() == nil &&
			lines.Encode(frame) == nil && connection.Flush() == nil && frame.Ended == ""
	}
	frames, renewals := time.NewTicker(frameEvery), time.NewTicker(renewEvery)
	defer frames.Stop()
	defer renewals.Stop()
	for open := send(Frame{}); open; {
		select {
		case <-ctx.Done():
			return
		case <-renewals.C:
			if err := renew(); err != nil {
				open = send(Frame{Ended: err.Error()})
			}
		case <-frames.C:
			if frame := v.next(); frame.Matched > 0 || frame.Gap != "" || frame.Ended != "" {
				open = send(frame)
			}
		}
	}
}
