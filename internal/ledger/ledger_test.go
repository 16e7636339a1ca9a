package ledger

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func newStore(t *testing.T) *stream.Store {
	t.Helper()
	js, err := jetstream.New(natstest.Connect(t, natstest.Start(t, &server.Options{JetStream: true})))
	testkit.Must(t, err)
	return &stream.Store{JS: js, Replicas: 1}
}

// open takes over the ledger, as a node does when it wins the lease.
func open(t *testing.T, store *stream.Store) (*Ledger, *Session, map[string][]byte) {
	t.Helper()
	l := New(store)
	ctx, cancel := context.WithCancel(testkit.Context(t))
	s, stored, err := l.Open(ctx)
	testkit.Must(t, err)
	var running sync.WaitGroup
	running.Go(func() { _ = s.Run(ctx) }) // Updates report the same error.
	t.Cleanup(func() { cancel(); running.Wait() })
	return l, s, stored
}

func wantAvailable(t *testing.T, l *Ledger, name string, want int64) {
	t.Helper()
	account, err := l.Account(testkit.Context(t), name)
	if err != nil || account.Available != want {
		t.Fatalf("%s has %d, %v; want %d", name, account.Available, err, want)
	}
}

func TestRefusedEntriesChangeNothing(t *testing.T) {
	b := NewBook()
	testkit.Must(t, b.Transfer(time.Time{}, Transfer{Key: "fund", From: Bank, To: "ann", Amount: 100}))
	for key, c := range map[string]struct {
		legs []Leg
		want error
	}{
		"overdrawn":  {[]Leg{{"bob", Available, 101}, {"ann", Available, -101}}, ErrFunds},
		"unbalanced": {[]Leg{{"ann", Available, 1}}, ErrInvalid},
		"not held":   {[]Leg{{"ann", Held, -1}, {"ann", Available, 1}}, ErrInvalid},
		"not owed":   {[]Leg{{"ann", Loans, 1}, {"ann", Available, -1}}, ErrInvalid},
		"too much":   {[]Leg{{Bank, Available, -mostBalance}, {"ann", Available, mostBalance}}, ErrInvalid},
		"fund":       {[]Leg{{Bank, Available, -5}, {"ann", Available, 5}}, ErrInvalid},
	} {
		if err := b.Post(time.Time{}, key, "", c.legs...); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", key, err, c.want)
		}
	}
	if got := fmt.Sprint(b.Accounts()); got != "[{@bank -100 0 0} {ann 100 0 0}]" {
		t.Errorf("the accounts are %s", got)
	}
}

func TestTransfersApplyOnceAcrossRestarts(t *testing.T) {
	t.Parallel()
	store, ctx := newStore(t), testkit.Context(t)
	const transfers = 500
	for round := range 2 {
		l, _, _ := open(t, store)
		if _, found, _ := store.Existing(ctx, streamName, format); found && round == 0 {
			t.Fatal("an unused ledger made a stream")
		}
		var all sync.WaitGroup
		for i := range 2 * transfers {
			all.Go(func() {
				if err := l.Transfer(ctx, Transfer{Key: fmt.Sprint("\"\n", i/2), From: Site("b"), To: Links, Amount: 3}); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		wantAvailable(t, l, Site("b"), -3*transfers)
	}
}

func TestDeposedWriterIsShutOut(t *testing.T) {
	t.Parallel()
	store, ctx := newStore(t), testkit.Context(t)
	old, session, _ := open(t, store)
	testkit.Must(t, old.Transfer(ctx, Transfer{Key: "a", From: Bank, To: "ann", Amount: 5}))
	open(t, store)
	err := session.Update(ctx, func(tx *Tx) error {
		return tx.Book.Transfer(time.Now(), Transfer{Key: "b", From: Bank, To: "ann", Amount: 7})
	})
	if !errors.Is(err, ErrClosed) {
		t.Fatalf("the deposed writer got %v", err)
	}
	l, _, _ := open(t, store)
	wantAvailable(t, l, "ann", 5)
}

func TestHalfWrittenBatchIsDropped(t *testing.T) {
	t.Parallel()
	store, ctx := newStore(t), testkit.Context(t)
	l, _, _ := open(t, store)
	testkit.Must(t, l.Transfer(ctx, Transfer{Key: "a", From: Bank, To: "ann", Amount: 5}))
	_, err := store.JS.PublishMsg(ctx, &nats.Msg{
		Subject: subject, Header: nats.Header{headerFirst: {"true"}}, Data: []byte("\"account/ann\"\n\"acc"),
	})
	testkit.Must(t, err)
	for range 2 {
		l, _, _ = open(t, store)
		wantAvailable(t, l, "ann", 5)
	}
}

func TestTrimmingBoundsTheStreamAndKeepsEveryRecord(t *testing.T) {
	t.Parallel()
	store, ctx := newStore(t), testkit.Context(t)
	l, s, _ := open(t, store)
	testkit.Must(t, l.Transfer(ctx, Transfer{Key: "a", From: Bank, To: "ann", Amount: 5}))
	big := strings.Repeat("x", partBytes+10)
	const rounds = 28
	for i := range rounds {
		testkit.Must(t, s.Update(ctx, func(tx *Tx) error {
			tx.Put("big", big)
			tx.Put(fmt.Sprint("kept/", i), i)
			tx.Put(fmt.Sprint("brief/", i), i)
			tx.Delete(fmt.Sprint("brief/", i-1))
			return nil
		}))
	}
	testkit.Must(t, s.Update(ctx, func(tx *Tx) error { tx.Delete("big"); return nil }))
	testkit.Eventually(t, "the stream to be trimmed", func() bool {
		stream, _, err := store.Existing(ctx, streamName, format)
		return err == nil && stream.CachedInfo().State.Bytes < slack+5*partBytes
	})
	testkit.Eventually(t, "the ledger to open between two trims", func() bool {
		_, _, err := New(store).Open(ctx)
		return err == nil
	})
	l, _, stored := open(t, store)
	wantAvailable(t, l, "ann", 5)
	if len(stored) != rounds+1 || string(stored["kept/0"]) != "0" {
		t.Fatalf("got %d records, and kept/0 is %q", len(stored), stored["kept/0"])
	}
}
