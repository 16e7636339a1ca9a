package board

import (
	"container/heap"
	"fmt"
	"slices"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/catalogue"
)

const (
	// mostEnded bounds the ended tasks that are remembered.
	mostEnded = 100_000
	// mostAlarms bounds the work of one Tick, so that a million deadlines at once do not stall the market.
	mostAlarms = 2000
)

func (b *Board) remember(t *Task) {
	b.tasks[t.ID] = t
	b.byAge.ReplaceOrInsert(t)
}

// setState keeps everything that depends on a task's state in step with it.
func (b *Board) setState(t *Task, state string) {
	b.count(t, -1)
	t.State = state
	b.count(t, +1)
	b.dirty[t] = true
}

func (b *Board) count(t *Task, change int) {
	if !t.isLive() {
		return
	}
	b.counts.live += change
	b.live[t.Owner] += change
	if b.live[t.Owner] == 0 {
		delete(b.live, t.Owner)
	}
	if name := [2]string{t.Owner, t.Name}; change > 0 && t.Name != "" && t.State == wire.TaskOpen {
		b.named[name] = t
	} else if b.named[name] == t {
		delete(b.named, name)
	}
	switch {
	case t.State != wire.TaskOpen:
	case !t.Offer:
		b.counts.requests += change
	case t.standing():
		b.counts.proxies += change
		fallthrough
	default:
		b.counts.offers += change
	}
}

// open starts the life of a task's present step, and gives it its turn.
func (b *Board) open(t *Task, s *shape, event string) {
	t.Since, t.Expires = b.now, b.now+int64(t.Terms.Life())
	if t.Attended && t.standing() && t.Terms.Deadline == 0 {
		t.Expires = 0
	}
	t.visit(b.now)
	b.setState(t, wire.TaskOpen)
	b.enter(t, s)
	b.record(t, event, t.price)
	for _, word := range t.lent {
		b.reshape(word.Name, false)
	}
	apart := b.turn(t)
	if t.State != wire.TaskOpen || t.backlog > 0 {
		return
	}
	b.roam(t)
	if apart {
		b.record(t, wire.EventApart, t.price)
	} else {
		b.record(t, wire.EventAsleep, t.price)
	}
}

func (b *Board) turn(t *Task) (apart bool) {
	if t.Offer {
		return b.wake(t)
	}
	return b.match(t)
}

// enter makes an open task findable. One that goes round the circle stays off the blackboard.
func (b *Board) enter(t *Task, s *shape) {
	t.price, _ = t.decayed(b.now)
	t.lastCall = t.MayLoan && b.now >= t.loanFrom()
	if t.Circle {
		t.edit().passing = s
	} else {
		b.index.add(t, s)
	}
	if name := t.Terms.Evaluate; name != "" {
		if b.evaluating[name] == nil {
			b.evaluating[name] = map[*Task]bool{}
		}
		b.evaluating[name][t] = true
	}
	for _, word := range t.Words {
		if e, err := catalogue.Check(asWord(word)); err == nil {
			e.Owner, e.Unlisted, t.lent = t.shown(), t.discreet(), append(t.lent, e)
			b.catalogue.Lend(e)
		}
	}
	b.setAlarm(t)
}

// shut undoes enter.
func (b *Board) shut(t *Task) {
	b.index.remove(t)
	delete(b.barred, t)
	if name := t.Terms.Evaluate; name != "" {
		delete(b.evaluating[name], t)
		if len(b.evaluating[name]) == 0 {
			delete(b.evaluating, name)
		}
	}
	if t.Rare != nothingRare {
		for _, e := range t.lent {
			b.catalogue.Reclaim(e)
		}
		t.lent, t.passing = nil, nil
		b.home(t)
	}
}

// end puts a task in a final state.
func (b *Board) end(t *Task, state, reason string) {
	if !t.isLive() {
		return
	}
	b.record(t, state, t.price)
	b.shut(t)
	b.setState(t, state)
	t.Since = b.now
	if reason != "" {
		t.edit().Reason = reason
	}
	b.setAlarm(t)
	b.ended = append(b.ended, ending{t, t.Since})
}

// withdraw ends a task, and releases the deals that wait for it to deliver.
func (b *Board) withdraw(t *Task, state, reason string) {
	b.end(t, state, reason)
	for _, j := range b.jobsOf(t, nil, int(t.backlog)) {
		b.release(j.deal, fmt.Sprintf("the offer of %s went before it delivered: %s", t.shown(), reason), true)
	}
}

