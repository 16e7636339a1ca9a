// Package part is what a broker hands each of its parts: the things that they share, and the means to be started and
// stopped with it.
package part

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/interceptors"
	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/state"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A Host is one node of a site, as its parts see it. Parts register with it only while the broker starts, one at a time.
type Host struct {
	Site, Node string
	Log        *slog.Logger
	Metrics    prometheus.Registerer
	Limits     filter.Limits

	// Conn is a connection that may do anything. Connect makes another, for a part with traffic enough to hold up others.
	Conn    *nats.Conn
	Connect func(name string, options ...nats.Option) (*nats.Conn, error)
	State   *state.Store
	API     *api.Server

	Interests *interest.Table
	Chain     *interceptors.Chain
	Sorters   map[wire.Space]*sorter.Sorter

	// HTTP is served on the broker's HTTP address, if it has one. Login says who sent a request to it.
	HTTP  *http.ServeMux
	Login func(*http.Request) (api.Caller, error)

	duties   []duty
	sections map[string]Section

	mu    sync.Mutex
	stops []func()
}

type duty struct {
	name  string
	start func(context.Context) (func(), error)
}

// A Section reports a part's state for status, as far as the caller may see it. A nil result is left out.
type Section func(ctx context.Context, caller api.Caller) (any, error)

// OnStop has Stop call stop. The last registered is called first.
func (h *Host) OnStop(stop func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stops = append(h.stops, stop)
}

// Go runs a goroutine until the broker stops, which ends its context and waits for it.
func (h *Host) Go(run func(context.Context)) { h.OnStop(Background(run)) }

// Background runs a goroutine until stop is called, which ends its context and waits for it.
func Background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// Serve answers endpoints on this node until the broker stops. A duty calls API.Serve instead, and stops the service itself.
func (h *Host) Serve(name, description string, endpoints ...api.Endpoint) error {
	service, err := h.API.Serve(name, description, endpoints...)
	if err == nil {
		h.OnStop(service.Stop)
	}
	return err
}

// Duty registers work that only the site's lease holder does. start is called each time this node takes the lease, and
// returns once the work is ready; its context bounds only the start. stop is called when the node gives the lease up.
//
// A paused node can wake after it is deposed, so guard each write to JetStream by the sequence or revision expected.
func (h *Host) Duty(name string, start func(context.Context) (stop func(), err error)) {
	h.duties = append(h.duties, duty{name, start})
}

// Lead starts every duty, in the order of registration. If one fails, those before it are stopped.
func (h *Host) Lead(ctx context.Context) (stop func(), err error) {
	var stops []func()
	stop = func() { callBackward(stops) }
	for _, d := range h.duties {
		stopDuty, err := d.start(ctx)
		if err != nil {
			stop()
			return nil, fmt.Errorf("start %s: %w", d.name, err)
		}
		stops = append(stops, stopDuty)
	}
	return stop, nil
}

// Status registers a section of status.
func (h *Host) Status(name string, section Section) {
	if h.sections == nil {
		h.sections = map[string]Section{}
	}
	h.sections[name] = section
}

// Sections gathers every section. One that fails reports its error, so that the others are still shown.
func (h *Host) Sections(ctx context.Context, caller api.Caller) map[string]json.RawMessage {
	all := map[string]json.RawMessage{}
	for name, section := range h.sections {
		report, err := section(ctx, caller)
		if err == nil && report == nil {
			continue
		}
		if err == nil {
			all[name], err = json.Marshal(report)
		}
		if err != nil {
			all[name], _ = json.Marshal(map[string]string{"error": err.Error()}) // strings always encode
		}
	}
	return all
}

// Stop calls what OnStop registered, once.
func (h *Host) Stop() {
	h.mu.Lock()
	stops := h.stops
	h.stops = nil
	h.mu.Unlock()
	callBackward(stops)
}

func callBackward(stops []func()) {
	for _, stop := range slices.Backward(stops) {
		stop()
	}
}
