package dispatch

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const ackWait = 3 * time.Second

// A world is all that lies around a Dispatcher: the store, the journal and the takers. It knows what they have been told.
type world struct {
	*testing.T
	r        *rand.Rand
	now      time.Time
	settings Settings
	d        *Dispatcher

	last    uint64
	stored  map[uint64]*modelJob
	journal []Entry
	leaving []Leaving
	takers  []*modelTaker
	groups  map[modelFilter]*Group
	replies int
	// open are the requests that may still bring jobs, by reply subject.
	open                  map[string]*modelRequest
	acknowledged, buried  int
	all                   []*modelJob
	handedBack, restarted int
}

type modelJob struct {
	sequence, key uint64
	kind          int
	// holder may work on it until a time.
	holder     *modelTaker
	until      time.Time
	count      int
	notBefore  time.Time
	confirming bool
	fate       string
}

// A modelFilter wants the kinds whose bits are set.
type modelFilter struct {
	user  string
	kinds int
}

func (f modelFilter) wants(j *modelJob) bool { return f.kinds>>j.kind&1 == 1 }

type modelTaker struct {
	modelFilter
	name  string
	dead  bool
	words []Word
}

type modelRequest struct {
	taker *modelTaker
	owed  int
}

func (w *world) sequences() []uint64 { return slices.Sorted(maps.Keys(w.stored)) }

// restart is a crash, or a change of lease holder.
func (w *world) restart() {
	w.d, w.groups, w.open, w.leaving = New(w.settings), map[modelFilter]*Group{}, map[string]*modelRequest{}, nil
	for _, sequence := range w.sequences() {
		j := w.stored[sequence]
		j.confirming = false
		w.d.Add(Job{Sequence: sequence, Key: j.key, Published: int64(sequence)})
	}
	w.d.Restore(w.now, w.journal)
	w.restarted++
}

func (w *world) publish() {
	w.last += 1 + w.r.Uint64N(40)
	j := &modelJob{sequence: w.last, key: w.r.Uint64N(5), kind: w.r.IntN(4)}
	w.stored[j.sequence], w.all = j, append(w.all, j)
	for f, g := range w.groups {
		if f.wants(j) {
			w.d.Mark(g, j.sequence)
		}
	}
	w.d.Add(Job{Sequence: j.sequence, Key: j.key, Published: int64(j.sequence)})
}

// scan tries a filter on some more of the jobs that were there before it.
func (w *world) scan(f modelFilter, g *Group, jobs int) {
	for _, sequence := range w.sequences() {
		if sequence <= g.Known() {
			continue
		}
		if jobs--; jobs < 0 {
			return
		}
		if f.wants(w.stored[sequence]) {
			w.d.Mark(g, sequence)
		}
		w.d.SetKnown(g, sequence)
	}
	w.d.SetKnown(g, All)
}

func (w *world) ask(t *modelTaker, count int) {
	g := w.groups[t.modelFilter]
	if g == nil {
		g = w.d.AddGroup(w.now, t.user)
		w.groups[t.modelFilter] = g
	}
	w.scan(t.modelFilter, g, w.r.IntN(30))
	w.replies++
	reply := fmt.Sprint(w.replies)
	w.open[reply] = &modelRequest{t, count}
	if err := w.d.Ask(w.now, g, Request{Taker: t.name, Reply: reply, Count: count, Until: w.now.Add(2 * time.Second)}); err != nil {
		w.Fatal(err)
	}
}

func (w *world) say(t *modelTaker, word Word) {
	j := w.all[slices.IndexFunc(w.all, func(j *modelJob) bool { return j.sequence == word.Sequence })]
	holds := j.holder == t && j.count == word.Count && w.now.Before(j.until) && j.fate == ""
	leaving, err := w.d.Hear(w.now, word)
	switch {
	case err != nil && holds:
		w.Fatalf("the holder's word %+v was refused: %v", word, err)
	case err != nil:
	case word.Verb == Acknowledge && leaving:
		if j.count != word.Count {
			w.Fatalf("%+v was taken after delivery %d", word, j.count)
		}
		j.confirming, j.holder = true, nil
	case word.Verb == Acknowledge && j.fate != "acknowledged":
		w.Fatalf("%+v was confirmed at once, though the job is %q", word, j.fate)
	case word.Verb == Extend:
		j.holder, j.until = t, w.now.Add(ackWait)
	case word.Verb == HandBack && holds:
		j.holder, j.notBefore = nil, w.now.Add(word.Delay)
		w.handedBack++
	case holds:
		j.holder = nil
	}
}

