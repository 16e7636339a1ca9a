// Package console serves the web console. It has no rights of its own: each thing that it shows or changes is a request
// to the broker's API, made as the user who logged in.
package console

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

//go:embed web
var embedded embed.FS

// contentPolicy lets the page load only its own files, and refuses every way of turning a string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

type console struct {
	node    *node.Node
	natsURL *url.URL
	files   fs.FS
	// exposed reports whether others on the network could read a request.
	exposed  func(*http.Request) bool
	sessions *sessions
	// streams has room for each stream that may be open.
	streams chan struct{}

	running  context.Context
	mu       sync.RWMutex // orders handlers.Add before handlers.Wait
	handlers sync.WaitGroup
}

// An openHandler answers anyone, and a handler a user who has logged in. Each returns an error only if it has written nothing.
type (
	openHandler func(http.ResponseWriter, *http.Request) error
	handler     func(http.ResponseWriter, *http.Request, login) error
)

// Start serves the console on the host's HTTP address, until the broker stops. It invites no password over a
// connection that is exposed.
func Start(n *node.Node, exposed func(*http.Request) bool) error {
	files, err := fs.Sub(embedded, "web")
	if err != nil {
		return fmt.Errorf("open the console's files: %w", err)
	}
	c := &console{node: n, files: files, exposed: exposed, sessions: newSessions(n.Site, n.Name, n.Server.URL()), streams: make(chan struct{}, maxStreams)}
	if c.natsURL, err = url.Parse(n.Server.URL()); err != nil {
		return fmt.Errorf("read the broker's own URL: %w", err)
	}
	var cancel context.CancelFunc
	c.running, cancel = context.WithCancel(context.Background())
	n.OnStop(func() {
		c.mu.Lock()
		cancel()
		c.mu.Unlock()
		c.handlers.Wait()
	})

	for pattern, serve := range map[string]openHandler{
		"GET /{$}":               c.frontPage,
		"GET /console/{file...}": c.file,
		"POST /console/who":      c.who,
		"POST /console/sign-in":  c.signIn,
		"POST /console/sign-out": c.signOut,
	} {
		n.HTTP.Handle(pattern, c.guard(serve))
	}
	for pattern, serve := range map[string]handler{
		"POST /console/api/{subject}":    c.relay,
		"POST /console/snippets":         c.snippets,
		"POST /console/watch":            c.streaming(c.matches),
		"POST /console/watch/view":       c.streaming(c.watch),
		"POST /console/durables":         c.durables,
		"POST /console/dead":             c.deadLetters,
		"POST /console/taken":            c.taken,
		"POST /console/upload":           c.upload,
		"GET /console/objects/{name...}": c.download,
	} {
		n.HTTP.Handle(pattern, c.guard(c.loggedIn(serve)))
	}
	return nil
}

// frontPage gives a browser the page, which has the form for signing in. Any other client needs a login.
func (c *console) frontPage(w http.ResponseWriter, r *http.Request) error {
	if !strings.Contains(r.Header.Get("Accept"), "text/html") {
		if _, err := c.login(r); err != nil {
			return err
		}
	}
	http.ServeFileFS(w, r, c.files, "index.html")
	return nil
}

// file needs no login, since the files are the same in every binary.
func (c *console) file(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("file")
	if info, err := fs.Stat(c.files, name); err != nil || info.IsDir() {
		return wire.Errorf(wire.CodeNotFound, "the console has no such file; it begins at /")
	}
	http.ServeFileFS(w, r, c.files, name)
	return nil
}

func (c *console) loggedIn(serve handler) openHandler {
	return func(w http.ResponseWriter, r *http.Request) error {
		user, err := c.login(r)
		if err != nil {
			return err
		}
		return serve(w, r, user)
	}
}

func (c *console) guard(serve openHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		err := c.admit(w, r, serve)
		if err == nil {
			return
		}
		refusal := wire.Refusal(err)
		if refusal.Code == http.StatusUnauthorized {
			challenge := `Basic realm="Coppice", charset="UTF-8"`
			if r.Header.Get("X-Requested-With") != "" { // for Basic a browser would ask by itself, and keep the answer
				challenge = `Bearer realm="Coppice"`
			}
			header.Set("WWW-Authenticate", challenge)
		}
		writeJSON(w, refusal.Code, wire.Failure{Error: refusal})
	}
}

// admit runs a handler if the request may be served, and cuts it short if the broker stops.
func (c *console) admit(w http.ResponseWriter, r *http.Request, serve openHandler) error {
	if isForeign(r) {
		return wire.Errorf(wire.CodeForbidden, "the console answers only its own pages, and this request came from another origin")
	}
	if !c.enter() {
		return wire.Errorf(wire.CodeUnavailable, "the broker is stopping")
	}
	defer c.handlers.Done()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	interrupted := make(chan struct{})
	stop := context.AfterFunc(c.running, func() {
		defer close(interrupted)
		cancel()
		connection := http.NewResponseController(w)
		_, _ = connection.SetReadDeadline(time.Now()), connection.SetWriteDeadline(time.Now()) // fail only if it is closed
	})
	defer func() {
		if !stop() {
			<-interrupted
		}
	}()
	return serve(w, r.WithContext(ctx))
}

func (c *console) enter() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.running.Err() != nil {
		return false
	}
	c.handlers.Add(1)
	return true
}

// isForeign reports whether another origin's page made the request. A browser would add the user's login to it.
// Following a link to the console is not such a request.
func isForeign(r *http.Request) bool {
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin": // the browser's own word, which holds behind a proxy that rewrites Host
		return false
	case "cross-site", "same-site":
		return r.Method != http.MethodGet || r.Header.Get("Sec-Fetch-Mode") != "navigate"
	}
	origin := r.Header.Get("Origin")
	return origin != "" && origin != "http://"+r.Host && origin != "https://"+r.Host
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // fails only if the browser has gone
}
