package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func addView(t *testing.T, c *client.Client, v client.View) client.ViewInfo {
	t.Helper()
	info, err := c.AddView(testkit.Context(t), v)
	testkit.Must(t, err)
	return info
}

func viewInfo(t *testing.T, c *client.Client, name string) client.ViewInfo {
	t.Helper()
	all, err := c.Views(testkit.Context(t))
	testkit.Must(t, err)
	return all[slices.IndexFunc(all, func(v client.ViewInfo) bool { return v.Name == name })]
}

func watchView(t *testing.T, c *client.Client, view, filter string, options ...client.WatchOption) *client.Watch {
	t.Helper()
	w, err := c.Watch(testkit.Context(t), view, filter, options...)
	testkit.Must(t, err)
	return w
}

// spellEvent leaves out the reasons that are sentences.
func spellEvent(e client.Event) string {
	if e.Key == "" {
		return string(e.Kind)
	}
	return strings.Join(strings.Fields(fmt.Sprint(e.Kind, " ", e.Key, " ", e.Reason, " ", string(e.Payload))), " ")
}

// expectEvents checks the next events. End with one that must come, to show that nothing else came before it.
func expectEvents(t *testing.T, next func(context.Context) (client.Event, error), want ...string) {
	t.Helper()
	var got []string
	for range want {
		e, err := next(testkit.Context(t))
		if err != nil {
			t.Fatalf("after %q: %v", got, err)
		}
		got = append(got, spellEvent(e))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got\n\t%s\nwant\n\t%s", strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
}

func stockEvent(m *nats.Msg) client.Event {
	return client.Event{
		Kind: client.EventKind(m.Header.Get("Coppice-Event")), Key: m.Header.Get("Coppice-Key"), Reason: m.Header.Get("Coppice-Reason"),
		Message: client.Message{Header: m.Header, Payload: m.Data},
	}
}

// stockEvents reads a watch's subject as a stock client does.
func stockEvents(t *testing.T, nc *nats.Conn, subject string) func(context.Context) (client.Event, error) {
	sub := subscribeStock(t, nc, subject)
	return func(ctx context.Context) (client.Event, error) {
		m, err := sub.NextMsgWithContext(ctx)
		if err != nil {
			return client.Event{}, err
		}
		if refusal := m.Header.Get(wire.HeaderServiceError); refusal != "" {
			return client.Event{}, errors.New(refusal)
		}
		return stockEvent(m), nil
	}
}

func expectEnd(t *testing.T, next func(context.Context) (client.Event, error), says string) {
	t.Helper()
	if e, err := next(testkit.Context(t)); err == nil || !strings.Contains(err.Error(), says) {
		t.Fatalf("got %q and %v, want an end that says %q", spellEvent(e), err, says)
	}
}

func getRecords(t *testing.T, c *client.Client, view, filter string, options ...client.WatchOption) map[string]string {
	t.Helper()
	records := map[string]string{}
	_, err := c.Get(testkit.Context(t), view, filter, func(e client.Event) error {
		records[e.Key] = string(e.Payload)
		return nil
	}, options...)
	testkit.Must(t, err)
	return records
}

// A board applies events strictly: only a record that it lacks may enter, and only one that it has may change or leave.
type board struct {
	t       *testing.T
	mu      sync.Mutex
	records map[string]string
	ready   bool
	seen    map[client.EventKind]int
}

func newBoard(t *testing.T) *board {
	return &board{t: t, records: map[string]string{}, seen: map[client.EventKind]int{}}
}

func (b *board) apply(e client.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.seen[e.Kind]++
	if _, has := b.records[e.Key]; e.Key != "" && has == (e.Kind == client.Enter) {
		b.t.Errorf("got %s, and has the key: %t", spellEvent(e), has)
	}
	switch e.Kind {
	case client.Enter, client.Update:
		b.records[e.Key] = string(e.Payload)
	case client.Leave:
		delete(b.records, e.Key)
	case client.Ready:
		b.ready = true
	case client.Reset:
		b.records, b.ready = map[string]string{}, false
	}
}

// follow feeds the board from a stock subscription.
func (b *board) follow(nc *nats.Conn, subject string) *nats.Subscription {
	sub, err := nc.Subscribe(subject, func(m *nats.Msg) { b.apply(stockEvent(m)) })
	testkit.Must(b.t, errors.Join(err, nc.Flush()))
	return sub
}

func (b *board) count(kind client.EventKind) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.seen[kind]
}

func (b *board) await(what string, want map[string]string) {
	b.t.Helper()
	defer func() {
		if b.mu.Lock(); !maps.Equal(b.records, want) && b.t.Failed() {
			b.t.Logf("ready: %t, after %v\n has %.2000v\nwant %.2000v", b.ready, b.seen, fmt.Sprint(b.records), fmt.Sprint(want))
		}
		b.mu.Unlock()
	}()
	testkit.Eventually(b.t, what, func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.ready && maps.Equal(b.records, want)
	})
}
