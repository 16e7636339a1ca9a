package durable

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"regexp"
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
)

var validName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$`)

func isRefusal(err error) bool {
	_, is := errors.AsType[*wire.Error](err)
	return is
}

var errInterrupted = wire.Errorf(wire.CodeUnavailable, "the store was interrupted; try again")

// turns lets one request at a time work on a name, while those on other names go ahead.
type turns struct{ taken sync.Map }

func (t *turns) take(ctx context.Context, name string) (release func(), err error) {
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
func (k *keeper) amend(caller access.Caller, r record, request client.Durable) (record, error) {
	config := k.service.config
	r.Filter = cmp.Or(request.Filter, r.Filter)
	r.MaxMessages = cmp.Or(request.MaxMessages, r.MaxMessages, config.QuotaMessages)
	r.MaxBytes = cmp.Or(request.MaxBytes, r.MaxBytes, int64(config.QuotaBytes))
	r.WhenFull = cmp.Or(request.WhenFull, r.WhenFull, wire.DropNew)
	r.AckWait = cmp.Or(request.AckWait, r.AckWait, client.Duration(defaultAckWait))
	r.MaxDeliver = cmp.Or(request.MaxDeliver, r.MaxDeliver, defaultMaxDeliver)
	r.Delay, r.Price = cmp.Or(request.Delay, r.Delay), cmp.Or(request.Price, r.Price)
	switch {
	case r.MaxMessages < 0 || r.MaxBytes < 0 || r.Price < 0:
		return r, wire.Errorf(wire.CodeBadRequest, "a quota or a price cannot be negative")
	case !caller.Is(access.Admin) && (request.MaxMessages > config.QuotaMessages || request.MaxBytes > int64(config.QuotaBytes)):
		return r, wire.Errorf(wire.CodeLimit, "only an admin may set a quota above %d messages or %d bytes", config.QuotaMessages, int64(config.QuotaBytes))
	case r.WhenFull != wire.DropNew && r.WhenFull != wire.DropOld:
		return r, wire.Errorf(wire.CodeBadRequest, "%q is no rule for a full interest; use %s or %s", r.WhenFull, wire.DropNew, wire.DropOld)
	case time.Duration(r.AckWait) < leastAckWait:
		return r, wire.Errorf(wire.CodeBadRequest, "the time to acknowledge is %v; it must be at least %v", r.AckWait, leastAckWait)
	case r.MaxDeliver < -1:
		return r, wire.Errorf(wire.CodeBadRequest, "the delivery limit is %d; it must be 1 or more, or -1 for none", r.MaxDeliver)
	}
	return r, nil
}

func (k *keeper) add(ctx context.Context, caller access.Caller, request client.Durable) (client.DurableInfo, error) {
	if !validName.MatchString(request.Name) {
		return client.DurableInfo{}, wire.Errorf(wire.CodeBadRequest, "the name %q will not do: use up to 64 letters, digits, - and _", request.Name)
	}
	release, err := k.turns.take(ctx, request.Name)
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

	r := record{ID: rand.Text()[:20], Created: time.Now().UTC()}
	r.Name, r.Owner, r.Local = request.Name, cmp.Or(request.Owner, caller.User), request.Local
	owner, err := k.ownerOf(caller, r.Owner)
	if err != nil {
		return client.DurableInfo{}, err
	}
	r.Bound = owner.BoundSource()
	if r, err = k.amend(caller, r, request); err != nil {
		return client.DurableInfo{}, err
	}
	declared, err := k.declare(ctx, r, owner.MaxInterests, func(in *interest.Interest) error {
		return k.create(ctx, r, in, time.Duration(request.Since))
	})
	if err != nil {
		return client.DurableInfo{}, err
	}
	if retain := k.service.retain; time.Duration(request.Since) > retain {
		declared.Warnings = append(declared.Warnings, "the broker retains messages for only "+retain.String())
	}
	return k.describe(ctx, r, declared)
}

// addAgain answers the addition of an interest that is there already, which must ask for nothing different.
func (k *keeper) addAgain(ctx context.Context, caller access.Caller, existing record, request client.Durable) (client.DurableInfo, error) {
	limits := k.service.node.Limits
	asked, err := limits.Parse(request.Filter)
	if err != nil {
		return client.DurableInfo{}, err
	}
	if has, err := limits.Parse(existing.Filter); err != nil || has.Canonical() != asked.Canonical() {
		return client.DurableInfo{}, wire.Errorf(wire.CodeConflict,
			"the durable interest %q has the filter %s; give that one, or change it with 'coppice interest update'", existing.Name, existing.Filter)
	}
	request.Filter = ""
	amended, err := k.amend(caller, existing, request)
	if err != nil {
		return client.DurableInfo{}, err
	}
	if amended != existing || request.Local && !existing.Local {
		return client.DurableInfo{}, wire.Errorf(wire.CodeConflict,
			"the durable interest %q has other settings; leave them out, or change them with 'coppice interest update'", existing.Name)
	}
	return k.describe(ctx, existing, wire.Declared{})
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

func (k *keeper) update(ctx context.Context, caller access.Caller, request client.Durable) (client.DurableInfo, error) {
	release, err := k.turns.take(ctx, request.Name)
	if err != nil {
		return client.DurableInfo{}, err
	}
	defer release()
	r, err := k.find(ctx, caller, client.DurableName{Name: request.Name, Owner: request.Owner})
	if err != nil {
		return client.DurableInfo{}, err
	}
	if request.Since != 0 || request.Local && !r.Local {
		return client.DurableInfo{}, wire.Errorf(wire.CodeBadRequest, "since and local apply only when an interest is added")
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
		return k.with(ctx, func(ctx context.Context, p *snapshot) error { return k.replace(ctx, p, r, in) })
	})
	if err != nil {
		return client.DurableInfo{}, err
	}
	return k.describe(ctx, r, declared)
}

// replace stores the changed record of an interest, which ends its suspension.
func (k *keeper) replace(ctx context.Context, p *snapshot, r record, in *interest.Interest) error {
	s := p.streams[r.Owner]
	if s == nil || s.records[r.Name].ID != r.ID {
		return errInterrupted
	}
	r.After = s.records[r.Name].After
	s.note(r.Name, func(t *losses) { t.Suspended = "" })
	if err := s.put(ctx, k.writer, r); err != nil {
		return err
	}
	if err := s.putConsumer(ctx, r); err != nil {
		return err
	}
	return k.install(s, r, in).measure(ctx, "")
}

func (k *keeper) remove(ctx context.Context, caller access.Caller, name client.DurableName) (wire.Empty, error) {
	release, err := k.turns.take(ctx, name.Name)
	if err != nil {
		return wire.Empty{}, err
	}
	defer release()
	r, err := k.find(ctx, caller, name)
	if err != nil {
		return wire.Empty{}, err
	}
	err = k.with(ctx, func(ctx context.Context, p *snapshot) error {
		s := p.streams[r.Owner]
		if s == nil || s.members[r.Name] == nil {
			return errInterrupted
		}
		if err := s.put(ctx, k.writer, record{Durable: client.Durable{Name: r.Name}}); err != nil {
			return err
		}
		k.uninstall(s.members[r.Name])
		return s.clear(ctx, r.Name)
	})
	if err != nil {
		return wire.Empty{}, err
	}
	return wire.Empty{}, k.service.purgeDead(ctx, r)
}
