package cluster

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestTheLeaseHasOneHolder(t *testing.T) {
	ctx := testkit.Context(t)
	s, err := natsd.Start(natsd.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()})
	testkit.Must(t, err)
	defer s.Close()
	conn, err := s.Connect("test")
	testkit.Must(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	testkit.Must(t, err)
	bucket, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: leaseBucket})
	testkit.Must(t, err)

	reachable, quorate := true, true
	contender := func(name string) *lease {
		return &lease{bucket: bucket, self: tenant{name, "1"}, reachable: func(tenant) bool { return reachable }, quorate: func() bool { return quorate }}
	}
	takes := func(l *lease) {
		t.Helper()
		testkit.Eventually(t, l.self.Node+" to take the lease", func() bool { return l.step(ctx) })
	}
	a, b := contender("a"), contender("b")
	takes(a)
	testkit.Eventually(t, "b to see the holder", func() bool { return !b.step(ctx) && b.holder == a.self })

	b.seen = b.seen.Add(-leaseTerm)
	if b.step(ctx) {
		t.Fatal("b took the lease from a holder within reach")
	}
	reachable = false
	takes(b)

	a.write(ctx, a.self) // a wakes, and renews without looking
	if a.revision >= b.revision {
		t.Fatal("a deposed holder renewed the lease")
	}
	testkit.Eventually(t, "a to stand down", func() bool { return !a.step(ctx) })

	testkit.Eventually(t, "b to release the lease", func() bool { b.release(); return !b.held })
	reachable = true
	takes(a)

	quorate, a.renewed = false, time.Now().Add(-2*leaseGrace)
	if a.step(ctx) {
		t.Fatal("a holder that can neither renew nor reach most nodes carried on")
	}
}

func TestTheFenceClosesDuringAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := fence{span: leaseTerm}
		f.raise()
		for range 10 {
			time.Sleep(leaseTerm / 2)
			f.pushBack(time.Now())
		}
		if f.closed() {
			t.Fatal("closed on a holder that was running")
		}
		time.Sleep(leaseTerm)
		if f.pushBack(time.Now()); !f.closed() {
			t.Fatal("open after a pause")
		}
		f.raise()
		for cut := time.Now(); time.Since(cut) < leaseTerm; time.Sleep(heartbeat) {
			f.pushBack(cut)
		}
		if !f.closed() {
			t.Fatal("open on a holder that hears from nobody")
		}
		if f.remove(); f.closed() {
			t.Fatal("closed with no duties running")
		}
	})
}
