package source

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/stream"
)

// A Place is how far a stream has been read, and what that has missed.
type Place struct {
	// Attached says that the stream is on an attached NATS, and Created is when it was made, in Unix nanoseconds.
	Attached bool  `json:"attached,omitempty"`
	Created  int64 `json:"created"`
	// Sequence is the last that has been read or is known to be gone. Time is that of the last message read, and Read its
	// sequence, unless the stream has been replaced since.
	Sequence uint64 `json:"sequence"`
	Read     uint64 `json:"read,omitempty"`
	Time     int64  `json:"time,omitempty"`
	// History is where the stream ended when it was first read, and Unread how many of the messages that it held then are
	// to come. Holes in the history say nothing, so only the count shows whether some went before they were read.
	History uint64 `json:"history,omitempty"`
	Unread  uint64 `json:"unread,omitempty"`
	// Gaps and Lost count those of wire.SourceStatus, and Replaced a bucket's values that a later one overtook.
	Gaps     uint64 `json:"gaps,omitempty"`
	Lost     uint64 `json:"lost,omitempty"`
	Replaced uint64 `json:"replaced,omitempty"`
}

// InHistory reports whether some of the history has yet to be read.
func (p Place) InHistory() bool { return p.Sequence < p.History }

// A Gap is what a reader will never have. Its zero value is none.
type Gap struct {
	Reason string
	// Count is 0 if it is not known.
	Count uint64
}

// Beginning returns the place before all that the stream holds.
func (s *Stream) Beginning() Place {
	info := s.CachedInfo()
	p := Place{Created: info.Created.UnixNano(), Sequence: info.State.LastSeq, History: info.State.LastSeq, Unread: info.State.Msgs}
	if p.Unread > 0 {
		p.Sequence = info.State.FirstSeq - 1
	}
	return p
}

// A Reader goes on from a Place, and accounts for all that it does not find. After an error, make another.
type Reader struct {
	*stream.Cursor
	Place
	source *Stream
	// opened is where the stream ended when the reader began, if another had read it before.
	opened uint64
	// looked is where it ended at the last Look.
	looked uint64
	gap    Gap
}

