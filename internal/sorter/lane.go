package sorter

import (
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/sorter/thin"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// calmTime is how long a lane's filters must keep within their share before they return to the index.
	calmTime = 2 * time.Second
	// A lane takes at most pageMessages at a time, or fewer that take takenBytes.
	takenBytes = 1 << 20
	// It sends what it has found, and gives up its turn, after turnTime or turnWork matches or tasks.
	turnTime = 2 * time.Millisecond
	turnWork = 256
	// Entries with sinks return to the index all at once, so more than these stay in their lane.
	mostSinksReturning = 2048
)

// A lane matches the filters of one payer, at its own pace.
type lane struct {
	laneKey
	sorter *Sorter
	wake   chan struct{}
	// abandoned ends the matching of what has been taken.
	abandoned atomic.Bool

	// The sorter's lock guards these. Changing members takes the lag's too.
	members  map[*member]struct{}
	warnings rate.Sometimes

	// The lock of the sorter's lag guards these. taken are the messages at hand, next is the position of the one after
	// them, and missed counts those before it that have been passed over.
	taken        []*waiting
	next, missed uint64
	tasks        []task
	left         []*member

	// The rest is the goroutine's own.
	index   *filter.Index[*member]
	matcher *filter.Matcher[*member]
	found   []match
	keys    []byte
	// overspent is the steps beyond their share that the filters have taken since a time.
	overspent int64
	since     time.Time
}

// A member is an entry in a lane.
type member struct {
	entry *entry
	lane  *lane
	// notices wait for their tasks. The sorter's lock guards them.
	notices []wire.Notice

	// The rest is the lane's goroutine's own: the interest as of the messages at hand, and the position since which it is matched.
	interest *interest.Interest
	since    uint64
	handle   filter.Handle
	key      []filter.Slot
	gone     bool
}

// A match is a message for a member, with its thinning key. With no message, it says that the filter is too costly.
type match struct {
	to      *member
	message *waiting
	key     []byte
}

func newLane(s *Sorter, key laneKey) *lane {
	l := &lane{
		laneKey: key, sorter: s, wake: make(chan struct{}, 1), members: map[*member]struct{}{},
		warnings: rate.Sometimes{Interval: 10 * time.Second}, index: filter.NewIndex[*member](s.config.Limits), since: time.Now(),
	}
	l.matcher = l.index.NewMatcher()
	l.matcher.Pause(l.yield)
	return l
}

// schedule adds a task behind all that has been sorted so far.
func (l *lane) schedule(locked bool, do func()) {
	l.sorter.lag.mu.Lock()
	defer l.sorter.lag.mu.Unlock()
	l.addTask(locked, do)
}

func (l *lane) addTask(locked bool, do func()) {
	if l.tasks = append(l.tasks, task{l.sorter.lag.backlog.end(), do, locked}); len(l.tasks) > mostTasks+4*len(l.members) {
		l.abandon()
	}
	loop.Ring(l.wake)
}

// abandon passes over every message that the lane has yet to match.
func (l *lane) abandon() {
	b := &l.sorter.lag.backlog
	rest := b.between(l.next, b.end())
	for _, w := range rest {
		w.matched = true // for all that anyone knows
	}
	l.missed, l.next = l.missed+uint64(len(rest)), b.end()
	b.release(rest)
	l.abandoned.Store(true)
	loop.Ring(l.wake)
}

// refile has the member matched as an interest says, from the next message that is sorted.
func (m *member) refile(in *interest.Interest) {
	l := m.lane
	l.sorter.lag.mu.Lock()
	defer l.sorter.lag.mu.Unlock()
	at := l.sorter.lag.backlog.end()
	l.addTask(false, func() {
		if m.interest == nil {
			m.since = at
		}
		if m.unfile(); m.gone || !in.Live() {
			return
		}
		m.interest, m.handle = in, l.index.Add(in.Filter, m)
		for _, field := range in.Per {
			m.key = append(m.key, l.index.Watch(field))
		}
	})
}

func (m *member) unfile() {
	m.lane.index.Remove(m.handle)
	for _, slot := range m.key {
		m.lane.index.Unwatch(slot)
	}
	m.handle, m.key = filter.Handle{}, nil
}

// run works until the lane has no members, or the sorter closes. It holds a turn unless it waits.
func (l *lane) run() {
	g := &l.sorter.lag
	timer := time.NewTimer(calmTime)
	defer timer.Stop()
	for {
		g.turns <- struct{}{}
		for l.yield(); !l.closed() && l.advance(); {
			l.yield()
		}
		ended := l.closed() || l.rest()
		if <-g.turns; ended {
			return
		}
		select {
		case <-l.wake:
		case <-g.closed:
		case <-timer.C:
			timer.Reset(calmTime)
		}
	}
}

func (l *lane) closed() bool {
	select {
	case <-l.sorter.lag.closed:
		return true
	default:
		return false
	}
}

// yield lets the other lanes, and everything else, take a turn. It reports whether the messages at hand are still wanted.
func (l *lane) yield() bool {
	<-l.sorter.lag.turns
	runtime.Gosched()
	l.sorter.lag.turns <- struct{}{}
	return !l.abandoned.Load() && !l.closed()
}

// advance does the next piece of the lane's work, and reports false if there is none.
func (l *lane) advance() bool {
	g := &l.sorter.lag
	g.mu.Lock()
	l.abandoned.Store(false)
	left, missed, next := l.left, l.missed, l.next
	l.left = nil
	// Whoever joined before a gap must hear of it, and a task that came after the gap must wait for that.
	tasks := l.takeTasks(missed > 0)
	if len(tasks) == 0 {
		if l.missed = 0; missed == 0 {
			l.takeMessages()
		}
	}
	taken := l.taken
	g.mu.Unlock()
	for _, m := range left {
		m.unfile()
		m.gone = true
	}
	switch {
	case len(tasks) > 0:
		l.do(tasks)
	case missed > 0:
		l.sorter.lock()
		l.sorter.reportLag(l, missed, next)
		l.sorter.unlock()
	case len(taken) > 0:
		l.sort(taken)
	default:
		return false
	}
	return true
}