// free reports whether nothing at all keeps a job from a taker.
func (w *world) free(j *modelJob, t *modelTaker) bool {
	a := w.d.attempts[j.sequence]
	if !t.wants(j) || a != nil && (a.state != waiting || slices.Contains(a.tried, takerName{t.user, t.name})) {
		return false
	}
	return w.isHead(j)
}

func (w *world) isHead(j *modelJob) bool {
	for _, other := range w.stored {
		if w.settings.Ordered && other.key == j.key && other.sequence < j.sequence {
			return false
		}
	}
	return true
}

// round is the dispatcher's caller. It may crash before the journal is written, or after that and before anything is sent.
func (w *world) round(mayCrash bool) {
	w.d.Expire(w.now)
	var packed []Handout
	w.d.Dispatch(w.now, func(h Handout) (Outcome, int) {
		r, j := w.open[h.Reply], w.stored[h.Sequence]
		switch {
		case r == nil || r.owed == 0:
			w.Fatalf("%+v is for no open request", h)
		case r.taker.dead && w.r.IntN(2) == 0:
			r.owed = 0
			return Unheard, 0
		case j == nil:
			w.Fatalf("job %d came back", h.Sequence)
		case j.holder != nil && w.now.Before(j.until):
			w.Fatalf("job %d is held by %s, and goes to %s", h.Sequence, j.holder.name, r.taker.name)
		case !r.taker.wants(j) || !w.isHead(j) || j.confirming:
			w.Fatalf("job %+v goes to %+v", j, r.taker)
		case h.Count <= j.count || w.settings.MaxDeliver > 0 && h.Count > w.settings.MaxDeliver:
			w.Fatalf("job %d has delivery %d after %d", h.Sequence, h.Count, j.count)
		case w.now.Before(j.notBefore):
			w.Fatalf("job %d comes %v early", h.Sequence, j.notBefore.Sub(w.now))
		}
		for _, older := range w.stored {
			if older.sequence < j.sequence && w.free(older, r.taker) {
				w.Fatalf("%s gets job %d before %d", r.taker.name, j.sequence, older.sequence)
			}
		}
		r.owed--
		packed = append(packed, h)
		return Packed, 1
	})
	work := w.d.Work()
	if mayCrash && w.r.IntN(150) == 0 {
		for _, j := range w.stored {
			j.notBefore = time.Time{} // the word was not stored
		}
		w.restart()
		return
	}
	if w.journal = append(w.journal, work.Entries...); w.r.IntN(40) == 0 {
		w.journal = w.d.Entries()
	}
	for _, h := range packed {
		w.stored[h.Sequence].count = h.Count
	}
	if mayCrash && w.r.IntN(150) == 0 {
		w.restart()
		return
	}
	for _, h := range packed {
		t, j := w.open[h.Reply].taker, w.stored[h.Sequence]
		j.holder, j.until = t, w.now.Add(ackWait)
		t.words = append(t.words, Word{User: t.user, Sequence: h.Sequence, Count: h.Count})
	}
	for _, reply := range work.Ended {
		delete(w.open, reply)
	}
	maps.DeleteFunc(w.open, func(_ string, r *modelRequest) bool { return r.owed == 0 })
	w.leaving = append(w.leaving, work.Leaving...)
	w.d.Sent(w.now)
	w.checkRest()
}

func (w *world) checkRest() {
	for _, r := range w.open {
		g := w.groups[r.taker.modelFilter]
		for _, j := range w.stored {
			if !w.d.Stirred() && j.sequence <= g.Known() && g.user.held < w.settings.MostHeld && w.free(j, r.taker) {
				w.Fatalf("job %d waits, though %s has room", j.sequence, r.taker.name)
			}
		}
	}
	want := Counts{}
	for _, sequence := range w.sequences() {
		j, wanted := w.stored[sequence], false
		for f, g := range w.groups {
			wanted = wanted || g.Usage(w.now).Takers > 0 && (f.wants(j) || sequence > g.Known())
		}
		if w.d.attempts[sequence].isOut() {
			want.Held++
			continue
		}
		if want.Waiting++; !wanted {
			if want.Unwanted++; want.Unwanted == 1 {
				want.Since = int64(sequence)
			}
		}
	}
	if got := w.d.Count(w.now); got != want {
		w.Fatalf("the counts are %+v, want %+v", got, want)
	}
}

