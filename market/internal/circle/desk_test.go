package circle

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/market/internal/board"
)

const (
	window = time.Second
	tick   = 100 * time.Millisecond
)

var admin = board.Viewer{Admin: true}

// A world is sites with one clock, and the messages between them, each of which takes a tick unless it is delayed.
type world struct {
	t      *testing.T
	now    time.Time
	names  []string
	desks  map[string]*Desk
	delays map[string]time.Duration
	flying []flight
	sent   []flight
}

type flight struct {
	from string
	Envelope
	lands time.Time
}

func newWorld(t *testing.T, names ...string) *world {
	w := &world{t: t, now: time.Unix(1_700_000_000, 0), names: names, desks: map[string]*Desk{}, delays: map[string]time.Duration{}}
	for _, name := range names {
		b, err := board.New(board.Config{
			Site: name, Now: func() time.Time { return w.now }, Book: ledger.NewBook(),
			Linked: func() bool { return true }, Logins: func() bool { return false },
			MayTrade: func(string) bool { return true },
			Lease:    time.Hour, Grace: time.Hour, Keep: time.Hour, MaxTasks: 100, MaxTasksEach: 100,
		}, nil)
		testkit.Must(t, err)
		_, err = b.Fund("key", "owner", 100_00)
		testkit.Must(t, err)
		w.desks[name] = New(name, window, b)
	}
	return w
}

// post sends a request round the circle, past its own site's blackboard.
func (w *world) post(site, text string) string {
	w.t.Helper()
	id, _, err := w.desks[site].board.Post("owner", client.MarketPost{MQL: text, Circle: strings.HasPrefix(text, "Get")})
	testkit.Must(w.t, err)
	return id
}

func (w *world) run(length time.Duration) {
	for end := w.now.Add(length); w.now.Before(end); w.now = w.now.Add(tick) {
		flying := w.flying
		w.flying = nil
		for _, f := range flying {
			if w.now.Before(f.lands) {
				w.flying = append(w.flying, f)
			} else {
				w.desks[f.To].Receive(w.now, f.from, f.Message)
			}
		}
		for _, name := range w.names {
			w.turn(name)
		}
	}
}

func (w *world) turn(name string) {
	d := w.desks[name]
	for _, id := range d.board.Drain().Roaming {
		d.Open(w.now, id, w.names)
	}
	d.Tick(w.now)
	for _, envelope := range d.Outbox() {
		f := flight{from: name, lands: w.now.Add(w.delays[name])}
		encoded, err := json.Marshal(envelope)
		testkit.Must(w.t, err)
		testkit.Must(w.t, json.Unmarshal(encoded, &f.Envelope))
		w.flying, w.sent = append(w.flying, f), append(w.sent, f)
	}
}

func (w *world) want(site, id, want string) {
	w.t.Helper()
	task, err := w.desks[site].board.Task(admin, id)
	testkit.Must(w.t, err)
	got := task.State + ": " + task.Reason + "; " + task.Closest
	if len(task.Deals) > 0 {
		deal := task.Deals[0]
		got = fmt.Sprintf("from %s at %s, %s", deal.Sales[0].Site, deal.Price, deal.How)
	}
	if !strings.HasPrefix(got, want) {
		w.t.Fatalf("got %q, want %q", got, want)
	}
}

func (w *world) wantQuiet() {
	w.t.Helper()
	for name, d := range w.desks {
		if left := len(d.trips) + len(d.guests) + len(d.wanted); left > 0 {
			w.t.Errorf("site %s still holds %d things", name, left)
		}
	}
}

func TestCheck25MessagesGrowLinearly(t *testing.T) {
	for _, count := range []int{4, 40} {
		var names []string
		for i := range count {
			names = append(names, fmt.Sprint("s", i))
		}
		w := newWorld(t, names...)
		for i, name := range names[1:] {
			w.post(name, fmt.Sprintf("Provide x with price = %d", 10+i))
		}
		request := w.post("s0", "Get x using auction 2 with price = 90")
		w.run(2 * window)
		w.want("s0", request, "from s1 at 11.00, second-price auction")
		if w.wantQuiet(); len(w.sent) != 3*count {
			t.Errorf("%d sites sent %d messages, want a visit, a report and a leave for each", count, len(w.sent))
		}
	}
}

func TestCheck25SimultaneousInitiatorsYieldOneController(t *testing.T) {
	for _, slow := range []string{"", "early", "late", "last"} {
		w := newWorld(t, "host", "last", "late", "early")
		w.post("host", "Provide x using auction 2 with price = 10")
		w.delays[slow] = 3 * tick
		early := w.post("early", "Get x with price = 20")
		w.now = w.now.Add(time.Nanosecond)
		late := w.post("late", "Get x with price = 30")
		w.now = w.now.Add(time.Nanosecond)
		last := w.post("last", "Get x with price = 25")
		w.run(3 * window)

		var controllers []string
		for _, f := range w.sent {
			if f.Verdict != nil {
				controllers = append(controllers, f.from)
			}
		}
		if !slices.Equal(controllers, []string{"early", "early"}) {
			t.Errorf("with %q slow, verdicts came from %v", slow, controllers)
		}
		w.want("late", late, "from host at 25.00, second-price auction")
		w.want("early", early, "failed: another request won the auction")
		w.want("last", last, "failed: another request won the auction")
		w.wantQuiet()
	}
}

func TestACircleOutlivesItsController(t *testing.T) {
	w := newWorld(t, "host", "early", "late")
	w.post("host", "Provide x with price = 10")
	w.post("early", "Get x with price = 20")
	w.now = w.now.Add(time.Nanosecond)
	late := w.post("late", "Get x with price = 30")
	w.run(window / 2)
	w.delays["early"] = time.Hour
	w.run((verdictWindows + 2) * window)
	w.want("late", late, "from host at 10.00")
}

func TestCheck26LockStep(t *testing.T) {
	for delay, want := range map[time.Duration]string{
		0:              "from second at 24.00, negotiated to step 2",
		3 * window / 2: "from second at 24.00, negotiated to step 2", // It comes after step 3's report, but in its window.
		5 * window / 2: "from third at 26.00, negotiated to step 3",
		1000 * window:  "from third at 26.00, negotiated to step 3",
	} {
		w := newWorld(t, "buyer", "second", "third")
		w.post("second", "Provide x with price = 28 and limit = 18")
		w.post("third", "Provide x with price = 32 and limit = 22")
		w.delays["second"] = delay
		request := w.post("buyer", "Get x with price = 20 and limit = 30")
		w.run(5 * window / 2)
		w.want("buyer", request, "open")
		w.run(5 * window)
		w.want("buyer", request, want)
	}
}

func TestAnAgentWithNoMatchDiesAndCanBeRevived(t *testing.T) {
	w := newWorld(t, "buyer", "dear", "dead")
	w.post("dear", "Provide x with price = 50")
	w.delays["dead"] = time.Hour
	request := w.post("buyer", "Get x with price = 20 and limit = 30")
	w.run((silentWindows + 1) * window)
	w.want("buyer", request, "failed: no site had a match at any step; at site dear, the closest offer is from owner at 50.00, "+
		"but the price is too high: it asks 50.00, and the request bids 20.00; site dead did not answer")
	w.wantQuiet()

	testkit.Must(t, w.desks["buyer"].board.Revise(admin, request, "with price = 50 and limit = 50"))
	w.run(2 * window)
	w.want("buyer", request, "from dear at 50.00")
}
