package door

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// TakeSources takes in the sources of a cluster until ctx ends. Every node hears them and only one must take them in, so
// this is a duty. A broker that stands alone has them from the start.
func (d *Door) TakeSources(ctx context.Context, ready func(), nodes *cluster.Cluster) error {
	defer func() {
		d.config.Server.Intake.Release(func(claim natsd.Claim) bool { return slices.Contains(d.config.Sources, claim.Subject) })
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_ = d.Sync(ctx) // so that all that was on its way meets the fence, if that is closed
	}()
	for _, source := range d.config.Sources {
		d.config.Server.Intake.Claim(natsd.Claim{Subject: source})
	}
	if err := d.config.Server.Intake.Sync(ctx); err != nil {
		return err
	}
	if err := nodes.Barrier(ctx); err != nil {
		return err
	}
	net, err := d.spreadNet(ctx, "coppice_sources", d.config.Sources, time.Now())
	if err != nil {
		return err
	}
	ready()
	net(ctx)
	<-ctx.Done()
	return nil
}

// addSourceID adds the header lines for the ID of a source's message. Another stream may have the same ID for another
// message, but not on the same subject, so only that makes a repeat. A user's stream has dealt with its own.
func (s *store) addSourceID(e *entry, subject []byte, id string) {
	if id == "" {
		return
	}
	if s.lines = raw.AppendHeader(s.lines, wire.HeaderMsgID, id); s.ofStream {
		return
	}
	id = string(subject) + " " + id
	if s.lines = raw.AppendHeader(s.lines, jetstream.MsgIDHeader, id); s.ids != nil {
		e.id = s.ids.key([]byte(id))
	}
}

// A Checker is the door's check for the messages of a user's stream, which their reader stores with its place. It is for
// one goroutine, and holds up no other.
type Checker struct {
	store store
	desk  desk
}

// NewChecker returns a Checker. Call it only after Retain.
func (d *Door) NewChecker() *Checker {
	return &Checker{store: store{Retention: d.store.Retention, door: d, checker: newChecker(d.store.Limits), ofStream: true}}
}

// Reset gives up the memory of all that Check has returned.
func (c *Checker) Reset() { c.store.lines = c.store.lines[:0] }

// Check returns the header lines with which a message is to be stored, ending in marks. Or it rejects the message, and
// reports false.
func (c *Checker) Check(m filter.Message, marks []byte) ([]byte, bool) {
	s := &c.store
	if c.desk.rules = s.door.Rules(); len(m.Payload) == 0 && bytes.Contains(marks, []byte(wire.HeaderDeleted+":")) {
		c.desk.rules = nil // the mark of a delete has no type, and meets no schema
	}
	f := raw.Frame{Subscription: kindSource, Subject: []byte(m.Subject), Header: c.desk.rules.Label(m), Payload: m.Payload}
	start := len(s.lines)
	_, err := s.check(&c.desk, &f)
	if s.lines = append(s.lines, marks...); err == nil {
		err = s.Store.Fits(s.lines[start:], m.Payload)
	}
	if err != nil {
		place := filter.Header(raw.HeaderStart + string(marks))
		s.reject(&c.desk, &f, fmt.Errorf("message %s of stream %s: %w", place.Get(wire.HeaderStreamSequence), place.Get(wire.HeaderStream), err))
		return nil, false
	}
	return slices.Clip(s.lines[start:]), true
}
