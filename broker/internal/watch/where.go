package watch

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"iter"

	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// whereID is the same on every node.
func whereID(subject string) string {
	sum := sha256.Sum256([]byte(subject))
	return "where-" + hex.EncodeToString(sum[:10])
}

// setWhere keeps one interest for all the subscribers of a where subject. It belongs to one of them, on any
// node, and counts against that user's quota.
func (w *Watcher) setWhere(subject string, subscribers int) error {
	id, table := whereID(subject), w.config.Interests
	if subscribers == 0 {
		table.Remove(id)
		return nil
	}
	if current := table.Get(id); current != nil {
		owner := w.heir(subject, current.Owner)
		table.Update(id, func(in *interest.Interest) { in.Subscribers, in.Owner = subscribers, owner })
		return nil
	}
	source, err := wire.ParseWhere(subject)
	if err != nil {
		return err
	}
	in, err := interest.Compile(interest.Spec{
		ID: id, Kind: interest.Where, Space: wire.Events, Source: source, Subject: subject, Subscribers: subscribers,
	}, w.config.Limits)
	if err != nil {
		return err
	}
	for user, quota := range w.users(subject) {
		in.Owner = user
		if err = table.Add(in, w.config.MaxInterests, quota); err == nil {
			return nil
		}
	}
	if err != nil && subscribers == w.local[subject].count() {
		return err
	}
	in.Owner = choose(w.remoteUsers(subject), "") // there are no users, or another node has admitted the interest
	return table.Add(in, w.config.MaxInterests, 0)
}

// heir returns owner if it still subscribes, and otherwise another user who does, or none.
func (w *Watcher) heir(subject, owner string) string {
	remote := choose(w.remoteUsers(subject), owner)
	if remote == owner && owner != "" {
		return owner
	}
	return cmp.Or(choose(w.localUsers(subject), owner), remote)
}

// choose returns preferred if it is among users, and otherwise any of them, or none.
func choose(users iter.Seq[string], preferred string) (chosen string) {
	for chosen = range users {
		if chosen == preferred {
			break
		}
	}
	return chosen
}

// remoteUsers yields a user of each other node on which a subject has subscribers.
func (w *Watcher) remoteUsers(subject string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, known := range w.remote {
			if claim := known[subject]; claim.User != "" && !yield(claim.User) {
				return
			}
		}
	}
}

func (w *Watcher) localUsers(subject string) iter.Seq[string] {
	return func(yield func(string) bool) {
		w.users(subject)(func(user string, _ int) bool { return yield(user) })
	}
}

// users yields the user of each of a subject's subscribers on this node, with its quota.
func (w *Watcher) users(subject string) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		if w.config.User == nil {
			return
		}
		for _, connection := range w.local[subject].connections {
			if !yield(w.config.User(connection)) {
				return
			}
		}
	}
}
