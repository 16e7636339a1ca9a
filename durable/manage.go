package durable

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	defaultAckWait    = 30 * time.Second
	leastAckWait      = 10 * time.Millisecond
	defaultMaxDeliver = 10
	// updateWait is how long a change of filter waits for the pass to reach it.
	updateWait = 25 * time.Second
	// mostEarlier bounds the changes of filter that an interest may be behind.
	mostEarlier = 8
	// beganNow is the Began of an interest that asked for no retained messages.
	beganNow = "when it was added"
)

func isRefusal(err error) bool {
	_, is := errors.AsType[*wire.Error](err)
	return is
}

var errInterrupted = wire.Errorf(wire.CodeUnavailable, "the store was interrupted; try again")

// claims lets one request at a time work on a name, while those on other names go ahead.
type claims struct{ taken sync.Map }

func (t *claims) take(ctx context.Context, name string) (release func(), err error) {
	done := make(chan struct{})
	for {
		other, taken := t.taken.LoadOrStore(name, done)
		if !taken {
			return func() { t.taken.Delete(name); close(done) }, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// find returns the record that a caller means by a name. Another's is reported as missing, so that names cannot be probed.
func (k *keeper) find(ctx context.Context, caller access.Caller, name client.DurableName) (found record, err error) {
	err = k.with(ctx, func(_ context.Context, p *snapshot) error {
		var candidates []record
		for owner, r := range p.streams {
			stored, has := r.records[name.Name]
			if !has || !caller.Owns(owner) {
				continue
			}
			if owner == cmp.Or(name.Owner, caller.User) {
				found = stored
				return nil
			}
			if name.Owner == "" {
				candidates = append(candidates, stored)
			}
		}
		switch len(candidates) {
		case 0:
			return wire.Errorf(wire.CodeNotFound, "there is no durable interest %q; 'coppice interest ls' lists them", name.Name)
		case 1:
			found = candidates[0]
			return nil
		}
		return wire.Errorf(wire.CodeConflict, "%d users have a durable interest %q; name the owner", len(candidates), name.Name)
	})
	return found, err
}

// claim is find for a request that changes the interest. No other such request works on it until release is called.
func (k *keeper) claim(ctx context.Context, caller access.Caller, name client.DurableName) (_ record, release func(), _ error) {
	release, err := k.claims.take(ctx, name.Name)
	if err != nil {
		return record{}, nil, err
	}
	r, err := k.find(ctx, caller, name)
	if err != nil {
		release()
	}
	return r, release, err
}

// change runs work on a claimed interest, under the lock.
func (k *keeper) change(ctx context.Context, r record, work func(context.Context, *member) error) error {
	return k.with(ctx, func(ctx context.Context, p *snapshot) error {
		if !p.has(r.Owner, r.Name) || p.streams[r.Owner].members[r.Name].ID != r.ID {
			return errInterrupted
		}
		return work(ctx, p.streams[r.Owner].members[r.Name])
	})
}

// A definition is the body of an addition or update. Its since hides that of the Durable, which can only be an age.
type definition struct {
	client.Durable
	Since wire.When `json:"since,omitzero"`
	After *uint64   `json:"after,omitempty"`
}

func (d definition) start() wire.Start { return wire.Start{Since: d.Since, After: d.After} }

// ownerOf returns the user whose limits apply to an interest.
func (k *keeper) ownerOf(caller access.Caller, owner string) (access.Caller, error) {
	if owner == caller.User {
		return caller, nil
	}
	if !caller.Is(access.Admin) {
		return caller, wire.Errorf(wire.CodeForbidden, "only an admin may name another owner")
	}
	if user, known := k.service.node.Policy().Caller(owner); known && user.User == owner {
		return user, nil
	}
	return caller, wire.Errorf(wire.CodeBadRequest, "the broker's config has no user %q", owner)
}

// amend lays the settings that a request gives over a record.
func (k *keeper) amend(caller access.Caller, r record, request definition) (record, error) {
	config := k.service.config
	if request.Filter != "" { // compile is lenient, as it serves stored filters too
		if _, err := k.service.node.Limits.Parse(request.Filter); err != nil {
			return r, err
		}
	}
	r.Filter = cmp.Or(request.Filter, r.Filter)
	r.MaxMessages = cmp.Or(request.MaxMessages, r.MaxMessages, config.QuotaMessages)
	r.MaxBytes = cmp.Or(request.MaxBytes, r.MaxBytes, int64(config.QuotaBytes))
	r.WhenFull = cmp.Or(request.WhenFull, r.WhenFull, wire.Wait)
	r.AckWait = cmp.Or(request.AckWait, r.AckWait, client.Duration(defaultAckWait))
	r.MaxDeliver = cmp.Or(request.MaxDeliver, r.MaxDeliver, defaultMaxDeliver)
	r.Delay, r.Price = cmp.Or(request.Delay, r.Delay), cmp.Or(request.Price, r.Price)
	if err := k.service.amendQueue(&r, request.Durable); err != nil {
		return r, err
	}
	switch {
	case r.MaxMessages < 0 || r.MaxBytes < 0 || r.Price < 0:
		return r, wire.Errorf(wire.CodeBadRequest, "a quota or a price cannot be negative")
	case !caller.Is(access.Admin) && (request.MaxMessages > config.QuotaMessages || request.MaxBytes > int64(config.QuotaBytes)):
		return r, wire.Errorf(wire.CodeLimit, "only an admin may set a quota above %d messages or %d bytes", config.QuotaMessages, int64(config.QuotaBytes))
	case r.WhenFull != wire.Wait && r.WhenFull != wire.DropNew && r.WhenFull != wire.DropOld:
		return r, wire.Errorf(wire.CodeBadRequest, "%q is no rule for a full interest; use %s, %s or %s", r.WhenFull, wire.Wait, wire.DropNew, wire.DropOld)
	case time.Duration(r.AckWait) < leastAckWait:
		return r, wire.Errorf(wire.CodeBadRequest, "the time to acknowledge is %v; it must be at least %v", r.AckWait, leastAckWait)
	case r.MaxDeliver < -1:
		return r, wire.Errorf(wire.CodeBadRequest, "the delivery limit is %d; it must be 1 or more, or -1 for none", r.MaxDeliver)
	}
	return r, nil
}

func (k *keeper) add(ctx context.Context, caller access.Caller, request definition) (client.DurableInfo, error) {
	start := request.start()
	if err := cmp.Or(wire.CheckName(request.Name), start.Check(time.Now())); err != nil {
		return client.DurableInfo{}, err
	}
	release, err := k.claims.take(ctx, request.Name)
	if err != nil {
		return client.DurableInfo{}, err
	}
	defer release()
	existing, err := k.find(ctx, caller, client.DurableName{Name: request.Name, Owner: request.Owner})
	if err == nil {
		return k.addAgain(ctx, caller, existing, request)
	}
	if refusal, is := errors.AsType[*wire.Error](err); !is || refusal.Code != wire.CodeNotFound && refusal.Code != wire.CodeConflict {
		return client.DurableInfo{}, err
	}
	if request.Filter == "" {
		return client.DurableInfo{}, fmt.Errorf("%w; give a filter to add one", err)
	}

	r := record{ID: rand.Text()[:20], Created: time.Now().UTC(), Began: beganNow}
	if !start.IsZero() {
		r.Began = start.String()
	}
	r.Name, r.Owner, r.Local = request.Name, cmp.Or(request.Owner, caller.User), request.Local
	r.Queue, r.OrderBy = request.Queue, request.OrderBy
	owner, err := k.ownerOf(caller, r.Owner)
	if err != nil {
		return client.DurableInfo{}, err
	}
	r.Bound = owner.BoundSource()
	if r, err = k.amend(caller, r, request); err != nil {
		return client.DurableInfo{}, err
	}
	var to forwardMark
	if r.To = request.To; r.To != "" {
		if to, err = k.service.aim(ctx, caller, &r); err != nil {
			return client.DurableInfo{}, err
		}
	}
	var missed []string
	if start.IsZero() {
		r.Skips, missed = k.service.sources.pastHistory(ctx)
	}
	declared, err := k.declare(ctx, r, owner.MaxInterests, func(in *interest.Interest) error {
		return k.create(ctx, r, in, start, to)
	})
	if err != nil {
		return client.DurableInfo{}, err
	}
	declared.Warnings = slices.Concat(declared.Warnings, k.service.doubt(start), historyWarnings(missed))
	k.awaitCaughtUp(ctx, r)
	return k.describe(ctx, r, declared)
}

// addAgain answers the addition of an interest that is there already, which must ask for nothing different.
func (k *keeper) addAgain(ctx context.Context, caller access.Caller, existing record, request definition) (client.DurableInfo, error) {
	limits := k.service.node.Limits
	if request.Filter != "" {
		asked, err := limits.Again().Parse(request.Filter)
		if err != nil {
			return client.DurableInfo{}, err
		}
		if has, err := limits.Again().Parse(existing.Filter); err != nil || has.Canonical() != asked.Canonical() {
			return client.DurableInfo{}, wire.Errorf(wire.CodeConflict,
				"the durable interest %q has the filter %s; leave the filter out, or change it with 'coppice interest update'", existing.Name, existing.Filter)
		}
	}
	var declared wire.Declared
	if start := request.start(); !start.IsZero() {
		if existing.Began != "" && existing.Began != start.String() {
			return client.DurableInfo{}, wire.Errorf(wire.CodeConflict,
				"the durable interest %q exists already, and began %s; leave since and after out to go on where it is, or use 'coppice interest rewind'", existing.Name, existing.Began)
		}
		declared.Warnings = []string{"it exists already, so nothing is replayed; 'coppice interest rewind' takes it back"}
	}
	request.Filter = ""
	amended, err := k.amend(caller, existing, request)
	if err != nil {
		return client.DurableInfo{}, err
	}
	if !reflect.DeepEqual(amended.Durable, existing.Durable) || request.Local && !existing.Local || cmp.Or(request.To, existing.To) != existing.To {
		return client.DurableInfo{}, wire.Errorf(wire.CodeConflict,
			"the durable interest %q has other settings; leave them out, or change them with 'coppice interest update'", existing.Name)
	}
	info, err := k.describe(ctx, existing, declared)
	info.Existed = true
	return info, err
}

// declare puts an interest before the broker's other parts, and calls store if none objects. On failure the table is as it was.
func (k *keeper) declare(ctx context.Context, r record, mostOwned int, store func(*interest.Interest) error) (wire.Declared, error) {
	table := k.service.node.Interests
	var declared wire.Declared
	in, err := k.compile(r)
	if err != nil {
		return declared, err
	}
	if err := table.RunChecks(ctx, in); err != nil {
		return declared, err
	}
	before := table.Get(r.ID)
	if err := table.Add(in, 0, mostOwned); err != nil {
		return declared, err
	}
	if err = table.RunStages(ctx, in, &declared); err == nil {
		err = store(in)
	}
	if err != nil && before == nil {
		table.Remove(r.ID)
	} else if err != nil {
		table.Update(r.ID, func(now *interest.Interest) { *now = *before })
	}
	return declared, err
}

func (k *keeper) update(ctx context.Context, caller access.Caller, request definition) (client.DurableInfo, error) {
	r, release, err := k.claim(ctx, caller, client.DurableName{Name: request.Name, Owner: request.Owner})
	if err != nil {
		return client.DurableInfo{}, err
	}
	defer release()
	if !request.start().IsZero() || request.Local && !r.Local {
		return client.DurableInfo{}, wire.Errorf(wire.CodeBadRequest, "since, after and local apply only when an interest is added; 'coppice interest rewind' takes one back")
	}
	if cmp.Or(request.To, r.To) != r.To {
		return client.DurableInfo{}, wire.Errorf(wire.CodeBadRequest, "where an interest forwards to is set when it is added; add another, and remove this one")
	}
	if r, err = k.amend(caller, r, request); err != nil {
		return client.DurableInfo{}, err
	}
	declared, err := k.declare(ctx, r, 0, func(in *interest.Interest) error {
		if request.Filter != "" { // the old filter decides on what was acknowledged under it
			if err := k.sorted.catchUp(ctx, k.service, updateWait); err != nil {
				return wire.Errorf(wire.CodeUnavailable, "durable sorting is too far behind to change a filter now; try again later")
			}
		}
		return k.change(ctx, r, func(ctx context.Context, m *member) error { return k.replace(ctx, m, r, in) })
	})
	if err != nil {
		return client.DurableInfo{}, err
	}
	return k.describe(ctx, r, declared)
}

// replace stores the changed record of an interest, which ends its suspension. The old filter still decides on what the
// interest is behind on, unless it was suspended.
func (k *keeper) replace(ctx context.Context, m *member, r record, in *interest.Interest) error {
	s, suspended := m.stream, m.interest.Suspended != ""
	after, behind := s.Behind[r.Name]
	r.After = m.After
	r.Earlier = slices.DeleteFunc(slices.Clone(m.Earlier), func(e earlierFilter) bool { return !behind || suspended || e.Through <= after })
	if behind && !suspended && r.Filter != m.Filter {
		if len(r.Earlier) >= mostEarlier {
			return wire.Errorf(wire.CodeLimit, "the durable interest %q is behind %d changes of filter already; let it catch up, or purge it", r.Name, mostEarlier)
		}
		r.Earlier = append(r.Earlier, earlierFilter{m.Filter, m.position()})
	}
	// Other sites send nothing for a suspended filter.
	missed := suspended && !r.Local && len(k.service.node.Mesh.Links()) > 0
	s.note(r.Name, func(t *losses) { t.Suspended, t.Vague = "", t.Vague || missed })
	if err := s.put(ctx, k.writer, r); err != nil {
		return err
	}
	if err := s.putConsumer(ctx, r); err != nil {
		return err
	}
	return k.install(s, r, in).measure(ctx, "")
}

func (k *keeper) remove(ctx context.Context, caller access.Caller, name client.DurableName) (wire.Empty, error) {
	r, release, err := k.claim(ctx, caller, name)
	if err != nil {
		return wire.Empty{}, err
	}
	defer release()
	err = k.change(ctx, r, func(ctx context.Context, m *member) error {
		if err := m.stream.put(ctx, k.writer, record{Durable: client.Durable{Name: r.Name}}); err != nil {
			return err
		}
		k.uninstall(m)
		return m.stream.clear(ctx, r.Name)
	})
	if err != nil {
		return wire.Empty{}, err
	}
	if _, err := k.purgeDead(ctx, r); err != nil {
		return wire.Empty{}, fmt.Errorf("the interest is removed, but not its dead letters: %w", err)
	}
	return wire.Empty{}, nil
}
