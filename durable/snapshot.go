package durable

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A snapshot is the user streams, ready for sorting.
type snapshot struct {
	// discarded ends when the snapshot is thrown away.
	discarded context.Context
	discard   context.CancelFunc
	streams   map[string]*openStream
	matcher   *sorter.Matcher[*member]
	members   int
	// costly are the interests that the last message showed to be too costly.
	costly []*member
	// overspent are those whose owners it took beyond their share.
	overspent []*member
	// lines is room for the header lines of one copy.
	lines []byte
}

// An openStream is a user stream that is being sorted into.
type openStream struct {
	*userStream
	members map[string]*member
	// turnApart says that its overspent interests are having a turn.
	turnApart atomic.Bool
	copies    []pendingCopy
	// fed are the members whose copies the broker reads itself, and for which the next batch has some.
	fed map[*member]bool
	// saved is the cursor's sequence as it is stored, and noted says that its losses have changed since.
	saved   uint64
	savedAt time.Time
	noted   bool
	// pollAt is when to ask again whether the members that are stalled have room, and pollPause the last wait for that.
	pollAt    time.Time
	pollPause time.Duration
}

// A member is a durable interest that is being sorted into.
type member struct {
	record
	stream   *openStream
	subject  string
	interest *interest.Interest
	pattern  *sorter.Pattern[*member]
	// forwarder is set if it has a To, and queue if it is one.
	forwarder *forwarder
	queue     *queue
	// overspent says that it is behind for what it costs to match.
	overspent bool
	usage     usage
	// stall is set while it is behind for want of room, and servedAt is when it last had a turn.
	stall    *stall
	servedAt time.Time
	// These count what has happened since the last log line. why gives the latest drop's reason.
	unlogged, unloggedDead, unloggedExpired uint64
	why                                     string
	loggedAt, stallLoggedAt                 time.Time
}

// load makes the snapshot anew.
func (k *keeper) load(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if nodes := k.service.node.Cluster; nodes != nil {
		if err := nodes.AwaitLeaders(ctx, 2*time.Second); err != nil {
			return err
		}
	}
	streams, err := k.service.readUserStreams(ctx, func(string) bool { return true })
	if err != nil {
		return err
	}
	inbox, found, err := k.service.node.Store.Existing(ctx, wire.InboxStream, format)
	if !found {
		return cmp.Or(err, fmt.Errorf("stream %s has been deleted", wire.InboxStream))
	}
	end := inbox.CachedInfo().State.LastSeq
	if slices.ContainsFunc(streams, func(s *userStream) bool { return s.passes(end) }) {
		if end, err = k.service.End(ctx); err != nil {
			return err
		}
	}
	p := &snapshot{streams: map[string]*openStream{}}
	p.matcher = sorter.NewMatcher(k.service.node.Limits, func(m *member) sorter.Remedy {
		p.costly = append(p.costly, m)
		return sorter.Suspend
	})
	p.matcher.Share(payerOf, func(m *member) { p.overspent = append(p.overspent, m) })
	p.discarded, p.discard = context.WithCancel(context.Background())
	k.snapshot = p
	present := map[string]bool{}
	for _, s := range streams {
		if s.js.CachedInfo().Config.Metadata[stream.FormatKey] != strconv.Itoa(userFormat) {
			if s, err = k.service.makeUserStream(ctx, s.owner); err != nil {
				return err
			}
		}
		if err := s.repair(ctx, k.writer); err != nil {
			return err
		}
		if err := k.retreat(ctx, s, end); err != nil {
			return err
		}
		r := p.open(s)
		for name, stored := range s.records {
			if owner, known := k.service.node.Policy().Caller(s.owner); known {
				stored.Bound = owner.BoundSource()
				s.records[name] = stored
			}
			if m := k.install(r, stored, k.compileStored(r, stored)); m.interest.Suspended != "" && !m.isBehind() {
				k.setBehind(m, m.position())
			}
			present[stored.ID] = true
		}
	}
	k.unlistAllBut(present)
	return nil
}

// retreat moves a user stream back if the inbox stream ends before it, lest new messages pass for ones already sorted. That
// takes a stream that was deleted, or a power cut without syncing.
func (k *keeper) retreat(ctx context.Context, s *userStream, end uint64) error {
	if !s.passes(end) {
		return nil
	}
	k.service.node.Log.Error("the retained stream has lost its end; sorting goes on from where it stops now", "sorted", s.Sequence, "end", end)
	to := min(end, k.service.live.began)
	s.Sequence, s.Through = min(s.Sequence, to), ""
	for name, after := range s.Behind {
		s.Behind[name] = min(after, to)
	}
	for _, r := range s.records {
		r.Earlier = nil
		r.After = min(r.After, to)
		if err := s.put(ctx, k.writer, r); err != nil {
			return err
		}
	}
	return nil
}

func (p *snapshot) open(s *userStream) *openStream {
	r := &openStream{userStream: s, members: map[string]*member{}, saved: s.Sequence, fed: map[*member]bool{}}
	p.streams[s.owner] = r
	return r
}

// start is the sequence after which some interest still needs messages. It is false if there are no interests.
func (p *snapshot) start() (uint64, bool) {
	after := uint64(math.MaxUint64)
	for _, r := range p.streams {
		if len(r.members) > 0 {
			after = min(after, r.whole())
		}
	}
	return after, p.members > 0
}

// save stores the cursors whose losses have changed, and those that have moved and were last stored longer than age ago.
func (k *keeper) save(ctx context.Context, age time.Duration) error {
	for _, r := range k.snapshot.streams {
		if r.noted || r.Sequence != r.saved && time.Since(r.savedAt) >= age {
			if err := r.commit(ctx, k.writer); err != nil {
				return err
			}
		}
	}
	return nil
}

// note changes an interest's losses, which is stored with the next batch or soon after.
func (r *openStream) note(name string, change func(*losses)) {
	r.userStream.note(name, change)
	r.noted = true
}

func (r *openStream) commit(ctx context.Context, w *stream.Writer) error {
	r.saved, r.savedAt, r.noted = r.Sequence, time.Now(), false
	err := r.userStream.commit(ctx, w)
	for m := range r.fed {
		if m.queue != nil {
			m.queue.feed(r.revision)
		} else {
			loop.Ring(m.forwarder.fed)
		}
	}
	clear(r.fed)
	return err
}

// feeds notes that the next batch has a copy for an interest.
func (r *openStream) feeds(m *member) {
	if m.forwarder != nil || m.queue != nil {
		r.fed[m] = true
	}
}

func (p *snapshot) has(owner, name string) bool {
	return p.streams[owner] != nil && p.streams[owner].members[name] != nil
}
