package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/internal/door"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/stream/source"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	placesBucket = "COPPICE_SOURCES"
	placesFormat = 1
	// A batch has room for a loss beside its messages.
	intakeMessages = stream.BatchMessages - 1
	intakeBytes    = 4 << 20
	// An intake waits while the durable interests are so far behind, lest a backlog push what they need out of the inbox stream.
	mostUnsorted = 20_000
	// vetEvery is how often the settings of a user's stream are looked at again, for a loop that has been made since.
	vetEvery = 10 * time.Second
)

// An intake copies one of a user's streams into the inbox stream, each message once and in order. It has a goroutine, a
// check and a connection for its batches to itself, so it holds up no publisher and no other stream.
type intake struct {
	service *service
	name    string
	// live and history are the subjects that it stores on.
	live, history string
	began         time.Time
	places        *stream.Appender[source.Place]
	// One page is gathered while the other is stored.
	pages [2]page
	marks []byte

	status atomic.Pointer[wire.SourceStatus]
	// tried is closed once the first attempt to read has begun or failed. refusal is set by then if the stream will not do.
	tried     chan struct{}
	markTried func()
	refusal   error
}

// A page is one batch of a stream's messages, with the place after them. Its checker holds their header lines.
type page struct {
	checker *door.Checker
	entries []stream.Entry
	place   source.Place
	gap     source.Gap
	// lag is how many messages were waiting behind it.
	lag uint64
}

func newIntake(svc *service, name string) *intake {
	n := svc.node
	in := &intake{
		service: svc, name: name, began: time.Now(), live: wire.FromStream(name, wire.OwnerToken(n.Name)), history: wire.FromStream(name, wire.HistoryNode),
		pages: [2]page{{checker: n.Door.NewChecker()}, {checker: n.Door.NewChecker()}}, tried: make(chan struct{}),
		places: &stream.Appender[source.Place]{
			Store: n.Store, Stream: wire.InboxStream, Subjects: wire.FromStream(name, "*"), Format: placesFormat, Key: fmt.Sprintf("place.%x", name),
			Bucket: jetstream.KeyValueConfig{Bucket: placesBucket, Description: "How far each stream that Coppice sorts has been read"},
		},
	}
	in.markTried = sync.OnceFunc(func() { close(in.tried) })
	in.status.Store(&wire.SourceStatus{Stream: name, History: true}) // until it is known not to be
	return in
}

func (in *intake) run(ctx context.Context) {
	defer in.places.Close()
	retry, warnings := loop.Backoff{First: retryPause / 4, Last: time.Second}, rate.Sometimes{Interval: time.Minute}
	for {
		began, err := time.Now(), in.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > askTime {
			retry.Reset()
		}
		status := *in.status.Load()
		status.Waiting = wire.HeaderValue(err.Error())
		in.status.Store(&status)
		select {
		case <-in.tried:
		default:
			if refusal, is := errors.AsType[*wire.Error](err); is && refusal.Code == wire.CodeBadRequest {
				in.refusal = err
			}
			in.markTried()
		}
		warnings.Do(func() {
			in.service.node.Log.Warn("a stream is not being taken in; still trying", "stream", in.name, "reason", err)
		})
		retry.Wait(ctx)
	}
}

// follow reads from the stored place until something fails.
func (in *intake) follow(ctx context.Context) error {
	place, err := in.places.Open(ctx)
	if err != nil {
		return err
	}
	if place == nil {
		place = new(source.Place)
	} else {
		in.show(*place, in.status.Load().Lag, in.status.Load().Waiting)
	}
	s, err := in.open(ctx, place)
	if err != nil {
		if *place == (source.Place{}) {
			in.show(*place, 0, in.status.Load().Waiting)
		}
		return err
	}
	opening, cancel := context.WithTimeout(ctx, workTimeout)
	r, err := s.Resume(opening, *place)
	cancel()
	if err != nil {
		return err
	}
	defer r.Close()
	held := s.CachedInfo().State
	first := in.pages[0].begin(min(held.Msgs, held.LastSeq-min(held.LastSeq, r.Sequence)))
	if err := in.store(ctx, first.end(r, in.live, 0)); err != nil { // the first place, or a gap
		return err
	}
	in.service.node.Log.Info("taking in a stream", "stream", in.name, "attached", r.Attached, "after", r.Sequence, "waiting", first.lag)
	in.markTried()
	var storing errgroup.Group
	for turn, vetted := 1, time.Now(); err == nil; turn++ {
		p := in.pages[turn%2].begin(in.status.Load().Lag)
		if err = in.gather(ctx, s, r, p); err == nil && time.Since(vetted) > vetEvery {
			vetted = time.Now()
			_, err = in.open(ctx, &r.Place)
		}
		if err := storing.Wait(); err != nil {
			return err
		}
		storing.Go(func() error { return in.store(ctx, p) })
	}
	return cmp.Or(storing.Wait(), err)
}

func (p *page) begin(lag uint64) *page {
	clear(p.entries)
	p.entries, p.lag = p.entries[:0], lag
	p.checker.Reset()
	return p
}

