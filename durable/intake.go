package durable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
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
	places        *stream.Appender[source.Place]
	checker       *door.Checker
	entries       []stream.Entry
	marks         []byte
	// beforeGap is how many of the entries come before the batch's first gap, if it has one.
	beforeGap int

	status atomic.Pointer[wire.SourceStatus]
	// tried is closed once the first attempt to read has begun or failed. refusal is set by then if the stream will not do.
	tried     chan struct{}
	markTried func()
	refusal   error
}

func newIntake(svc *service, name string) *intake {
	n := svc.node
	in := &intake{
		service: svc, name: name, live: wire.FromStream(name, wire.OwnerToken(n.Name)), history: wire.FromStream(name, wire.HistoryNode),
		checker: n.Door.NewChecker(), tried: make(chan struct{}),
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
	lag, vetted := min(held.Msgs, held.LastSeq-min(held.LastSeq, r.Sequence)), time.Now()
	if err := in.store(ctx, r, lag); err != nil { // the first place, or a gap
		return err
	}
	in.service.node.Log.Info("taking in a stream", "stream", in.name, "attached", r.Attached, "after", r.Sequence, "waiting", lag)
	in.markTried()
	for err == nil {
		var readErr error
		lag, readErr = in.gather(ctx, s, r)
		if err = errors.Join(in.store(ctx, r, lag), readErr); err == nil && time.Since(vetted) > vetEvery {
			_, err = in.open(ctx, &r.Place)
			vetted = time.Now()
		}
	}
	return err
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
		return nil, fmt.Errorf("there is no stream %s yet (%w); make it, or check the name and the account", in.name, err)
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

// gather waits a while for a message, and makes a batch of all that have arrived. It returns how many more there are. What
// it has gathered is good even if it then fails.
func (in *intake) gather(ctx context.Context, s *source.Stream, r *source.Reader) (lag uint64, _ error) {
	waiting, cancel := context.WithTimeout(ctx, stream.NoteEvery)
	m, err := r.Next(waiting)
	cancel()
	if errors.Is(err, context.DeadlineExceeded) {
		asking, cancel := context.WithTimeout(ctx, askTime)
		defer cancel()
		return r.Look(asking)
	}
	lag = in.status.Load().Lag
	for count, bytes := 1, 0; m.Msg != nil; m, err = r.Arrived() {
		subject := in.live
		if r.Take(m) {
			subject = in.history
		}
		in.marks = s.AppendMarks(in.marks[:0], m)
		if lines, ok := in.checker.Check(source.Published(m), in.marks); ok {
			in.entries = append(in.entries, stream.Entry{Subject: subject, Lines: lines, Payload: m.Data})
			bytes += len(lines) + len(m.Data)
		}
		if !r.Missing() {
			in.beforeGap = len(in.entries)
		}
		if lag, count = m.Delivery.Pending, count+1; count > intakeMessages || bytes >= intakeBytes {
			break
		}
	}
	return lag, err
}

// store commits what has been gathered, with the reader's place.
func (in *intake) store(ctx context.Context, r *source.Reader, lag uint64) error {
	svc := in.service
	defer func() {
		clear(in.entries)
		in.entries, in.beforeGap = in.entries[:0], 0
		in.checker.Reset()
	}()
	gap := r.TakeGap()
	if gap.Reason != "" {
		in.entries = slices.Insert(in.entries, in.beforeGap, lossEntry(in.live, gap.Reason, gap.Count))
	}
	for len(in.entries) > 0 && svc.disk.refusal() != nil { // the messages are safe where they are
		status := *in.status.Load()
		status.Waiting = "there is no room to store its messages"
		if in.status.Store(&status); !loop.Rest(ctx, retryPause) {
			return ctx.Err()
		}
	}
	if err := in.places.Append(ctx, in.entries, r.Place); err != nil {
		return err
	}
	if gap.Reason != "" {
		svc.node.Log.Warn("missed messages of a stream", "stream", in.name, "count", gap.Count, "reason", gap.Reason)
	}
	in.show(r.Place, lag, "")
	if len(in.entries) > 0 {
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
