package durable

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	maxReplays = 256
	// A client that takes notices is asked after every paceBytes whether it has read them, and is sent at most pacesAhead
	// such stretches unanswered. Any other cannot say, so it gets one stretch every blindPause.
	paceBytes  = 1 << 20
	pacesAhead = 4
	blindPause = 50 * time.Millisecond
	// messageBytes is what a message costs a client besides its own bytes.
	messageBytes = 200
)

// replays serves the interests that ask for retained messages first.
type replays struct {
	service *service
	workers sync.WaitGroup

	mu sync.Mutex
	// running holds each replay until its interest ends or is live.
	running map[string]*replay
}

// A replay reads the stream for one interest until it has caught up with the live reader, which then takes over.
type replay struct {
	service *service
	id      string
	cancel  context.CancelFunc
	// changed is signalled when the interest changes in the table.
	changed chan struct{}

	sieve sieve
	paces *nats.Subscription
	// unpaced is the bytes sent since the last pace, and unanswered the paces that the client has yet to answer.
	unpaced, unanswered int
}

func startReplays(svc *service) {
	all := &replays{service: svc, running: map[string]*replay{}}
	svc.node.Interests.AddStage(all.begin)
	unwatch := svc.node.Interests.Watch(all.follow)
	svc.node.OnStop(func() {
		unwatch()
		all.mu.Lock()
		for _, r := range all.running {
			r.cancel()
		}
		all.mu.Unlock()
		all.workers.Wait()
	})
}

// begin is a Stage, since that runs only on the node which took the declaration.
func (all *replays) begin(_ context.Context, in *interest.Interest, reply *wire.Declared) error {
	if in.Replay.IsZero() {
		return nil
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.running[in.ID] != nil {
		return nil // a change of filter
	}
	if len(all.running) >= maxReplays {
		return wire.Errorf(wire.CodeLimit, "%d replays are running already; try again later, or use a durable interest", maxReplays)
	}
	reply.Warnings = append(reply.Warnings, all.service.doubt(in.Replay)...)
	ctx, cancel := context.WithCancel(context.Background())
	r := &replay{service: all.service, id: in.ID, cancel: cancel, changed: make(chan struct{}, 1)}
	all.running[in.ID] = r
	all.workers.Go(func() {
		if err := r.run(ctx, in.Replay); err != nil && ctx.Err() == nil {
			r.service.node.Log.Warn("a replay failed", "interest", r.id, "error", err)
			r.service.live.sorter.Notify(r.id, wire.Notice{Kind: wire.NoticeEnded, Reason: "the replay failed: " + err.Error()})
			r.service.node.Interests.Remove(r.id)
		}
		if r.service.node.Interests.Get(r.id) == nil { // perhaps before follow could know of the replay
			all.follow(in, nil)
		}
	})
	return nil
}

func (all *replays) follow(before, after *interest.Interest) {
	if before == nil || before.Replay.IsZero() {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	switch r := all.running[before.ID]; {
	case r == nil:
	case after == nil || after.Replay.IsZero():
		r.cancel()
		delete(all.running, before.ID)
	default:
		loop.Ring(r.changed)
	}
}

func (r *replay) run(ctx context.Context, start wire.Start) error {
	if _, err := r.current(ctx); err != nil {
		return err
	}
	after, err := r.service.locate(ctx, start)
	if err != nil {
		return err
	}
	source := r.service.readAfter(after)
	defer source.Close()
	if r.paces, err = r.service.conn.SubscribeSync(wire.PacePrefix + rand.Text()); err != nil {
		return err
	}
	defer func() { _ = r.paces.Unsubscribe() }() // fails only on a closed connection
	for !r.service.live.join(r.id, source.After) {
		b, err := source.read(ctx)
		if err != nil {
			return err
		}
		if b.expired > 0 {
			r.service.live.sorter.Notify(r.id, wire.Notice{
				Kind: wire.NoticeGap, Reason: "messages left the retained stream before the replay reached them", Lost: b.expired,
			})
		}
		if err := r.deliver(ctx, b.messages); err != nil {
			return err
		}
	}
	return nil
}

// current returns the interest, once its owner is subscribed and its filter is not suspended.
func (r *replay) current(ctx context.Context) (*interest.Interest, error) {
	for {
		if in := r.service.node.Interests.Get(r.id); in == nil {
			r.cancel()
		} else if in.Started && in.Suspended == "" {
			return in, nil
		}
		select {
		case <-r.changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *replay) deliver(ctx context.Context, messages []stored) error {
	for len(messages) > 0 {
		in, err := r.current(ctx)
		if err != nil {
			return err
		}
		r.sieve.use(in.Filter, r.service.node.Limits)
		var matched []filter.Message
		costly := false
		for ; len(messages) > 0 && r.unpaced < paceBytes && !costly; messages = messages[1:] {
			m, ok := r.service.Decode(messages[0].Subject, messages[0].Header, messages[0].Data)
			if ok {
				ok, costly = r.sieve.test(m)
			}
			if ok {
				m.Header = sorter.AppendNumbered(nil, m.Header, messages[0].sequence)
				matched = append(matched, m)
				r.unpaced += messageBytes + len(m.Header) + len(m.Payload)
			}
		}
		r.service.live.sorter.Deliver(r.id, matched...)
		if costly {
			r.service.node.Log.Warn("suspended a costly filter", "interest", r.id, "owner", in.Owner)
			r.service.node.Interests.Update(r.id, func(in *interest.Interest) { in.Suspended = sorter.CostlyReason })
		}
		if r.unpaced >= paceBytes {
			if err := r.pace(ctx, in); err != nil {
				return err
			}
		}
	}
	return nil
}

// pace keeps the replay from burying its subscriber.
func (r *replay) pace(ctx context.Context, in *interest.Interest) error {
	r.unpaced = 0
	if !in.Notices {
		loop.Rest(ctx, blindPause)
		return ctx.Err()
	}
	r.service.live.sorter.Pace(r.id, r.paces.Subject)
	for r.unanswered++; r.unanswered >= pacesAhead; r.unanswered-- {
		if _, err := r.paces.NextMsgWithContext(ctx); err != nil && ctx.Err() != nil {
			return err
		}
	}
	return nil
}

// A sieve matches messages against one filter, on a goroutine that holds up nobody else.
type sieve struct {
	filter  *filter.Filter
	matcher *sorter.Matcher[struct{}]
	costly  bool
}

// use starts a run of messages.
func (s *sieve) use(f *filter.Filter, limits filter.Limits) {
	if s.filter == f && !s.costly {
		return
	}
	*s = sieve{filter: f, matcher: sorter.NewMatcher(limits, func(struct{}) sorter.Remedy {
		s.costly = true
		return sorter.Suspend
	})}
	s.matcher.Add(f, struct{}{})
}

func (s *sieve) test(m filter.Message) (matches, costly bool) {
	matched, _ := s.matcher.Match(m) // the live sorter rejects what cannot be read
	return len(matched) > 0, s.costly
}
