package view

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/view/internal/watch"
)

// A watcher is a watch as the keeper knows it. It stands in the table of interests, for its lease, its user's quota and status.
type watcher struct {
	*watch.Watch
	view  *view
	owner string

	// The view's lock guards these. filter is source and bound together.
	source        string
	filter, bound *filter.Filter
	// started says that it is subscribed, and joined that its view's set has had it.
	started, joined, ended bool
	// arrived is when it began to wait for a snapshot, in Unix nanoseconds, or 0.
	arrived int64
}

// enrol makes a watcher that sends nothing until it is started. It then counts against its user's quota.
func (k *keeper) enrol(caller access.Caller, v *view, spec watch.Spec, source string, lease time.Duration) (*watcher, *interest.Interest, error) {
	if refusal := v.refusal(); refusal != nil {
		return nil, nil, refusal
	}
	in, err := interest.Compile(interest.Spec{
		ID: spec.ID, Kind: kindWatch, Space: wire.Watches, Source: source, Bound: caller.BoundSource(), Subject: spec.Subject,
		Owner: caller.User, Payer: spec.Payer, Name: v.name, Subscribers: 1, Lease: lease, Local: true, Terms: wire.Terms{Rate: spec.Rate},
	}, k.node.Limits)
	if err == nil {
		err = k.node.Interests.Add(in, k.maxInterests, caller.MaxInterests)
	}
	if err != nil {
		return nil, nil, err
	}
	w := &watcher{view: v, owner: caller.User, source: source, filter: in.Filter, bound: caller.Bound}
	spec.Counters, spec.Rejoin, spec.Ended = in.Counters, func() { v.arrive(w) }, func() { k.forget(w) }
	k.mu.Lock()
	present := k.views[v.name] == v
	if present {
		w.Watch, k.watchers[spec.ID] = k.post.NewWatch(spec), w
		v.mu.Lock()
		v.watches++
		v.mu.Unlock()
	}
	k.mu.Unlock()
	if !present {
		k.node.Interests.Remove(in.ID)
		return nil, nil, wire.Errorf(wire.CodeUnavailable, "the view %q has been removed, or its node is stopping", v.name)
	}
	return w, in, nil
}

// forget is called when a watch has sent its last.
func (k *keeper) forget(w *watcher) {
	k.mu.Lock()
	delete(k.watchers, w.ID)
	k.mu.Unlock()
	k.node.Interests.Remove(w.ID)
	if w.Stock {
		k.subjectEnded(w.Subject)
	}
	v := w.view
	v.mu.Lock()
	defer v.mu.Unlock()
	if w.ended, v.watches = true, v.watches-1; w.joined {
		v.leaving = append(v.leaving, w)
		loop.Ring(v.stirred)
	}
}

func (k *keeper) watcher(id string) *watcher {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.watchers[id]
}

func (k *keeper) endWatches(v *view, why *wire.Error) {
	for _, w := range k.allWatchers() {
		if w.view == v {
			w.End(why)
		}
	}
}

// interrupt resets a watcher, if it has anything to forget.
func (w *watcher) interrupt(cause string) {
	w.view.mu.Lock()
	defer w.view.mu.Unlock()
	if w.started {
		w.Interrupt(cause)
	}
}

func (k *keeper) takeAnswer(msg *nats.Msg) {
	if id, mark, is := watch.ParseAnswer(msg.Subject); is {
		if w := k.watcher(id); w != nil {
			w.Read(mark)
		}
	}
}

