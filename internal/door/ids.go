package door

import (
	"hash/maphash"
	"time"
)

// keptIDs is how many IDs are remembered at least, and half of how many at most.
const keptIDs = 100_000

// An idKey stands for a Nats-Msg-Id of any length. The zero one is none.
type idKey [2]uint64

// recentIDs are some of those that the stream has had in batches. Forgetting one costs only time, since JetStream knows them all.
type recentIDs struct {
	window time.Duration
	seeds  [2]maphash.Seed

	newer, older map[idKey]storedID
	turned       time.Time
}

type storedID struct {
	sequence uint64
	// sent is a time before JetStream's own, so the ID is forgotten here first.
	sent time.Time
}

func newRecentIDs(window time.Duration) *recentIDs {
	return &recentIDs{window: window, seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}}
}

func (r *recentIDs) key(id []byte) idKey {
	if len(id) == 0 {
		return idKey{}
	}
	return idKey{maphash.Bytes(r.seeds[0], id), maphash.Bytes(r.seeds[1], id)}
}

func (r *recentIDs) add(id idKey, sequence uint64, sent time.Time) {
	if len(r.newer) >= keptIDs || sent.Sub(r.turned) > r.window {
		r.older, r.newer, r.turned = r.newer, map[idKey]storedID{}, sent
	}
	r.newer[id] = storedID{sequence, sent}
}

// find returns the sequence of the message that has an ID, if that is sure to make another a duplicate.
func (r *recentIDs) find(id idKey, now time.Time) (uint64, bool) {
	stored, found := r.newer[id]
	if !found {
		stored, found = r.older[id]
	}
	if !found || now.Sub(stored.sent) >= r.window {
		return 0, false
	}
	return stored.sequence, true
}