type ending struct {
	task *Task
	at   int64
}

// Tick reads the clock and does what has fallen due. Every call that changes the board starts with it.
func (b *Board) Tick() {
	b.now = b.config.Now().UnixNano()
	for rung := 0; rung < mostAlarms && len(b.alarms) > 0 && b.alarms[0].alarm <= b.now; rung++ {
		t := b.alarms[0]
		b.ring(t)
		b.setAlarm(t)
	}
	for range min(mostAlarms, len(b.ended)) {
		oldest := b.ended[0]
		if len(b.ended) <= mostEnded && b.now < oldest.at+int64(b.config.Keep) {
			break
		}
		b.ended[0], b.ended = ending{}, b.ended[1:]
		b.forget(oldest)
	}
}

// Idle reports whether the clock matters to no open task.
func (b *Board) Idle() bool { return len(b.alarms) == 0 && b.round == round{} }

// Behind reports whether the last Tick left work for the next.
func (b *Board) Behind() bool { return len(b.alarms) > 0 && b.alarms[0].alarm <= b.now }

func (b *Board) ring(t *Task) {
	switch {
	case t.State == wire.TaskAssigned:
		b.release(t.Deals[len(t.Deals)-1], "it was not delivered by the deadline", false)
	case t.Expires != 0 && b.now >= t.Expires:
		b.end(t, wire.TaskExpired, "its deadline passed")
	case b.deserted(t):
		b.withdraw(t, wire.TaskLapsed, "its owner stopped answering")
	default:
		price, _ := t.decayed(b.now)
		if lastCall := t.MayLoan && b.now >= t.loanFrom(); price != t.price || lastCall != t.lastCall {
			b.index.rerank(t, func() { t.price, t.lastCall = price, lastCall })
			b.turn(t)
			b.roam(t)
		}
	}
}

// setAlarm notes when the clock next matters to a task.
func (b *Board) setAlarm(t *Task) {
	var times []int64
	switch {
	case t.State == wire.TaskAssigned && !t.Offer:
		times = append(times, t.Deals[len(t.Deals)-1].Due)
	case t.State == wire.TaskOpen:
		_, moves := t.decayed(b.now)
		times = append(times, t.Expires, moves)
		if t.Attended {
			times = append(times, t.seen+int64(b.config.Lease))
		}
		if t.MayLoan && !t.lastCall {
			times = append(times, t.loanFrom())
		}
	}
	if t.alarmAt >= 0 {
		heap.Remove(&b.alarms, int(t.alarmAt))
	}
	times = slices.DeleteFunc(times, func(at int64) bool { return at == 0 })
	if len(times) > 0 {
		t.alarm = slices.Min(times)
		heap.Push(&b.alarms, t)
	}
}

func (b *Board) forget(e ending) {
	t := e.task
	switch {
	case t.isLive() || t.Since != e.at || b.tasks[t.ID] != t: // It was revived.
	case t.backlog > 0 || slices.ContainsFunc(t.Deals, (*Deal).untold):
		t.Since = b.now
		b.ended = append(b.ended, ending{t, t.Since})
	default:
		delete(b.tasks, t.ID)
		b.byAge.Delete(t)
		for _, d := range t.Deals {
			delete(b.deals, d.ID)
			b.dealLog.Delete(d)
		}
		b.changes.Records = append(b.changes.Records, Record{Key: taskPrefix + t.ID})
	}
}

// alarms is a heap of tasks, soonest first.
type alarms []*Task

func (a alarms) Len() int { return len(a) }

func (a alarms) Less(i, j int) bool {
	return a[i].alarm < a[j].alarm || a[i].alarm == a[j].alarm && earlier(a[i], a[j]) < 0
}

func (a alarms) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].alarmAt, a[j].alarmAt = int32(i), int32(j)
}

func (a *alarms) Push(x any) {
	t := x.(*Task)
	t.alarmAt, *a = int32(len(*a)), append(*a, t)
}

func (a *alarms) Pop() any {
	last := len(*a) - 1
	t := (*a)[last]
	t.alarmAt, (*a)[last], *a = -1, nil, (*a)[:last]
	return t
}