func (w *world) delete(jobs int) {
	for ; jobs > 0 && len(w.leaving) > 0; jobs-- {
		i := w.r.IntN(len(w.leaving))
		job := w.leaving[i]
		w.leaving = slices.Delete(w.leaving, i, i+1)
		j := w.stored[job.Sequence]
		switch {
		case j == nil:
			w.Fatalf("job %d leaves twice", job.Sequence)
		case job.Reason != "" && job.Reason != "no" && j.count < w.settings.MaxDeliver:
			w.Fatalf("job %d is given up after %d deliveries", job.Sequence, j.count)
		case job.Reason != "":
			j.fate = "dead"
			w.buried++
		case !j.confirming:
			w.Fatalf("job %d is deleted, and nobody acknowledged it", job.Sequence)
		default:
			j.fate = "acknowledged"
			w.acknowledged++
		}
		delete(w.stored, job.Sequence)
		w.d.Remove(job.Sequence)
	}
}

func (w *world) step() {
	t := w.takers[w.r.IntN(len(w.takers))]
	switch n := w.r.IntN(100); {
	case n < 12:
		w.publish()
	case n < 32 && !t.dead:
		w.ask(t, 1+w.r.IntN(3))
	case n < 62 && !t.dead && len(t.words) > 0:
		i := w.r.IntN(len(t.words))
		word := t.words[i]
		word.Verb, word.Reason = []Verb{Acknowledge, Acknowledge, Acknowledge, Acknowledge, HandBack, HandBack, Extend, Extend, Terminate}[w.r.IntN(9)], "no"
		word.Delay = time.Duration(w.r.IntN(2)) * time.Second
		if w.say(t, word); word.Verb != Extend && w.r.IntN(5) > 0 { // or it says more, which comes too late
			t.words = slices.Delete(t.words, i, i+1)
		}
	case n < 72:
		w.delete(3)
	case n < 80:
		w.now = w.now.Add(time.Duration(w.r.IntN(600)) * time.Millisecond)
	case n < 82:
		t.dead = !t.dead
	case n < 83 && w.groups[t.modelFilter] != nil:
		w.d.Stop(w.now, w.groups[t.modelFilter], t.name)
	case n < 84 && w.groups[t.modelFilter] != nil:
		w.d.RemoveGroup(w.now, w.groups[t.modelFilter])
		delete(w.groups, t.modelFilter)
	default:
		w.round(true)
	}
}

func TestTheDispatcherKeepsItsPromisesThroughDeathsAndCrashes(t *testing.T) {
	var acknowledged, buried, handedBack, restarted int
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := &world{T: t, r: rand.New(rand.NewPCG(seed, 26)), now: time.Unix(1e9, 0), stored: map[uint64]*modelJob{}}
			w.settings = Settings{AckWait: ackWait, MaxDeliver: []int{-1, 3, 10}[seed%3], Ordered: seed%2 == 0, MostHeld: []int{4, 1000}[seed/2%2], MostDead: 1000}
			for i := range 1 + w.r.IntN(6) {
				w.takers = append(w.takers, &modelTaker{modelFilter: modelFilter{fmt.Sprint("user", i%2), 1 + w.r.IntN(15)}, name: fmt.Sprint("taker", i)})
			}
			w.restart()
			for range 1500 {
				w.step()
			}
			// One taker that wants everything is enough to leave nothing behind.
			sweeper := &modelTaker{modelFilter: modelFilter{"sweeper", 15}, name: "sweeper"}
			for i := 0; len(w.stored) > 0; i++ {
				if i == 2000 {
					t.Fatalf("the jobs %v never go out", w.sequences())
				}
				w.ask(sweeper, 10)
				w.round(false)
				for _, word := range sweeper.words {
					w.say(sweeper, word)
				}
				sweeper.words, w.now = nil, w.now.Add(100*time.Millisecond)
				w.delete(len(w.leaving))
			}
			if w.acknowledged+w.buried != len(w.all) || len(w.d.attempts)+len(w.d.newest)+w.d.out != 0 {
				t.Errorf("of %d jobs, %d were acknowledged and %d are dead, and the dispatcher has %+v", len(w.all), w.acknowledged, w.buried, w.d)
			}
			acknowledged, buried, handedBack, restarted = acknowledged+w.acknowledged, buried+w.buried, handedBack+w.handedBack, restarted+w.restarted
		})
	}
	if min(acknowledged, buried, handedBack, restarted) < 200 {
		t.Errorf("the runs had only %d acknowledged, %d dead, %d handed back and %d restarts", acknowledged, buried, handedBack, restarted)
	}
}

