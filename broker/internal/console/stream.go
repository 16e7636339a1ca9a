package console

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	maxStreams = 64
	frameEvery = 200 * time.Millisecond
	// A frame is sent every heartbeat even if it has no news, so that a page can tell quiet from a broker that hangs.
	heartbeat = time.Second
)

// A frameSource waits until a frame is due, and returns it. news is false if the frame need not be sent.
type frameSource[F any] func(due time.Time) (frame F, news bool, err error)

// streaming makes the handler of a stream, which counts as open while it runs.
func (c *console) streaming(serve func(http.ResponseWriter, *http.Request, login, Wish) error) handler {
	return func(w http.ResponseWriter, r *http.Request, user login) error {
		wish, err := readWish(w, r)
		if err != nil {
			return err
		}
		select {
		case c.streams <- struct{}{}:
			defer func() { <-c.streams }()
			return serve(w, r, user, wish)
		default:
			return wire.Errorf(wire.CodeLimit, "%d pages are following filters already; close one, or use coppice sub or coppice watch", maxStreams)
		}
	}
}

// stream sends frames, one a line, while the page reads them and its login holds. A wire.Failure says why they end.
func stream[F any](c *console, w http.ResponseWriter, r *http.Request, user login, next frameSource[F]) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("X-Accel-Buffering", "no") // asks a proxy to pass each frame on
	connection, lines := http.NewResponseController(w), json.NewEncoder(w)
	send := func(line any) bool {
		// In this order, a deadline that the broker's stop has just set is never put off unnoticed.
		return connection.SetWriteDeadline(time.Now().Add(requestTimeout)) == nil && r.Context().Err() == nil &&
			lines.Encode(line) == nil && connection.Flush() == nil
	}
	var sent time.Time
	for due := time.Now(); r.Context().Err() == nil; due = time.Now().Add(frameEvery) {
		frame, news, err := next(due)
		if lapse := c.stillLoggedIn(r, user); lapse != nil {
			err = lapse
		}
		if err != nil {
			send(wire.Failure{Error: wire.Refusal(err)})
			return
		}
		if news || time.Since(sent) >= heartbeat {
			if !send(frame) {
				return
			}
			sent = time.Now()
		}
	}
}

// stillLoggedIn fails once the user has signed out, or a reload has taken the login away.
func (c *console) stillLoggedIn(r *http.Request, was login) error {
	now, err := c.login(r)
	if err == nil && now.User != was.User {
		return wire.Errorf(http.StatusUnauthorized, "the session has ended; sign in again")
	}
	return err
}
