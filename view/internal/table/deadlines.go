package table

import (
	"container/heap"
	"math"
	"time"
)

const never = math.MaxInt64

// later adds a length of time to Unix nanoseconds, and stops at never.
func later(nanos int64, by time.Duration) int64 {
	if nanos > never-int64(by) {
		return never
	}
	return nanos + int64(by)
}

// deadlines is a heap of the slots whose records are to go at some time.
type deadlines struct {
	heap []deadline
	// places has, for each slot, 1 more than its place in the heap.
	places []int32
}

type deadline struct {
	due  int64
	slot int32
}

func (d *deadlines) first() (slot int32, due int64) {
	if len(d.heap) == 0 {
		return 0, never
	}
	return d.heap[0].slot, d.heap[0].due
}

func (d *deadlines) set(slot int32, due int64) {
	place := -1
	if int(slot) < len(d.places) {
		place = int(d.places[slot]) - 1
	}
	switch {
	case place >= 0 && due == never:
		heap.Remove(d, place)
	case place >= 0:
		d.heap[place].due = due
		heap.Fix(d, place)
	case due != never:
		heap.Push(d, deadline{due, slot})
	}
}

func (d *deadlines) Len() int           { return len(d.heap) }
func (d *deadlines) Less(i, j int) bool { return d.heap[i].due < d.heap[j].due }

func (d *deadlines) Swap(i, j int) {
	d.heap[i], d.heap[j] = d.heap[j], d.heap[i]
	d.places[d.heap[i].slot], d.places[d.heap[j].slot] = int32(i+1), int32(j+1)
}

func (d *deadlines) Push(added any) {
	last := added.(deadline)
	for len(d.places) <= int(last.slot) {
		d.places = append(d.places, 0)
	}
	d.heap = append(d.heap, last)
	d.places[last.slot] = int32(len(d.heap))
}

func (d *deadlines) Pop() any {
	d.places[d.heap[len(d.heap)-1].slot] = 0
	d.heap = d.heap[:len(d.heap)-1]
	return nil
}