// takeTasks takes some of the tasks that are due, all of one kind.
func (l *lane) takeTasks(beforeGap bool) []task {
	n := 0
	for ; n < min(len(l.tasks), turnWork) && l.tasks[n].locked == l.tasks[0].locked; n++ {
		if at := l.tasks[n].at; at > l.next || at == l.next && beforeGap {
			break
		}
	}
	due := slices.Clone(l.tasks[:n])
	clear(l.tasks[:n])
	l.tasks = l.tasks[n:]
	return due
}

func (l *lane) takeMessages() {
	b := &l.sorter.lag.backlog
	end := min(b.end(), l.next+pageMessages)
	if len(l.tasks) > 0 {
		end = min(end, l.tasks[0].at)
	}
	bytes := 0
	for _, w := range b.between(l.next, end) {
		l.taken, l.next = append(l.taken, w), l.next+1
		if bytes += w.size(); bytes > takenBytes {
			break
		}
	}
}

func (l *lane) do(tasks []task) {
	if tasks[0].locked {
		l.sorter.lock()
		defer l.sorter.unlock()
	}
	for _, t := range tasks {
		t.do()
	}
}

// sort matches and sends the messages at hand.
func (l *lane) sort(taken []*waiting) {
	done, began := 0, time.Now()
	for done < len(taken) && l.match(taken[done]) {
		if done++; len(l.found) >= turnWork || time.Since(began) > turnTime {
			if l.send(); !l.yield() {
				break
			}
			began = time.Now()
		}
	}
	l.send()
	g := &l.sorter.lag
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, w := range taken[done:] {
		w.matched = true // for all that anyone knows
	}
	l.missed += uint64(len(taken) - done)
	g.backlog.release(taken)
	clear(taken)
	l.taken = taken[:0]
}

// match adds a message's matches to those found, or reports false if the message has been abandoned.
func (l *lane) match(w *waiting) bool {
	matched, err := l.matcher.Match(w.Message.Message)
	if err != nil {
		return !errors.Is(err, filter.ErrStopped) // the sorter has rejected what is unreadable
	}
	l.overspent += int64(l.matcher.Overspent())
	for _, m := range matched {
		if w.Only != nil && !w.Only(m.interest) || w.Only == nil && m.interest.Relayed {
			continue
		}
		start := len(l.keys)
		for _, slot := range m.key {
			l.keys = thin.AppendKey(l.keys, l.matcher.Value(slot))
		}
		l.found = append(l.found, match{m, w, l.keys[start:]})
	}
	for _, m := range l.matcher.Costly() {
		m.unfile()
		l.found = append(l.found, match{to: m})
	}
	return true
}

// send delivers what has been found.
func (l *lane) send() {
	if len(l.found) == 0 {
		return
	}
	s := l.sorter
	s.lock()
	s.scratch.now = time.Now()
	for i, f := range l.found {
		switch e := f.to.entry; {
		case e.lagging != f.to:
		case f.message == nil && e.Filter == f.to.interest.Filter:
			s.condemn(e)
		case f.message == nil:
			s.lose(e, "the filter that it had before took too many steps on a message")
		default:
			s.deliverLate(e, &f.message.Message, f.key)
		}
		if f.message != nil && (i+1 == len(l.found) || l.found[i+1].message != f.message) {
			s.feedSinks(&f.message.Message)
		}
	}
	if len(s.thinned) > 0 {
		s.poke()
	}
	s.counts.Busy += time.Since(s.scratch.now)
	s.unlock()
	s.lag.mu.Lock()
	for _, f := range l.found {
		if f.message != nil {
			f.message.matched = true
		}
	}
	s.lag.mu.Unlock()
	clear(l.found)
	l.found, l.keys = l.found[:0], l.keys[:0]
}

// deliverLate is what route does for one match, for an entry that has no cover.
func (s *Sorter) deliverLate(e *entry, m *interest.Message, key []byte) {
	s.counts.Deliveries++
	if e.thinner != nil && s.passOn(e, m) {
		return
	}
	if e.thinner == nil || s.thin(e, m, key) {
		s.deliver(e, m)
	}
	e.counters.Matched.Add(1)
}

// rest is for a lane that has caught up. If its filters have been calm it returns some to the index. It reports whether the lane has ended.
func (l *lane) rest() (ended bool) {
	calm := time.Since(l.since) >= calmTime
	if calm && l.overspent > 0 {
		calm, l.since, l.overspent = false, time.Now(), 0
	}
	if !calm && l.index.Len() > 0 {
		return false
	}
	s, g := l.sorter, &l.sorter.lag
	s.lock()
	defer s.unlock()
	g.mu.Lock()
	caughtUp := l.next == g.backlog.end() && l.missed == 0 && len(l.tasks) == 0
	returning := 0
	if calm && !l.sinks {
		returning = min(len(l.members), turnWork)
	} else if calm && len(l.members) <= mostSinksReturning {
		returning = len(l.members)
	}
	if ended = caughtUp && returning == len(l.members); ended {
		delete(g.lanes, l.laneKey)
	}
	g.mu.Unlock()
	for m := range l.members {
		if returning--; returning < 0 || !caughtUp {
			break
		}
		s.leaveLane(m.entry)
		s.file(m.entry)
		s.offer(m.entry, s.cover(s.tree, m.entry.Interest))
	}
	return ended
}
