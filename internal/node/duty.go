package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

// readyTimeout is how long a request waits for a duty that is reading its state.
const readyTimeout = 20 * time.Second

// ErrOffDuty says that no node is doing a duty just now.
var ErrOffDuty = wire.Errorf(wire.CodeUnavailable, "the lease is changing hands; try again in a few seconds")

// Work is what only the site's lease holder does. State is what it holds in memory meanwhile.
//
// A paused node can wake after it is deposed, so guard each write to JetStream by the sequence or revision expected.
type Work[State any] struct {
	Name string
	// Run reads the state, calls ready with it, and works until ctx ends, which it does when the node gives the lease up.
	// Requests get the state until Run returns, or calls withdraw. If Run returns sooner, it is called again after a pause.
	Run func(ctx context.Context, ready func(State) (withdraw func())) error
	// Check, if set, is all that taking the lease waits for, so that a large state holds up no other duty. Otherwise that
	// waits for ready, and fails if Run does.
	Check func(ctx context.Context) error
}

// A Duty is Work as one node has it: running while the node holds the lease, and otherwise not.
type Duty[State any] struct {
	node     *Node
	work     Work[State]
	services []service

	mu      sync.Mutex
	state   *State
	changed chan struct{} // closed when state is next set
}

// A duty is a Duty of any state.
type duty interface {
	begin(ctx context.Context, running *loop.Group) error
}

// AddDuty registers work. Duties start in the order in which they were added, and stop in the reverse.
func AddDuty[State any](n *Node, work Work[State]) *Duty[State] {
	d := &Duty[State]{node: n, work: work, changed: make(chan struct{})}
	n.duties = append(n.duties, d)
	return d
}

// Chore is AddDuty for work that has no state.
func (n *Node) Chore(name string, run func(ctx context.Context, ready func()) error) {
	AddDuty(n, Work[struct{}]{Name: name, Run: func(ctx context.Context, ready func(struct{}) func()) error {
		return run(ctx, func() { ready(struct{}{}) })
	}})
}

// Serve is Node.Serve for endpoints that answer only while the duty runs. The other nodes pass their requests here.
func (d *Duty[State]) Serve(name, description string, endpoints ...Endpoint) {
	d.services = append(d.services, service{name, description, endpoints})
}

// HandleOnDuty is Handle for a method of a duty's state.
func HandleOnDuty[State, Request, Reply any](
	d *Duty[State], subject string, role access.Role, method func(State, context.Context, access.Caller, Request) (Reply, error),
) Endpoint {
	return Handle(subject, role, OnDuty(d, method))
}

// OnDuty makes a method of a duty's state into the handler of a user's request or another site's call. It waits for the
// state as Ready does.
func OnDuty[State, Caller, Request, Reply any](
	d *Duty[State], method func(State, context.Context, Caller, Request) (Reply, error),
) func(context.Context, Caller, Request) (Reply, error) {
	return func(ctx context.Context, caller Caller, request Request) (reply Reply, err error) {
		state, err := d.Ready(ctx)
		if err != nil {
			return reply, err
		}
		return method(state, ctx, caller, request)
	}
}

// AtHolder returns a function that runs a method of a duty's state, on whichever node has it. It does not wait for a duty
// that is not ready, and fails with a 503 instead.
func AtHolder[State, Request, Reply any](
	d *Duty[State], name string, method func(State, context.Context, Request) (Reply, error),
) func(context.Context, Request) (Reply, error) {
	here := func(ctx context.Context, request Request) (reply Reply, err error) {
		if state, running := d.Current(); running {
			return method(state, ctx, request)
		}
		return reply, ErrOffDuty
	}
	nodes, call := d.node.Cluster, cluster.Call[Request, Reply](name)
	if nodes == nil {
		return here
	}
	call.Answer(nodes, here)
	return func(ctx context.Context, request Request) (Reply, error) {
		if holder := nodes.Holder(); holder != "" && holder != d.node.Name {
			return call.Ask(ctx, nodes, holder, request)
		}
		return here(ctx, request)
	}
}

// Current returns the state, or false if this node has none now.
func (d *Duty[State]) Current() (state State, running bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.state == nil {
		return state, false
	}
	return *d.state, true
}

// Await returns the state once this node has it.
func (d *Duty[State]) Await(ctx context.Context) (none State, err error) {
	for {
		d.mu.Lock()
		state, changed := d.state, d.changed
		d.mu.Unlock()
		if state != nil {
			return *state, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return none, wire.Errorf(wire.CodeUnavailable, "the site is still reading the state of %s; try again, or see its log", d.work.Name)
		}
	}
}

// Ready is Await for a request, which waits only so long.
func (d *Duty[State]) Ready(ctx context.Context) (State, error) {
	if state, running := d.Current(); running {
		return state, nil
	}
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	return d.Await(ctx)
}

func (d *Duty[State]) set(state *State) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state = state
	close(d.changed)
	d.changed = make(chan struct{})
}

func (d *Duty[State]) begin(ctx context.Context, running *loop.Group) (err error) {
	if d.work.Check != nil {
		if err := d.work.Check(ctx); err != nil {
			return fmt.Errorf("start %s: %w", d.work.Name, err)
		}
		running.Go(func(ctx context.Context) { d.keepRunning(ctx, nil) })
	} else {
		first := make(chan error, 1)
		running.Go(func(ctx context.Context) { d.keepRunning(ctx, first) })
		select {
		case err = <-first:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	for _, s := range d.services {
		if err == nil {
			err = d.node.serve(running, s)
		}
	}
	if err != nil {
		return fmt.Errorf("start %s: %w", d.work.Name, err)
	}
	return nil
}

// keepRunning runs the work until ctx ends. first, if set, is told whether the first run became ready; if not, it is the last.
func (d *Duty[State]) keepRunning(ctx context.Context, first chan<- error) {
	// The pause gives a node that was deposed time to learn it, before it would write again.
	retry := loop.Backoff{First: 4 * time.Second, Last: 8 * time.Second}
	for {
		err := d.work.Run(ctx, func(state State) func() {
			d.set(&state)
			if first != nil {
				first <- nil
				first = nil
			}
			return func() { d.set(nil) }
		})
		d.set(nil)
		if first != nil {
			first <- cmp.Or(err, errors.New("it stopped before it was ready"))
			return
		}
		if ctx.Err() == nil {
			d.node.Log.Error("a duty stopped, and will read its state again", "duty", d.work.Name, "error", err)
		}
		if !retry.Wait(ctx) {
			return
		}
	}
}

// Lead has the duties done, here or on whichever node takes the lease, until the broker stops. It is the last step of the start.
func (n *Node) Lead(ctx context.Context) error {
	lead := n.beginDuties
	if n.Cluster != nil {
		lead = func(ctx context.Context) (func(), error) { return n.Cluster.Contend(ctx, n.beginDuties) }
	}
	stop, err := lead(ctx)
	if err == nil {
		n.OnStop(stop)
	}
	return err
}

// beginDuties starts every duty. If one fails, those before it are stopped.
func (n *Node) beginDuties(ctx context.Context) (stop func(), err error) {
	running := new(loop.Group)
	for _, d := range n.duties {
		if err := d.begin(ctx, running); err != nil {
			running.Stop()
			return nil, err
		}
	}
	return running.Stop, nil
}
