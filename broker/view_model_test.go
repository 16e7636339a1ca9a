package broker

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

type modelRecord struct {
	id, version, x int
	colour         string
}

func (r modelRecord) String() string {
	return fmt.Sprintf(`{"id":%d,"version":%d,"x":%d,"colour":%q}`, r.id, r.version, r.x, r.colour)
}

type modelFilter struct {
	source  string
	matches func(modelRecord) bool
}

var modelColours = []string{"red", "green", "blue"}

func randomModelFilter(r *rand.Rand) modelFilter {
	n, colour := r.IntN(10), modelColours[r.IntN(3)]
	return []modelFilter{
		{"true", func(modelRecord) bool { return true }},
		{fmt.Sprintf("x in %d..%d", n, n+3), func(m modelRecord) bool { return m.x >= n && m.x <= n+3 }},
		{fmt.Sprintf("colour == %q", colour), func(m modelRecord) bool { return m.colour == colour }},
		{fmt.Sprintf("colour != %q && x > %d", colour, n/2), func(m modelRecord) bool { return m.colour != colour && m.x > n/2 }},
		{fmt.Sprintf("id == %d || (x + id) %% 3 == 0", n), func(m modelRecord) bool { return m.id == n || (m.x+m.id)%3 == 0 }},
	}[r.IntN(5)]
}

type modelWatcher struct {
	*board
	modelFilter
	view            string
	selects, counts bool
	watch           *client.Watch
	stop            func()
}

func (w *modelWatcher) wants(records map[int]modelRecord) map[string]string {
	want, counts := map[string]string{}, map[string]int{}
	for _, r := range records {
		switch key := fmt.Sprintf("[%d]", r.id); {
		case !w.matches(r):
		case w.counts:
			counts[r.colour]++
			want[fmt.Sprintf("[%q]", r.colour)] = fmt.Sprintf(`{"count":%d}`, counts[r.colour])
		case w.selects:
			want[key] = fmt.Sprintf(`{"id":%d,"x":%d}`, r.id, r.x)
		default:
			want[key] = r.String()
		}
	}
	return want
}

// After each random step, every watcher's set is its filter applied to a plain map. The view "lasting" is ordered, and
// the view "fading" takes the same messages and lets them expire at once, so it must be empty between steps.
func TestWatchesAgreeWithAPlainMap(t *testing.T) {
	t.Parallel()
	seeds := uint64(1)
	if testkit.Long() {
		seeds = 20
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runViewModel(t, rand.New(rand.NewPCG(seed, 25))) })
	}
}

func runViewModel(t *testing.T, r *rand.Rand) {
	config := retaining(t)
	config.Listen = testkit.Address(t)
	b, eager := startBroker(t, config), []nats.Option{nats.MaxReconnects(-1), nats.ReconnectWait(10 * time.Millisecond), nats.ReconnectJitter(0, 0)}
	c, nc, publisher := connectClient(t, b, eager...), connectStock(t, b, eager...), connectClient(t, b)
	addView(t, c, client.View{Name: "lasting", Key: []string{"id"}, Order: "version", Delete: `colour == "none"`})
	addView(t, c, client.View{Name: "fading", Key: []string{"id"}, Expire: client.Duration(10 * time.Millisecond)})
	records, versions := map[int]modelRecord{}, map[int]int{}
	var watchers []*modelWatcher

	join := func() {
		w := &modelWatcher{board: newBoard(t), modelFilter: randomModelFilter(r), view: []string{"lasting", "lasting", "lasting", "fading"}[r.IntN(4)]}
		if watchers = append(watchers, w); r.IntN(4) == 0 {
			sub := w.follow(nc, wire.WatchSubject(w.view, fmt.Sprint(r.Uint64()), w.source))
			w.stop = func() { _ = sub.Unsubscribe() }
			return
		}
		options := []client.WatchOption{client.OnEvent(w.apply), client.KeyRate(float64(r.IntN(2)) * 200)}
		if w.selects = r.IntN(3) == 0; w.selects {
			options = append(options, client.Fields("x"))
		} else if w.counts = r.IntN(3) == 0; w.counts {
			options = append(options, client.CountBy("colour"))
		}
		w.watch = watchView(t, c, w.view, w.source, options...)
		w.stop = w.watch.Close
	}
	// update leaves its messages on their way, so that what follows meets them.
	update := func(step int) {
		for range r.IntN(30) {
			m := modelRecord{r.IntN(20), step*4 + r.IntN(12), r.IntN(10), append(modelColours[:3:3], "none")[r.IntN(4)]}
			testkit.Must(t, publisher.Publish(testkit.Context(t), []byte(m.String()), nil))
			if last, known := versions[m.id]; known && m.version <= last {
				continue
			}
			if versions[m.id], records[m.id] = m.version, m; m.colour == "none" {
				delete(records, m.id)
			}
		}
	}
	for step := range 60 {
		update(step)
		switch choice := r.IntN(10); {
		case choice < 3 || len(watchers) == 0:
			join()
		case choice < 6:
			if w := watchers[r.IntN(len(watchers))]; w.watch != nil {
				w.modelFilter = randomModelFilter(r)
				testkit.Must(t, w.watch.Change(testkit.Context(t), w.source))
			}
		case choice < 8 && len(watchers) > 6:
			i := r.IntN(len(watchers))
			watchers[i].stop()
			watchers = slices.Delete(watchers, i, i+1)
		case choice == 8:
			testkit.Must(t, publisher.Flush(testkit.Context(t)))
			f := randomModelFilter(r)
			_, err := publisher.DeleteRecords(testkit.Context(t), "lasting", f.source)
			testkit.Must(t, err)
			for id, m := range records {
				if f.matches(m) {
					delete(records, id)
				}
			}
		}
		update(step)
		testkit.Must(t, publisher.Flush(testkit.Context(t)))
		if step%25 == 20 {
			publisher.Close()
			b.Close()
			b = startBroker(t, config)
			publisher = connectClient(t, b)
			testkit.Eventually(t, "the clients to return", func() bool {
				_, err := c.Views(testkit.Context(t))
				return err == nil && nc.IsConnected()
			})
		}
		for _, w := range watchers {
			if w.view == "fading" {
				w.await(fmt.Sprint("all to expire at step ", step), nil)
			} else {
				w.await(fmt.Sprintf("%s at step %d", w.source, step), w.wants(records))
			}
		}
	}
}