// Resume returns a reader of what follows a place. If the stream is not the one that the place is in, or has gone back to an
// earlier state, that is a gap, and the reader goes on by time: so it repeats nothing of a stream that was restored, and
// skips nothing of one that is new.
func (s *Stream) Resume(ctx context.Context, at Place) (*Reader, error) {
	r := &Reader{Cursor: s.Cursor(at.Sequence), Place: at, source: s}
	if _, err := r.reopen(ctx); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// reopen makes a consumer, and returns how many messages that has to deliver. After an error the place is as it was.
func (r *Reader) reopen(ctx context.Context) (pending uint64, err error) {
	// The consumer comes first, so that it cannot be of a stream that is made after the check.
	if pending, err = r.Open(ctx); err != nil {
		return 0, err
	}
	info, err := r.source.Info(ctx)
	if err != nil {
		return 0, fmt.Errorf("open stream %s: %w", r.Stream, err)
	}
	replaced, err := r.replaced(ctx, info)
	if err == nil && replaced {
		pending, err = r.beginAgain(ctx, info)
	}
	if err != nil {
		return 0, err
	}
	if r.Time != 0 {
		r.opened = info.State.LastSeq
	}
	if r.Created = info.Created.UnixNano(); info.State.Msgs == 0 {
		r.skipTo(info.State.LastSeq)
	}
	return pending, nil
}

func (r *Reader) beginAgain(ctx context.Context, info *jetstream.StreamInfo) (pending uint64, err error) {
	if r.After = r.source.Beginning().Sequence; info.State.Msgs > 0 && (!r.anew(info) || isCopy(info)) {
		err = r.Since(ctx, time.Unix(0, r.Time+1))
	}
	if err == nil {
		pending, err = r.Open(ctx)
	}
	if err == nil {
		r.Sequence, r.Read, r.History, r.Unread = r.After, 0, 0, 0
		r.gap = Gap{Reason: "stream " + r.Stream + " was made anew, or restored from an earlier state"}
	}
	return pending, err
}

func (r *Reader) anew(info *jetstream.StreamInfo) bool { return info.Created.UnixNano() != r.Created }

// isCopy reports whether a stream has messages from before it was made, as one has that is restored or mirrored.
func isCopy(info *jetstream.StreamInfo) bool {
	return info.State.Msgs > 0 && info.State.FirstTime.Before(info.Created)
}

// replaced reports whether the place is not one of this stream. A stream that is moved or restored whole is made anew too,
// so its messages decide where they can.
func (r *Reader) replaced(ctx context.Context, info *jetstream.StreamInfo) (bool, error) {
	held := info.State
	if r.Sequence > held.LastSeq {
		return true, nil
	}
	if held.Msgs > 0 && r.Read >= held.FirstSeq {
		msg, err := r.Store.FromLeader(ctx, r.Stream, ">", r.Read)
		if err != nil {
			return false, err
		}
		if msg != nil && msg.Sequence == r.Read {
			return msg.Time.UnixNano() != r.Time, nil
		}
	}
	return r.anew(info) && !isCopy(info), nil
}

// Look asks the stream how it stands, when nothing has arrived for a while, and returns how many messages wait. It fails if
// the stream has been replaced.
func (r *Reader) Look(ctx context.Context) (lag uint64, _ error) {
	info, err := r.source.Info(ctx)
	switch {
	case err != nil:
		return 0, fmt.Errorf("open stream %s: %w", r.Stream, err)
	case r.anew(info) || info.State.LastSeq < r.Sequence:
		return 0, fmt.Errorf("stream %s has changed", r.Stream)
	}
	lag = min(info.State.Msgs, info.State.LastSeq-r.Sequence)
	if info.State.LastSeq == r.Sequence || r.looked != info.State.LastSeq {
		r.looked = info.State.LastSeq
		return lag, nil
	}
	// The same end twice, with nothing read between: either what is left has been deleted, or the consumer is stuck.
	next, err := r.Store.FromLeader(ctx, r.Stream, ">", r.Sequence+1)
	if next == nil && err == nil {
		r.skipTo(info.State.LastSeq)
		return 0, nil
	}
	return lag, cmp.Or(err, fmt.Errorf("stream %s has messages that its consumer does not deliver", r.Stream))
}

// skipTo accounts for the sequences up to one, of which no message is to come.
func (r *Reader) skipTo(sequence uint64) {
	if sequence <= r.Sequence {
		return
	}
	var ofHistory, since uint64
	if sequence >= r.History {
		ofHistory, since, r.Unread = r.Unread, sequence-max(r.Sequence, r.History), 0
	}
	if r.source.IsBucket() && (r.Sequence >= r.opened || since == 0) {
		// A bucket keeps few values of a key, so one that is quickly replaced is missed even by a reader that keeps up.
		r.Replaced += ofHistory + since
	} else if lost := ofHistory + since; lost > 0 && (r.gap == Gap{} || r.gap.Count > 0) {
		r.gap = Gap{Reason: "stream " + r.Stream + " dropped messages before they were read", Count: r.gap.Count + lost}
	}
	r.Sequence = sequence
}

// Take moves the place past a message that the cursor has returned, and reports whether that is of the history.
func (r *Reader) Take(m stream.Stored) (history bool) {
	sequence := m.Delivery.StreamSequence
	r.skipTo(sequence - 1)
	if history = sequence <= r.History; history {
		r.Unread -= min(r.Unread, 1)
	}
	if sequence == r.History && r.Unread > 0 {
		r.skipTo(sequence)
	}
	r.Sequence, r.Read, r.Time = sequence, sequence, m.Delivery.Stored
	return history
}

// Missing reports whether TakeGap would return one.
func (r *Reader) Missing() bool { return r.gap != Gap{} }

// TakeGap returns what has been missed since the last call, and counts it in the place.
func (r *Reader) TakeGap() (gap Gap) {
	if gap, r.gap = r.gap, (Gap{}); gap != (Gap{}) {
		r.Gaps, r.Lost = r.Gaps+1, r.Lost+gap.Count
	}
	return gap
}
