package core

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Subscribers come and go, and links break and return, while notes are on their way. The same seed must give the same
// work. And once all is calm every subscriber is served once, the two ends of each link agree, and nothing is left over.
func TestRandomRunsReplayAndSettle(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			first, second := strings.Split(randomRun(t, seed), "\n"), strings.Split(randomRun(t, seed), "\n")
			for i := range first {
				if first[i] != second[i] {
					t.Fatalf("line %d was %q, and then %q", i, first[i], second[i])
				}
			}
		})
	}
}

func randomRun(t *testing.T, seed uint64) string {
	random, n := rand.New(rand.NewPCG(seed, 0)), newNetwork(t)
	n.shuffle = random
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	names := []string{"a", "b", "c", "d"}
	ring := [][2]string{{"a", "b"}, {"b", "c"}, {"c", "d"}, {"d", "a"}, {"b", "d"}}
	link := func(ends [2]string) { n.run(fmt.Sprintf("link %s %s cost=%dms", ends[0], ends[1], 10<<random.IntN(4))) }
	for _, name := range names {
		n.run(fmt.Sprintf("site %s origin retains margin=0.25", name))
	}
	for _, ends := range ring {
		link(ends)
	}
	type subscriber struct{ site, id, terms, source string }
	var subscribers []subscriber
	for step := range 120 {
		switch choice := random.IntN(10); {
		case choice < 5:
			s := subscriber{
				pick(names...), fmt.Sprint("s", step), pick("", "", "delay=1s", "rate=5 per=n", "rate=20 least=2 per=n", "durable"),
				pick("true", "n < 5", "n >= 5", "n == 3", "n in [3, 7]", "n > 2 && n < 8"),
			}
			subscribers = append(subscribers, s)
			n.run(fmt.Sprintf("sub %s %s notices %s : %s", s.site, s.id, s.terms, s.source))
		case choice < 8 && len(subscribers) > 0:
			i := random.IntN(len(subscribers))
			n.run(fmt.Sprintf("unsub %s %s", subscribers[i].site, subscribers[i].id))
			subscribers = slices.Delete(subscribers, i, i+1)
		case choice == 8:
			if ends := ring[random.IntN(len(ring))]; n.between(ends[0], ends[1]) == nil {
				link(ends)
			} else {
				n.run("cut " + ends[0] + " " + ends[1])
			}
		default:
			n.now = n.now.Add(time.Second)
			for _, s := range inOrder(n.sites) {
				n.step(s, s.Tick)
			}
		}
		n.deliver(random.IntN(30))
	}

	for _, ends := range ring {
		if n.between(ends[0], ends[1]) == nil {
			link(ends)
		}
	}
	n.wait(3 * time.Minute)
	expectEndsAgree(t, n)
	for _, origin := range names {
		for _, payload := range []string{`{"n":3}`, `{"n":9}`} {
			var want []string
			for _, s := range subscribers {
				f, err := filter.Parse(s.source)
				testkit.Must(t, err)
				if s.site != origin && s.terms != "durable" && matches(&Item{Filter: f}, filter.Message{Subject: wire.Inbox, Payload: []byte(payload)}) {
					want = append(want, s.id)
				}
			}
			got := n.publish(n.sites[origin], payload)
			slices.Sort(got)
			slices.Sort(want)
			if !slices.Equal(got, want) {
				t.Fatalf("%s from %s reached %v, want %v", payload, origin, got, want)
			}
		}
	}
	n.deliver(math.MaxInt)
	for _, s := range subscribers {
		for _, origin := range names {
			if position := n.sites[s.site].positions[origin]; s.terms == "durable" && origin != s.site && (position == nil || position.Sequence != 2) {
				t.Fatalf("%s has read %s up to %v", s.site, origin, position)
			}
		}
	}
	for _, s := range subscribers {
		n.run(fmt.Sprintf("unsub %s %s", s.site, s.id))
	}
	n.wait(3 * time.Minute)
	for _, s := range n.sites {
		if left := len(s.Commitments()) + len(s.served) + len(s.retries) + len(s.awaited) + s.consumers; left > 0 {
			t.Fatalf("site %s has %d things left: %+v", s.name, left, s.Commitments())
		}
	}
	return n.out.String()
}

func expectEndsAgree(t *testing.T, n *network) {
	ends := map[string][]string{}
	for _, s := range n.sites {
		for _, c := range s.Commitments() {
			d := s.Describe(c)
			ends[c.ID] = append(ends[c.ID], fmt.Sprint(d.Provider, d.Path, d.Kind, d.Filter, d.Terms))
		}
	}
	for id, both := range ends {
		if len(both) != 2 || both[0] != both[1] {
			t.Fatalf("the ends of commitment %s have %q", id, both)
		}
	}
}

func TestAReminderRestoresAPullThatALateOneReplaced(t *testing.T) {
	n := newNetwork(t)
	for line := range strings.Lines("site a origin retains\nsite b retains\nsite c retains\nlink a b\nlink a c\nsub b x durable : true\nsub c y durable : true") {
		n.run(line)
		n.deliver(math.MaxInt)
	}
	a, direct, slow := n.sites["a"], n.between("a", "b").link, n.between("a", "c").link
	for _, step := range []struct {
		name     string
		ask      Pull
		from     Link
		answered bool
	}{
		{"a pull on the new path", Pull{ID: 102}, direct, true},
		{"its reminder", Pull{ID: 102, Reminder: true}, direct, false},
		{"the pull before it, late on the old path", Pull{ID: 101}, slow, true},
		{"the next reminder", Pull{ID: 102, Reminder: true}, direct, true},
		{"a reminder that a relay sends another way", Pull{ID: 102, Reminder: true}, slow, true},
		{"a relay's repeat, having lost the page", Pull{ID: 102}, slow, true},
	} {
		step.ask.Origin, step.ask.Reader = "a", "b"
		testkit.Must(t, a.Receive(step.from, Upstream, Note{Pull: &step.ask}))
		var want []Work
		if step.answered {
			want = []Work{Read{step.from, Pull{Origin: "a", Reader: "b", ID: step.ask.ID}}}
		}
		if got := a.Work(); !slices.Equal(got, want) {
			t.Errorf("%s: the work is %+v, want %+v", step.name, got, want)
		}
	}
}
