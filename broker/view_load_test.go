package broker

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A reader that stands still is sent a window's worth, holds up nobody, and is reset once it is too far behind. Meanwhile
// the journal is swept, and a backup is whole.
func TestAStalledWatchIsPacedAndThenReset(t *testing.T) {
	t.Parallel()
	const keys, rounds = 8, 12
	b := startBroker(t, retaining(t))
	c, ctx := connectClient(t, b), testkit.Context(t)
	addView(t, c, client.View{Name: "big", Key: []string{"id"}})
	pad, want := strings.Repeat("x", 900<<10), map[string]string{}
	round := func(n int) {
		for id := range keys {
			record := fmt.Sprintf(`{"id":%d,"n":%d,"pad":"%s"}`, id, n, pad)
			want[fmt.Sprintf("[%d]", id)] = record
			publish(t, c, record)
		}
	}
	round(0)
	stalled, brisk := watchView(t, c, "big", ""), newBoard(t)
	watchView(t, c, "big", "id == 0 && n == 1", client.OnEvent(brisk.apply), client.Fields("n"))
	round(1)
	brisk.await("the other watch", map[string]string{"[0]": `{"id":0,"n":1}`})
	for _, in := range b.node.Interests.All() {
		if sent := in.Counters.Matched.Load(); in.Space == wire.Watches && sent > 3 {
			t.Errorf("a reader that has read nothing was sent %d records", sent)
		}
	}
	if testkit.Load(rounds) < rounds { // the race detector is slow with so many bytes
		stalled.Close()
		return
	}
	for n := 2; n < rounds; n++ {
		round(n)
	}
	getRecords(t, c, "big", "id < 0")
	late := newBoard(t)
	for late.count(client.Ready) == 0 {
		e, err := stalled.Next(ctx)
		testkit.Must(t, err)
		late.apply(e)
	}
	if late.await("the second snapshot", want); late.count(client.Reset) != 1 {
		t.Errorf("it was told %v", late.seen)
	}
	journal, err := durableJS(t, b).Stream(ctx, "COPPICE_VIEW_big")
	testkit.Must(t, err)
	if state := journal.CachedInfo().State; state.Bytes > 5*keys<<20 || state.FirstSeq == 1 {
		t.Errorf("the journal was not swept: %+v", state)
	}
}

// Filters that take more than their share are matched apart, and stay exact, also when the filter changes there.
func TestACostlyWatchLagsAlone(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, costly, ctx := connectClient(t, b), connectClient(t, b), testkit.Context(t)
	addView(t, c, client.View{Name: "lists", Key: []string{"id"}})
	slow, plain, quick := newBoard(t), newBoard(t), newBoard(t)
	heavy := crossingFilters[slices.IndexFunc(crossingFilters, func(f crossingFilter) bool { return f.name == "costly" })].source
	w := watchView(t, costly, "lists", heavy+" && n % 2 == 0", client.OnEvent(slow.apply), client.Fields("n"))
	watchView(t, costly, "lists", "", client.OnEvent(plain.apply), client.Fields("n"))
	watchView(t, c, "lists", "", client.OnEvent(quick.apply), client.Fields("n"))
	ended := watchView(t, connectClient(t, b), "lists", tooCostly.source)
	const rounds = 5
	for n := range rounds {
		publish(t, c, fmt.Sprintf(`{"id":1,"n":%d,"a":%s,"b":%[2]s}`, n, jsonList(150)))
	}
	last := map[string]string{"[1]": fmt.Sprintf(`{"id":1,"n":%d}`, rounds-1)}
	quick.await("the other user's watch", last)
	testkit.Must(t, w.Change(ctx, heavy+" && n < 0"))
	testkit.Eventually(t, "the difference", func() bool { return slow.count(client.Ready) == 2 })
	plain.await("the same user's other watch", last)
	if slow.await("no record", nil); slow.count(client.Enter) != 3 || slow.count(client.Leave) != 3 || plain.count(client.Update) != rounds-1 {
		t.Errorf("the costly watch was told %v, and the other %v", slow.seen, plain.seen)
	}
	expectEvents(t, ended.Next, "ready")
	expectEnd(t, ended.Next, "too many steps")

	addView(t, c, client.View{Name: "stuck", Key: []string{"id"}, Filter: tooCostly.source, From: client.Start{After: new(uint64)}})
	_, err := c.Watch(ctx, "stuck", "")
	durableRefusal(t, err, 503, "too many steps")
}
