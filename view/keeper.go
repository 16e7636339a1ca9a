package view

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/spelling"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/view/internal/watch"
)

// A keeper has all the site's views and watches. The lease holder runs it.
//
// Its locks are taken in this order: managing, the tracker of subjects, subscribing, the table of interests, mu, a view's.
type keeper struct {
	*service
	// ctx lasts a moment longer than the duty, for the views to finish.
	ctx context.Context
	// conn carries the views' pages and the answers to pace notices.
	conn *nats.Conn
	out  *outlet
	tail *tail
	post *watch.Post

	// managing lets one view at a time be added, changed or removed.
	managing sync.Mutex

	// subscribing guards subjects, which has every watch subject that has subscribers, served or not.
	subscribing sync.Mutex
	subjects    map[string]*subscription

	mu       sync.Mutex
	views    map[string]*view
	watchers map[string]*watcher
	stopped  bool
}

var errStopping = wire.Errorf(wire.CodeUnavailable, "the node that keeps the views is stopping")

// keep runs a keeper until ctx ends.
func (svc *service) keep(ctx context.Context, ready func(*keeper) func()) error {
	var group loop.Group
	defer group.Stop()
	k := &keeper{service: svc, subjects: map[string]*subscription{}, views: map[string]*view{}, watchers: map[string]*watcher{}}
	var cancel context.CancelFunc
	k.ctx, cancel = context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	definitions, err := svc.readDefinitions(ctx)
	if err != nil {
		return err
	}
	if err := k.connect(&group); err != nil {
		return err
	}
	group.OnStop(svc.node.Interests.Watch(k.followInterests))
	group.OnStop(k.stop)
	for _, d := range definitions {
		k.open(d)
	}
	group.OnStop(svc.node.Subjects.OnWatch(k.followSubject))
	group.Go(k.followBreaks)
	group.Go(k.followAttachment)
	group.Go(k.followTypes)
	defer ready(k)()
	<-ctx.Done()
	return nil
}

func (k *keeper) connect(group *loop.Group) (err error) {
	if k.conn, err = k.node.Server.Connect("views"); err != nil {
		return err
	}
	group.OnStop(k.conn.Close)
	if _, err = k.conn.Subscribe(wire.PacePrefix+"*", k.takeAnswer); err != nil {
		return fmt.Errorf("listen for the answers of watchers: %w", err)
	}
	k.out, err = k.openOutlet(func() { k.interruptAll("the views lost their connection to the server") })
	if err != nil {
		return err
	}
	group.OnStop(k.out.close)
	k.post, k.tail = watch.NewPost(k.out, k.node.Limits), newTail(k.retained)
	group.OnStop(k.post.Close)
	group.OnStop(k.tail.close)
	return nil
}

// stop lets the views of a broker that stands alone store what is retained, as that may be gone by its next start.
func (k *keeper) stop() {
	k.managing.Lock()
	defer k.managing.Unlock()
	views := k.allViews()
	if k.node.Cluster == nil {
		ctx, cancel := context.WithTimeout(k.ctx, 2*time.Second)
		defer cancel()
		var saving sync.WaitGroup
		for _, v := range views {
			saving.Go(func() { _ = v.whenCurrent(ctx, (*run).save) }) // what is not saved is read again
		}
		saving.Wait()
	}
	k.mu.Lock()
	k.stopped = true
	k.mu.Unlock()
	for _, v := range views {
		k.close(v, errStopping)
	}
}

// close stops a view, and ends its watches.
func (k *keeper) close(v *view, why *wire.Error) {
	k.mu.Lock()
	delete(k.views, v.name)
	k.mu.Unlock()
	k.endWatches(v, why)
	v.stop()
	k.node.Interests.Remove(v.id)
}

func (k *keeper) allViews() []*view {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.SortedFunc(maps.Values(k.views), func(a, b *view) int { return strings.Compare(a.name, b.name) })
}

func (k *keeper) allWatchers() []*watcher {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Values(k.watchers))
}

func (k *keeper) find(name string) (*view, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if v := k.views[name]; v != nil {
		return v, nil
	}
	if k.stopped {
		return nil, errStopping
	}
	name = wire.Clip(name, 2*mostName)
	for _, other := range slices.Sorted(maps.Keys(k.views)) {
		if spelling.Distance(strings.ToLower(name), strings.ToLower(other)) <= 1 {
			return nil, wire.Errorf(wire.CodeNotFound, "there is no view %q; did you mean %q?", name, other)
		}
	}
	return nil, wire.Errorf(wire.CodeNotFound, "there is no view %q; 'coppice view ls' lists them", name)
}

// followInterests ends a watch that has left the table, as when its lease has run out. It runs under the table's lock.
func (k *keeper) followInterests(before, after *interest.Interest) {
	if after == nil && before.Kind == kindWatch {
		if w := k.watcher(before.ID); w != nil {
			w.End(wire.Errorf(wire.CodeUnavailable, "the watch's lease ran out"))
		}
	}
}