// end takes the reader's place. What that has missed becomes a loss on a subject, after so many of the entries.
func (p *page) end(r *source.Reader, subject string, beforeGap int) *page {
	if p.gap = r.TakeGap(); p.gap.Reason != "" {
		p.entries = slices.Insert(p.entries, beforeGap, lossEntry(subject, p.gap.Reason, p.gap.Count))
	}
	p.place = r.Place
	return p
}

// open finds the stream, where its place says that it is. With none, it sets the place at the stream's beginning.
func (in *intake) open(ctx context.Context, place *source.Place) (s *source.Stream, err error) {
	h, attached := in.service.hosts, place.Attached
	if *place == (source.Place{}) {
		s, attached, err = h.either(ctx, "a stream "+in.name, named(in.name))
	} else {
		s, err = ask(ctx, h, attached, named(in.name))
	}
	if source.Absent(err) {
		hint, _ := ask(ctx, h, attached, func(ctx context.Context, store *stream.Store) (string, error) {
			return source.Nearest(ctx, store, in.name), nil
		})
		if hint != "" {
			return nil, fmt.Errorf("there is no stream %s; did you mean %s?", in.name, hint)
		}
		return nil, fmt.Errorf("there is no stream %s yet; make it, or check the name, and that the account has JetStream", in.name)
	}
	if err == nil {
		err = h.vetSource(ctx, s)
	}
	if err == nil && *place == (source.Place{}) {
		*place = s.Beginning()
		place.Attached = attached
	}
	return s, err
}

// gather waits a while for a message, and fills a page with all that have arrived. The page is good even if it then fails.
func (in *intake) gather(ctx context.Context, s *source.Stream, r *source.Reader, p *page) error {
	beforeGap := 0
	defer func() { p.end(r, in.live, beforeGap) }()
	waiting, cancel := context.WithTimeout(ctx, stream.NoteEvery)
	m, err := r.Next(waiting)
	cancel()
	if errors.Is(err, context.DeadlineExceeded) {
		asking, cancel := context.WithTimeout(ctx, askTime)
		defer cancel()
		lag, err := r.Look(asking)
		if err == nil {
			p.lag = lag
		}
		return err
	}
	for count, bytes := 0, 0; m.Msg != nil; m, err = r.Arrived() {
		subject := in.live
		if r.Take(m) && m.Delivery.Stored < in.began.UnixNano() { // the first look may come after subscribers have
			subject = in.history
		}
		in.marks = s.AppendMarks(in.marks[:0], m)
		if lines, ok := p.checker.Check(source.Published(m), in.marks); ok {
			p.entries = append(p.entries, stream.Entry{Subject: subject, Lines: lines, Payload: m.Data})
			bytes += len(lines) + len(m.Data)
		}
		if !r.Missing() {
			beforeGap = len(p.entries)
		}
		if p.lag, count = m.Delivery.Pending, count+1; count == intakeMessages || bytes >= intakeBytes {
			break
		}
	}
	return err
}

// store commits a page.
func (in *intake) store(ctx context.Context, p *page) error {
	svc := in.service
	for len(p.entries) > 0 && svc.disk.refusal() != nil { // the messages are safe where they are
		status := *in.status.Load()
		status.Waiting = "there is no room to store its messages"
		if in.status.Store(&status); !loop.Rest(ctx, retryPause) {
			return ctx.Err()
		}
	}
	if len(p.entries) > 0 && p.entries[len(p.entries)-1].Subject == in.live {
		svc.live.admit(len(p.entries))
	}
	if err := in.places.Append(ctx, p.entries, p.place); err != nil {
		return err
	}
	if p.gap.Reason != "" {
		svc.node.Log.Warn("missed messages of a stream", "stream", in.name, "count", p.gap.Count, "reason", p.gap.Reason)
	}
	in.show(p.place, p.lag, "")
	if len(p.entries) > 0 {
		in.pace(ctx, in.places.Stored())
	}
	return nil
}

// pace lets those who read the inbox stream keep up, and gives up soon, so that none of them can stop the intake.
func (in *intake) pace(ctx context.Context, stored uint64) {
	svc := in.service
	if svc.node.Cluster == nil {
		svc.live.pace(stored)
	}
	k, running := svc.keeper.Current()
	for began := time.Now(); running && k.busy.Load() && stored > k.sorted.get()+mostUnsorted && time.Since(began) < time.Second; {
		running = loop.Rest(ctx, time.Millisecond)
	}
}

func (in *intake) show(place source.Place, lag uint64, waiting string) {
	status := &wire.SourceStatus{
		Stream: in.name, Attached: place.Attached, Sequence: place.Sequence, Lag: lag, History: place.InHistory(),
		Gaps: place.Gaps, Lost: place.Lost, Replaced: place.Replaced, Waiting: waiting,
	}
	if place.Time != 0 {
		status.Time = time.Unix(0, place.Time).UTC()
	}
	in.status.Store(status)
}
