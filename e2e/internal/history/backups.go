package history

import (
	"slices"
	"time"
)

// A Backup is one that was taken under load, and what a broker that was restored from it gave.
type Backup struct {
	Site         string
	Began, Ended time.Time
	// Refused is why there is none.
	Refused string `json:",omitempty"`
	// Readers are a replay of the round, and the restored durable interests and queues under the names of the originals.
	Readers []*Subscriber
	// Left is how many messages those still hold.
	Left  int
	Watch *Watch
	Reads []Read
	// Deals are those that had ended before the backup began, as the restored broker tells of them.
	Deals    []Deal
	Accounts []Account
	// Confirmed has, by the queue's name, the jobs whose acknowledgements had been confirmed by then.
	Confirmed map[string][]uint64
}

// checkBackup finds in a restored site all that the site had acknowledged before the backup began.
func (r *Round) checkBackup(found *findings, views model, b *Backup) {
	if b.Refused != "" {
		if !r.disturbed(b.Site, b.Site, b.Ended) {
			found.add(RightOrRefused, "the backup of %s failed, though that site had no fault: %s", b.Site, b.Refused)
		}
		return
	}
	var restored findings
	if b.Left > 0 {
		restored.owe(NoSilentLoss, "%d stored messages are not handed out", b.Left)
	}
	for _, s := range b.Readers {
		r.checkRestored(&restored, b, s)
	}
	if b.Watch != nil {
		r.checkWatch(&restored, views, b.Watch)
	}
	for _, read := range b.Reads {
		r.checkRead(&restored, read)
	}
	var unread []string
	for _, p := range r.Puts {
		read := slices.ContainsFunc(b.Reads, func(read Read) bool { return read.Object == p.Object })
		if p.Home == b.Site && p.Version > 0 && p.Ended.Before(b.Began) && !read {
			unread = append(unread, p.Object)
		}
	}
	if unread != nil {
		restored.add(NoSilentLoss, "%v cannot be read", distinct(unread))
	}
	for _, d := range b.Deals {
		if d.Told && (d.Paid != 1 || !d.Whole) {
			restored.add(NoSilentLoss, "task %s has %d payments, or lacks its rows", d.Task, d.Paid)
		}
	}
	checkBooks(&restored, b.Accounts)
	for _, v := range restored {
		*found = append(*found, Violation{RightOrRefused, "restored from the backup of " + b.Site + ", " + v.Text, v.Owed})
	}
}

// checkRestored owes a reader its own site's messages, but for those that the original may have dealt with.
func (r *Round) checkRestored(found *findings, b *Backup, s *Subscriber) {
	if len(s.Gaps) > 0 {
		found.add(Exact, "%s was told of a gap: %s", s.Name, s.Gaps[0].Reason)
	}
	var dealtWith []Delivery
	if i := slices.IndexFunc(r.Subscribers, func(original *Subscriber) bool { return original.Name == s.Name }); i >= 0 {
		dealtWith = r.Subscribers[i].Got
	}
	for _, p := range r.Publishers {
		owed := *p
		owed.Sent = slices.Clone(p.Sent)
		for i, m := range p.Sent {
			if p.Site != b.Site || !m.storedBy(b.Began) {
				owed.Sent[i].Acknowledged = time.Time{}
			}
		}
		for _, d := range dealtWith {
			if i := d.N - p.Before - 1; d.Publisher == p.Name && d.At.Before(b.Ended) && i >= 0 && i < len(p.Sent) {
				owed.Sent[i].Acknowledged = time.Time{}
			}
		}
		arrivals, _ := s.arrivals(found, &owed)
		s.checkStored(found, &owed, arrivals)
	}
	for _, d := range s.Got {
		if slices.Contains(b.Confirmed[s.Name], d.Place) {
			found.add(Exact, "job %d of %s came back, though its acknowledgement was confirmed", d.Place, s.Name)
		}
	}
}
