package view

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/view/internal/table"
)

// An addition is the body of a request to add a view.
type addition struct {
	client.View
	wire.Start
}

var errBounded = wire.Errorf(wire.CodeForbidden, "a view is the same for every user, so one who is bounded by a filter can only watch it; ask an admin")

func (k *keeper) add(ctx context.Context, caller access.Caller, request addition) (client.ViewInfo, error) {
	if caller.Bound != nil {
		return client.ViewInfo{}, errBounded
	}
	v, declared, existed, err := k.create(ctx, caller, request)
	if err != nil {
		return client.ViewInfo{}, err
	}
	if !existed {
		k.retrySubjects(v.name)
	}
	waiting, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = v.whenCurrent(waiting, func(*run) error { return nil }) // the answer says how far behind it is
	info, err := k.describe(ctx, caller, v)
	info.Existed, info.Warnings = existed, slices.Concat(declared.Warnings, doubts(info))
	info.Agreed = node.PublicTerms(declared.Agreed)
	return info, err
}

// doubts says what a view may have missed, or why it is empty if that is likely to be a slip in its definition.
func doubts(info client.ViewInfo) []string {
	switch {
	case info.Gap != "":
		return []string{gapWarning(info.Name, info.Gap)}
	case info.Keys > 0:
	case info.Unordered > 0:
		return []string{fmt.Sprintf("the view is empty, and %d messages have had no number or text in %s to order by", info.Unordered, info.Order)}
	case info.Keyless > 0:
		return []string{fmt.Sprintf("the view is empty, and %d messages have lacked its key, %s", info.Keyless, strings.Join(info.Key, " and "))}
	}
	return nil
}

func (k *keeper) create(ctx context.Context, caller access.Caller, request addition) (_ *view, declared wire.Declared, existed bool, err error) {
	rules, err := k.rulesOf(request.View, k.node.Limits)
	if err = cmp.Or(err, request.Check(time.Now())); err != nil {
		return nil, declared, false, err
	}
	d := definition{View: request.View, ID: rand.Text()[:20], Owner: caller.User, Created: time.Now().UTC()}
	if !request.IsZero() {
		d.Began = request.String()
	}
	k.managing.Lock()
	defer k.managing.Unlock()
	if v, err := k.find(d.Name); err == nil {
		return v, declared, true, k.checkSame(v.defined(), d, rules)
	} else if errors.Is(err, errStopping) {
		return nil, declared, false, err
	}
	d.MaxKeys, d.MaxBytes = cmp.Or(d.MaxKeys, k.QuotaKeys), cmp.Or(d.MaxBytes, int64(k.QuotaBytes))
	if err := cmp.Or(k.checkQuota(caller, d.MaxKeys, d.MaxBytes), k.checkNew(caller, d.Name)); err != nil {
		return nil, declared, false, err
	}
	if d.After, declared.Warnings, err = k.retained.Locate(ctx, request.Start); err == nil {
		err = k.declare(ctx, caller, d, rules, &declared)
	}
	if err != nil {
		return nil, declared, false, err
	}
	return k.open(d), declared, false, nil
}

// declare puts a view before the broker's other parts, and stores it if none objects.
func (k *keeper) declare(ctx context.Context, caller access.Caller, d definition, rules table.Rules, declared *wire.Declared) error {
	interests := k.node.Interests
	in, err := k.interestOf(d, rules)
	if err != nil {
		return err
	}
	if err := interests.RunChecks(ctx, in); err != nil {
		return err
	}
	if err := interests.Add(in, k.maxInterests, caller.MaxInterests); err != nil {
		return err
	}
	if err = k.runStages(ctx, in, rules.Filter.String(), append([]string{d.Order}, d.Key...), declared); err == nil {
		err = k.storeDefinition(ctx, d)
	}
	if err != nil {
		interests.Remove(in.ID)
	}
	return err
}

// checkSame refuses the addition of a view that is there already, if it asks for anything different.
func (k *keeper) checkSame(has, asked definition, rules table.Rules) error {
	canonical := func(f *filter.Filter) string {
		if f == nil {
			return ""
		}
		return f.Canonical()
	}
	own, err := k.rulesOf(has.View, k.node.Limits.Again())
	for _, setting := range []struct {
		name    string
		differs bool
	}{
		{"filter", err != nil || canonical(own.Filter) != canonical(rules.Filter)},
		{"key", !slices.Equal(own.Key, rules.Key)},
		{"order", own.Order != rules.Order},
		{"filter for deletes", canonical(own.Delete) != canonical(rules.Delete)},
		{"expiry", own.Expire != rules.Expire},
		{"start", asked.Began != "" && asked.Began != has.Began},
		{"reach or terms", asked.Local != has.Local || asked.Delay != has.Delay || asked.Price != has.Price},
	} {
		if setting.differs {
			return wire.Errorf(wire.CodeConflict, "the view %q exists already, with another %s; choose another name, or remove it first", has.Name, setting.name)
		}
	}
	if cmp.Or(asked.MaxKeys, has.MaxKeys) != has.MaxKeys || cmp.Or(asked.MaxBytes, has.MaxBytes) != has.MaxBytes {
		return wire.Errorf(wire.CodeConflict, "the view %q exists already, with another quota; change that with 'coppice view update'", has.Name)
	}
	return nil
}

func (k *keeper) checkQuota(caller access.Caller, keys, bytes int64) error {
	const mostKeys = 1 << 30
	switch {
	case keys < 0 || bytes < 0 || keys > mostKeys:
		return wire.Errorf(wire.CodeBadRequest, "a quota must be positive, and at most %d keys", mostKeys)
	case !caller.Is(access.Admin) && (keys > k.QuotaKeys || bytes > int64(k.QuotaBytes)):
		return wire.Errorf(wire.CodeForbidden, "only an admin may give a view more than %d keys or %v", k.QuotaKeys, k.QuotaBytes)
	}
	return nil
}

