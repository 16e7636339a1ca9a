package odn

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
)

const maxLeases = 8192

// A lease holds the chunks of an upload, or of a version that is being read, under its own name.
type lease struct {
	user    string
	expires time.Time
	// put is set for an upload.
	put *wire.ObjectPut
	// entry is what is read, or what an upload replaces.
	entry *entry
	// base is the chunks that an upload may recall.
	base []object.Ref
	// size is what an upload has announced, and hopeless says that the quota is too small for that in any case.
	size     int64
	hopeless bool
}

// grant and use need a.mu.
func (a *agent) grant(caller access.Caller, l *lease) (string, error) {
	if len(a.leases) >= maxLeases {
		return "", wire.Errorf(wire.CodeLimit, "%d objects are open already; close some, or try again", maxLeases)
	}
	name := rand.Text()
	l.user, l.expires = caller.User, time.Now().Add(wire.ObjectLeaseIdle)
	a.leases[name] = l
	return name, nil
}

// use renews the caller's lease, and returns nil if there is none.
func (a *agent) use(caller access.Caller, name string) *lease {
	l := a.leases[name]
	if l == nil || l.user != caller.User {
		return nil
	}
	l.expires = time.Now().Add(wire.ObjectLeaseIdle)
	return l
}

func (a *agent) endLease(name string) {
	delete(a.leases, name)
	a.chunks.Release(name)
}

func (a *agent) expireLeases(now time.Time) {
	for name, l := range a.leases {
		if now.After(l.expires) {
			a.endLease(name)
		}
	}
}

func (a *agent) release(_ context.Context, caller access.Caller, done wire.ObjectDone) (wire.Empty, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if l := a.use(caller, done.Lease); l != nil {
		a.endLease(done.Lease)
		if done.Read && l.put == nil {
			a.countRead(l.entry)
		}
	}
	return wire.Empty{}, nil
}
