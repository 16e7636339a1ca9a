package dispatch

import (
	heaps "container/heap"
	"slices"
	"time"
)

// A heap keeps the least of its items first, for container/heap.
type heap[T item[T]] []T

type item[T any] interface {
	before(other T) bool
	// moved tells an item its index, or -1 when it leaves.
	moved(index int)
}

func (h heap[T]) Len() int           { return len(h) }
func (h heap[T]) Less(i, j int) bool { return h[i].before(h[j]) }

func (h heap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].moved(i)
	h[j].moved(j)
}

func (h *heap[T]) Push(x any) {
	x.(T).moved(len(*h))
	*h = append(*h, x.(T))
}

func (h *heap[T]) Pop() any {
	last := (*h)[len(*h)-1]
	last.moved(-1)
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return last
}

// A timer ends either a request, or a job's hold or delay.
type timer struct {
	at time.Time
	// slot is one more than its index, and 0 while it is not set.
	slot    int
	attempt *attempt
	request *request
}

func (t *timer) before(other *timer) bool { return t.at.Before(other.at) }
func (t *timer) moved(index int)          { t.slot = index + 1 }

func (d *Dispatcher) set(t *timer, at time.Time) {
	if t.at = at; t.slot == 0 {
		heaps.Push(&d.timers, t)
	} else {
		heaps.Fix(&d.timers, t.slot-1)
	}
}

func (d *Dispatcher) unset(t *timer) {
	if t.slot > 0 {
		heaps.Remove(&d.timers, t.slot-1)
	}
}

// Due returns when Expire next has work, or the zero time.
func (d *Dispatcher) Due() (due time.Time) {
	if len(d.timers) > 0 {
		due = d.timers[0].at
	}
	if len(d.takers) > 0 && (due.IsZero() || d.review.Before(due)) {
		return d.review
	}
	return due
}

// Expire ends the requests, holds and delays whose time is up, and forgets the takers that have left.
func (d *Dispatcher) Expire(now time.Time) {
	for len(d.timers) > 0 && !d.timers[0].at.After(now) {
		switch t := heaps.Pop(&d.timers).(*timer); {
		case t.request != nil:
			d.end(now, t.request)
		case t.attempt.state == held:
			if holder := t.attempt.holder; holder != nil && len(holder.requests) == 0 {
				holder.silent = true
			}
			d.giveBack(now, t.attempt, 0)
		default:
			d.wait(now, t.attempt)
		}
	}
	if !now.Before(d.review) {
		d.review = now.Add(reviewEvery)
		d.reviewTakers(now)
	}
}