// checkNew refuses a view that the site has no place for. JetStream names a folder after each stream, so names that differ
// only in case would share one on macOS and Windows.
func (k *keeper) checkNew(caller access.Caller, name string) error {
	views, owned := k.allViews(), 0
	for _, v := range views {
		if strings.EqualFold(v.name, name) {
			return wire.Errorf(wire.CodeConflict, "the view %q differs from %q only in case; use that one, or choose another name", v.name, name)
		}
		if v.defined().Owner == caller.User {
			owned++
		}
	}
	if len(views) >= k.Max {
		return wire.Errorf(wire.CodeLimit, "the site has its limit of %d views; remove some, or raise views.max", k.Max)
	}
	if owned >= k.PerUser && !caller.Is(access.Admin) {
		return wire.Errorf(wire.CodeLimit, "user %q has its limit of %d views; remove some, or ask an admin to raise views.per_user", caller.User, k.PerUser)
	}
	return nil
}

// owned returns a view that the caller may change.
func (k *keeper) owned(caller access.Caller, name string) (*view, error) {
	v, err := k.find(name)
	switch {
	case err != nil:
		return nil, err
	case caller.Bound != nil:
		return nil, errBounded
	case !caller.Owns(v.defined().Owner):
		return nil, wire.Errorf(wire.CodeForbidden, "the view %q is another user's; only its owner or an admin may change it", name)
	}
	return v, nil
}

func (k *keeper) update(ctx context.Context, caller access.Caller, change client.ViewChange) (client.ViewInfo, error) {
	v, err := k.requota(ctx, caller, change)
	if err == nil {
		err = v.when(ctx, 0, func(r *run) error {
			r.table.SetQuota(k.quotaOf(v.defined().View))
			if change.AcceptLoss {
				r.table.Forgive(time.Now().Add(time.Hour)) // whatever the other nodes' clocks say
			}
			return r.commit()
		})
	}
	if err != nil {
		return client.ViewInfo{}, err
	}
	return k.describe(ctx, caller, v)
}

func (k *keeper) requota(ctx context.Context, caller access.Caller, change client.ViewChange) (*view, error) {
	k.managing.Lock()
	defer k.managing.Unlock()
	v, err := k.owned(caller, change.Name)
	if err = cmp.Or(err, k.checkQuota(caller, change.MaxKeys, change.MaxBytes)); err != nil {
		return nil, err
	}
	d := v.defined()
	d.MaxKeys, d.MaxBytes = cmp.Or(change.MaxKeys, d.MaxKeys), cmp.Or(change.MaxBytes, d.MaxBytes)
	if err := k.storeDefinition(ctx, d); err != nil {
		return nil, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.definition = d
	return v, nil
}

func (k *keeper) remove(ctx context.Context, caller access.Caller, request wire.ViewQuery) (wire.Empty, error) {
	k.managing.Lock()
	defer k.managing.Unlock()
	v, err := k.owned(caller, request.Name)
	if err != nil {
		return wire.Empty{}, err
	}
	k.close(v, wire.Errorf(wire.CodeNotFound, "the view %q has been removed", v.name))
	err = k.node.Store.Do(ctx, func(ctx context.Context) error {
		return k.node.Store.JS.DeleteStream(ctx, wire.ViewStreamPrefix+v.name)
	})
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		k.retrySubjects(k.open(v.defined()).name)
		return wire.Empty{}, fmt.Errorf("remove the view %q: %w", v.name, err)
	}
	return wire.Empty{}, nil
}

// deleteRecords deletes what matches at one instant. A record that a later message has replaced meanwhile stays.
func (k *keeper) deleteRecords(ctx context.Context, caller access.Caller, request wire.ViewDelete) (wire.Counted, error) {
	v, err := k.owned(caller, request.Name)
	if err != nil {
		return wire.Counted{}, err
	}
	f, err := k.node.Limits.Parse(request.Filter)
	if err != nil {
		return wire.Counted{}, err
	}
	var of *run
	var image *table.Image
	if err := v.whenCurrent(ctx, func(r *run) error {
		of, image = r, r.table.Image()
		return nil
	}); err != nil {
		return wire.Counted{}, err
	}
	doomed, err := k.search(ctx, image, f)
	if err != nil {
		return wire.Counted{}, err
	}
	const perPage = 10_000
	for some := range slices.Chunk(doomed, perPage) {
		current := true
		if err := v.when(ctx, 0, func(r *run) error {
			for i, now := 0, time.Now(); i < len(some); i++ {
				r.table.Delete(now, some[i])
			}
			current = r == of
			return r.commit()
		}); err != nil || !current {
			return wire.Counted{}, wire.Errorf(wire.CodeUnavailable, "only some of the records may have been deleted; try again")
		}
	}
	return wire.Counted{Count: uint64(len(doomed))}, nil
}

func (k *keeper) search(ctx context.Context, image *table.Image, f *filter.Filter) ([]*table.Record, error) {
	sieve, scan := sorter.NewSieve(ctx, k.node.Limits), image.Scan(f)
	sieve.Use(f)
	var found []*table.Record
	for records, more := scan.Next(); more && ctx.Err() == nil; records, more = scan.Next() {
		for _, r := range records {
			matches, costly := sieve.Test(r.Message())
			if costly {
				return nil, wire.Errorf(wire.CodeBadRequest, "nothing was deleted: the filter took too many steps on one record; simplify it, or raise limits.steps")
			}
			if matches {
				found = append(found, r)
			}
		}
	}
	return found, ctx.Err()
}