func (k *keeper) declareWatch(ctx context.Context, caller access.Caller, request wire.Watch) (wire.Declared, error) {
	v, err := k.find(request.View)
	if err != nil {
		return wire.Declared{}, err
	}
	lease, err := interest.LeaseOf(request.Lease)
	if err != nil {
		return wire.Declared{}, err
	}
	spec, err := k.specify(v, request)
	if err != nil {
		return wire.Declared{}, wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	spec.Subject, spec.Payer = wire.Delivery(caller.User, spec.ID), node.Payer(ctx)
	w, in, err := k.enrol(caller, v, spec, cmp.Or(request.Filter, "true"), lease)
	if err != nil {
		return wire.Declared{}, err
	}
	if now, _ := k.node.Policy().Caller(caller.User); caller.User != "" && now.BoundSource() != caller.BoundSource() {
		k.applyRights(w) // they changed before the watcher could be seen
	}
	reply, err := k.stage(ctx, caller, w, in, append(request.Select, request.CountBy)...)
	if err != nil {
		w.End(nil)
	}
	return reply, err
}

func (k *keeper) specify(v *view, request wire.Watch) (spec watch.Spec, err error) {
	spec = watch.Spec{ID: rand.Text()[:20], Paced: request.Paced, Once: request.Once, JSON: request.JSON, Rate: request.Rate}
	switch {
	case request.CountBy != "" && len(request.Select) > 0:
		err = wire.Errorf(wire.CodeBadRequest, "counts have no fields to select; give one of select and count-by")
	case request.CountBy != "":
		spec.CountBy, err = parseField("count-by", request.CountBy)
	case len(request.Select) > 0:
		var fields []string
		for _, spelled := range v.defined().Key {
			if field, _ := filter.ParseField(spelled); field.InPayload() { // any other is in the headers
				fields = append(fields, spelled)
			}
		}
		spec.Selection, err = k.node.Limits.Select(append(fields, request.Select...)...)
	}
	return spec, err
}

// stage gathers the doubts that the broker has about a watch.
func (k *keeper) stage(ctx context.Context, caller access.Caller, w *watcher, in *interest.Interest, fields ...string) (wire.Declared, error) {
	reply := wire.Declared{ID: in.ID, Subject: in.Subject, Lease: wire.Duration(in.Lease), Warnings: doubts(veil(caller, w.view.describe(0)))}
	err := k.runStages(ctx, in, in.Source, fields, &reply)
	return reply, err
}

// ownWatcher returns the caller's watch. Another's is reported as missing, so that IDs cannot be probed.
func (k *keeper) ownWatcher(caller access.Caller, id string) (*watcher, error) {
	if w := k.watcher(id); w != nil && !w.Stock && caller.Owns(w.owner) {
		return w, nil
	}
	return nil, wire.Errorf(wire.CodeUnavailable, "there is no watch %q: it has ended or its lease has run out, so declare it again", wire.Clip(id, interest.IDBytes))
}

func (k *keeper) startWatch(ctx context.Context, caller access.Caller, request wire.Named) (wire.Empty, error) {
	w, err := k.ownWatcher(caller, request.ID)
	if err != nil {
		return wire.Empty{}, err
	}
	return wire.Empty{}, w.view.whenCurrent(ctx, func(r *run) error {
		r.mu.Lock()
		again := w.started
		w.started = true
		r.mu.Unlock()
		if !again {
			r.join(w)
		}
		return nil
	})
}

func (k *keeper) changeWatch(ctx context.Context, caller access.Caller, request wire.Change) (wire.Declared, error) {
	w, err := k.ownWatcher(caller, request.ID)
	if err != nil {
		return wire.Declared{}, err
	}
	if w.Once {
		return wire.Declared{}, wire.Errorf(wire.CodeBadRequest, "a watch that answers once cannot be changed; declare another")
	}
	f, err := k.node.Limits.Parse(cmp.Or(request.Filter, "true"))
	if err != nil {
		return wire.Declared{}, err
	}
	var whole *filter.Filter
	if err := w.view.whenCurrent(ctx, func(r *run) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		whole = w.refilter(f, w.bound)
		if w.joined && !w.ended {
			r.set.Refilter(w.Watch, whole)
		}
		return nil
	}); err != nil {
		return wire.Declared{}, err
	}
	in := k.node.Interests.Update(w.ID, func(in *interest.Interest) { in.Source, in.Filter = f.String(), whole })
	if in == nil {
		return wire.Declared{}, wire.Errorf(wire.CodeUnavailable, "the watch has ended; declare it again")
	}
	return k.stage(ctx, caller, w, in)
}

// refilter needs the view's lock.
func (w *watcher) refilter(own, bound *filter.Filter) *filter.Filter {
	if w.source, w.filter, w.bound = own.String(), own, bound; bound != nil {
		w.filter = filter.And(bound, own)
	}
	return w.filter
}

func (k *keeper) renewWatches(ctx context.Context, caller access.Caller, request wire.Renew) (wire.Renewed, error) {
	reply, err := interest.Renew(request, func(id string) error {
		w, err := k.ownWatcher(caller, id)
		if err == nil {
			k.node.Interests.Update(id, func(in *interest.Interest) { in.Renewals++ })
			w.Remind()
		}
		return err
	})
	if err != nil || len(reply.Unknown) > 0 {
		_ = k.out.conn.Flush(ctx) // so that a watch's last events, and why it ended, go ahead of this answer
	}
	return reply, err
}

func (k *keeper) endWatch(_ context.Context, caller access.Caller, request wire.Named) (wire.Empty, error) {
	w, err := k.ownWatcher(caller, request.ID)
	if err != nil {
		return wire.Empty{}, err
	}
	if caller.User == w.owner {
		w.End(nil)
	} else {
		w.End(wire.Errorf(wire.CodeForbidden, "an admin ended the watch"))
	}
	return wire.Empty{}, nil
}

// followRights makes each watch follow a change to its owner's roles or filter.
func (k *keeper) followRights() {
	for _, w := range k.allWatchers() {
		if w.owner != "" {
			k.applyRights(w)
		}
	}
}

func (k *keeper) applyRights(w *watcher) {
	owner, _ := k.node.Policy().Caller(w.owner)
	if !owner.Is(access.Subscriber) || w.Stock && owner.Bound != nil {
		w.End(wire.Errorf(wire.CodeForbidden, "the user may no longer watch in this way"))
		return
	}
	w.view.mu.Lock()
	same := owner.BoundSource() == access.Caller{Bound: w.bound}.BoundSource()
	if !same {
		own, _ := k.node.Limits.Parse(w.source) // it has parsed before
		if w.refilter(own, owner.Bound); w.started {
			w.Interrupt("the filter that bounds the user has changed")
		}
	}
	whole := w.filter
	w.view.mu.Unlock()
	if !same {
		k.node.Interests.Update(w.ID, func(in *interest.Interest) { in.Bound, in.Filter = owner.BoundSource(), whole })
	}
}
