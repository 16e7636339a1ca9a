// Package mesh links sites over NATS connections and carries messages between
// any two of them.
//
// A link is reliable for as long as it lives: within a class nothing is lost,
// repeated or reordered, because its frames are numbered and a gap ends the
// link. Each site floods a numbered record of its links, and all route from
// the union of those records.
//
// All that crosses a link passes the sites' boundaries here: messages and
// requests by their service, and attributes by their key.
package mesh

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/wire"
)

// Version is the link protocol's version. Sites link only if theirs are equal.
const Version = 1

// MaxMessage is the most data that one message, request or reply can carry.
const MaxMessage = 8 << 20

// Class is a message's priority on a link. A lower class always goes first.
type Class uint8

// The classes, most urgent first.
const (
	Control Class = iota
	Feed
	Bulk
	classes
)

var (
	// ErrNoRoute means that no chain of live links leads to the site.
	ErrNoRoute = errors.New("no link leads to that site")
	// ErrInterrupted means that a link on the way died. The message may or may not have arrived.
	ErrInterrupted = errors.New("a link on the path went down")
	// ErrTooLarge means that the data exceeds MaxMessage.
	ErrTooLarge = errors.New("too large for a link")

	errStopped = errors.New("the site is shutting down")
)

// Mesh is one site's end of all its links. It outlives them: services and
// attributes can be set at any time, and there are links only during Run.
type Mesh struct {
	config   Config
	log      *slog.Logger
	topology atomic.Pointer[Topology]
	services sync.Map // name to service

	mu         sync.Mutex
	own        *record // nil outside Run
	boundary   Boundary
	attributes map[string][]byte
	records    map[string]*record // by instance, own included
	links      map[string]*Link   // by site
	histories  map[string]*history
	dials      []dialState
	calls      map[uint64]call
	lastCall   uint64
}

// New checks the config and returns a mesh with no links yet.
func New(config Config) (*Mesh, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	m := &Mesh{
		config:     config,
		log:        config.Log,
		boundary:   config.Boundary,
		attributes: map[string][]byte{},
		records:    map[string]*record{},
		links:      map[string]*Link{},
		histories:  map[string]*history{},
		dials:      make([]dialState, len(config.Peers)),
		calls:      map[uint64]call{},
	}
	if m.log == nil {
		m.log = slog.New(slog.DiscardHandler)
	}
	m.route()
	return m, nil
}

// Site returns this site's name.
func (m *Mesh) Site() string { return m.config.Site }

// Topology returns the current view of the sites.
func (m *Mesh) Topology() *Topology { return m.topology.Load() }

// Running reports whether this node holds the site's links now.
func (m *Mesh) Running() bool { return m.Topology().Instance(m.Site()) != "" }

// Link returns the live link to a neighbour, or nil.
func (m *Mesh) Link(site string) *Link { return m.Topology().links[site] }

// Run accepts links on nc, a connection to the site's own NATS, and dials the
// peers, until ctx ends. It may be called again after it returns.
func (m *Mesh) Run(ctx context.Context, nc *nats.Conn) error {
	hellos := make(chan *nats.Msg, maxHandshakes)
	sub, err := nc.ChanSubscribe(wire.LinkPrefix+"*.*.hello", hellos)
	if err != nil {
		return fmt.Errorf("listening for peers: %w", err)
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only once the connection is closed

	m.begin()
	defer m.end()
	var workers sync.WaitGroup
	defer workers.Wait()
	for i := range m.config.Peers {
		workers.Go(func() { m.keepDialling(ctx, i) })
	}
	slots := make(chan struct{}, maxSites)
	for {
		select {
		case <-ctx.Done():
			return nil
		case hello := <-hellos:
			select {
			case slots <- struct{}{}:
				workers.Go(func() {
					defer func() { <-slots }()
					m.accept(ctx, nc, hello)
				})
			default:
				m.log.Warn("link refused", "reason", "this site has as many links as it can hold")
			}
		}
	}
}

// begin starts a new instance of the site. Records are kept by instance, so a
// restart needs no stored counter.
func (m *Mesh) begin() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.own = &record{Site: m.Site(), Instance: newID(), Started: time.Now().UnixNano()}
	m.announce()
}

func (m *Mesh) end() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.own = nil
	clear(m.records)
	m.route()
}

func newID() string { return rand.Text()[:10] }