// A bench is a Dispatcher whose takers all want every job.
type bench struct {
	*Dispatcher
	now    time.Time
	groups map[string]*Group
	last   uint64
}

func newBench(takers ...string) *bench {
	b := &bench{Dispatcher: New(Settings{AckWait: time.Minute, MaxDeliver: -1, MostHeld: 1000, MostDead: 10}), now: time.Unix(1e9, 0), groups: map[string]*Group{}}
	for _, name := range takers {
		b.groups[name] = b.AddGroup(b.now, "")
		b.SetKnown(b.groups[name], All)
	}
	return b
}

func (b *bench) publish(jobs int) {
	for range jobs {
		b.last++
		b.Add(Job{Sequence: b.last})
		for _, g := range b.groups {
			b.Mark(g, b.last)
		}
	}
}

// serve has some takers ask for jobs, and returns who gets which.
func (b *bench) serve(count int, takers ...string) (got string) {
	for _, name := range takers {
		_ = b.Ask(b.now, b.groups[name], Request{Taker: name, Reply: name, Count: count, Until: b.now.Add(time.Hour)})
	}
	b.Expire(b.now)
	b.Dispatch(b.now, func(h Handout) (Outcome, int) {
		got += fmt.Sprint(h.Reply, h.Sequence, " ")
		return Packed, 1
	})
	b.Sent(b.now)
	return got
}

func want(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestJobsAreSharedInTurnAmongThoseWithRoom(t *testing.T) {
	b := newBench("a", "b", "c")
	b.serve(100, "a")
	b.serve(2, "b", "c")
	b.publish(4)
	want(t, b.serve(0), "a1 b2 c3 a4 ")
	b.publish(4)
	want(t, b.serve(0), "b5 c6 a7 a8 ")
}

func TestAJobThatComesBackGoesFirstToAnotherTaker(t *testing.T) {
	b := newBench("a", "b", "c")
	b.publish(3)
	want(t, b.serve(1, "a", "b", "c"), "a1 b2 c3 ")
	handBack := func(count int) {
		if _, err := b.Hear(b.now, Word{Verb: HandBack, Sequence: 1, Count: count}); err != nil {
			t.Fatal(err)
		}
	}
	handBack(1)
	want(t, b.serve(1, "a"), "") // the others are busy, but there
	want(t, b.serve(1, "b"), "b1 ")
	handBack(2)
	want(t, b.serve(1, "b"), "")
	want(t, b.serve(1, "c"), "c1 ")
	handBack(3)
	want(t, b.serve(1, "c"), "a1 ") // all have had it
	if _, err := b.Hear(b.now, Word{Sequence: 1, Count: 3}); !errors.Is(err, ErrLapsed) {
		t.Errorf("an earlier holder's acknowledgement got %v", err)
	}

	b.Stop(b.now, b.groups["b"], "b")
	b.Stop(b.now, b.groups["c"], "c")
	handBack(4)
	want(t, b.serve(1, "a"), "a1 ") // nobody else is left
	b.Remove(1)
	for count, want := range map[int]error{4: ErrLapsed, 5: nil} {
		if _, err := b.Hear(b.now, Word{Sequence: 1, Count: count}); !errors.Is(err, want) {
			t.Errorf("once the job was done, the acknowledgement of delivery %d got %v", count, err)
		}
	}
}

func TestABusyTakerKeepsAJobFromTheOthersOnlyForSoLong(t *testing.T) {
	b := newBench("a", "b")
	b.publish(2)
	want(t, b.serve(1, "a", "b"), "a1 b2 ")
	_, _ = b.Hear(b.now, Word{Verb: HandBack, Sequence: 1, Count: 1})
	want(t, b.serve(1, "a"), "")
	for _, then := range []string{"", "a1 "} {
		b.now = b.now.Add(40 * time.Second)
		_, _ = b.Hear(b.now, Word{Verb: Extend, Sequence: 2, Count: 1})
		want(t, b.serve(0), then)
	}
}
