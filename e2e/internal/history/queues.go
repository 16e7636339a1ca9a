package history

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A Queue is what became of a queue's jobs. That each is stored once and in order is checked as for any durable interest.
type Queue struct {
	Name, Site string
	// Ordered says that one job of each key may be out at a time.
	Ordered bool
	// Left is how many jobs its site last said that it has.
	Left  int
	Holds []*Hold
}

// A Hold is one delivery of a job.
type Hold struct {
	// Job rises in the order in which the jobs were stored, and Count with each delivery of one.
	Job        uint64
	Key, Count int
	Taker      string
	// Unwanted says that the job does not match the taker's filter.
	Unwanted bool
	Got      time.Time
	// Lasts is how long after Got the job is surely still the taker's, if it came with no delay.
	Lasts time.Duration
	// LetGo is when the taker was about to hand it back or, if Done, to acknowledge it.
	LetGo time.Time `json:",omitzero"`
	Done  bool
	// Confirmed is when the broker confirmed the acknowledgement.
	Confirmed time.Time `json:",omitzero"`
}

// end returns a time until which a taker surely held its job. The broker counts from when it sent the job, and a
// paused node may have had it since the pause began.
func (r *Round) end(q *Queue, h *Hold) time.Time {
	sent := h.Got
	for _, f := range r.Faults {
		if f.Kind == Pause && f.Site == q.Site && f.From.Before(sent) && (f.Until.IsZero() || h.Got.Before(f.Until.Add(MostLag))) {
			sent = f.From
		}
	}
	if end := sent.Add(h.Lasts); h.LetGo.IsZero() || end.Before(h.LetGo) {
		return end
	}
	return h.LetGo
}

func (r *Round) checkQueue(found *findings, q *Queue) {
	if q.Left > 0 {
		found.owe(NoSilentLoss, "%s still has %d jobs", q.Name, q.Left)
	}
	byJob := map[uint64][]*Hold{}
	for _, h := range q.Holds {
		if byJob[h.Job] = append(byJob[h.Job], h); h.Unwanted {
			found.add(Exact, "%s gave job %d to %s, whose filter does not match", q.Name, h.Job, h.Taker)
		}
	}
	var floor uint64
	if i := slices.IndexFunc(r.Subscribers, func(s *Subscriber) bool { return s.Name == q.Name }); i >= 0 {
		floor = r.Subscribers[i].Floor
	}
	lastOfKey := map[int]*Hold{}
	for _, job := range slices.Sorted(maps.Keys(byJob)) {
		holds := byJob[job]
		slices.SortStableFunc(holds, func(a, b *Hold) int { return cmp.Compare(a.Count, b.Count) })
		first, last := holds[0], holds[len(holds)-1]
		if job <= floor {
			found.add(Exact, "job %d of %s came back at %s from an earlier round", job, q.Name, clock(first.Got))
			continue
		}
		if !last.Done {
			found.owe(NoSilentLoss, "job %d of %s was never done", job, q.Name)
		}
		for i, h := range holds[1:] {
			before := holds[i]
			// After a failover, the broker may not know which delivery finished a job, and confirms any acknowledgement of it.
			doneSince := slices.ContainsFunc(holds[i+1:], func(later *Hold) bool { return later.Done && later.LetGo.Before(before.Confirmed) })
			switch {
			case h.Count == before.Count || h.Got.Before(r.end(q, before)):
				found.add(Exact, "job %d of %s was held by two at once: by %s from %s, and by %s from %s",
					job, q.Name, before.Taker, clock(before.Got), h.Taker, clock(h.Got))
			case !before.Confirmed.IsZero() && !doneSince:
				found.add(Exact, "job %d of %s came back at %s, though the acknowledgement of %s was confirmed", job, q.Name, clock(h.Got), before.Taker)
			}
		}
		if earlier := lastOfKey[first.Key]; q.Ordered && earlier != nil && earlier.Done && first.Got.Before(earlier.LetGo) {
			found.add(Exact, "job %d of %s went out at %s, before job %d of its key was done", job, q.Name, clock(first.Got), earlier.Job)
		}
		lastOfKey[first.Key] = last
	}
}
