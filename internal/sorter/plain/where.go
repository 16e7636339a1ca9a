package plain

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"iter"

	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// whereID is the same on every node.
func whereID(subject string) string {
	sum := sha256.Sum256([]byte(subject))
	return "where-" + hex.EncodeToString(sum[:10])
}

// setWhere keeps one interest for all the subscribers of a where subject. It belongs to one of them, on any
// node, and counts against that user's quota.
func (p *Poller) setWhere(subject string, subscribers int) error {
	id, table := whereID(subject), p.config.Interests
	if subscribers == 0 {
		table.Remove(id)
		return nil
	}
	if current := table.Get(id); current != nil {
		owner := p.heir(subject, current.Owner)
		table.Update(id, func(in *interest.Interest) { in.Subscribers, in.Owner = subscribers, owner })
		return nil
	}
	source, err := wire.ParseWhere(subject)
	if err != nil {
		return err
	}
	in, err := interest.Compile(interest.Spec{
		ID: id, Kind: interest.Where, Space: wire.Events, Source: source, Subject: subject, Subscribers: subscribers,
	}, p.config.Limits)
	if err != nil {
		return err
	}
	for user, quota := range p.users(subject) {
		in.Owner = user
		if err = table.Add(in, p.config.MaxInterests, quota); err == nil {
			return nil
		}
	}
	if err != nil && subscribers == p.local[subject].count() {
		return err
	}
	in.Owner = choose(p.remoteUsers(subject), "") // there are no users, or another node has admitted the interest
	return table.Add(in, p.config.MaxInterests, 0)
}

// heir returns owner if it still subscribes, and otherwise another user who does, or none.
func (p *Poller) heir(subject, owner string) string {
	remote := choose(p.remoteUsers(subject), owner)
	if remote == owner && owner != "" {
		return owner
	}
	return cmp.Or(choose(p.localUsers(subject), owner), remote)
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
func (p *Poller) remoteUsers(subject string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, known := range p.remote {
			if present := known[subject]; present.User != "" && !yield(present.User) {
				return
			}
		}
	}
}

func (p *Poller) localUsers(subject string) iter.Seq[string] {
	return func(yield func(string) bool) {
		p.users(subject)(func(user string, _ int) bool { return yield(user) })
	}
}

// users yields the user of each of a subject's subscribers on this node, with its quota.
func (p *Poller) users(subject string) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		if p.config.User == nil {
			return
		}
		for _, connection := range p.local[subject].connections {
			if !yield(p.config.User(connection)) {
				return
			}
		}
	}
}
