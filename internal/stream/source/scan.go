package source

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
)

const (
	// A scan that hears nothing for quiet asks the stream whether there is more.
	quiet = 2 * time.Second
	// A scan fails after so many errors in a row, unless it follows the stream.
	mostFailures = 5
	pollEvery    = 250 * time.Millisecond
)

// A Scan reads a stream once, and leaves it as it was.
type Scan struct {
	// It begins after a sequence, or at a time if that is set.
	After uint64
	Since time.Time
	// Subjects, if set, are the only ones to read. They must not overlap.
	Subjects []string
	// Follow goes on past what the stream holds at the start, until the context ends.
	Follow bool
	// Visit gets each message. Its Delivery has only the stream's sequence and time for certain.
	Visit func(stream.Stored) error
	// Idle, if set, is called before each wait, and Warn for each hitch that the scan goes on after.
	Idle func() error
	Warn func(error)
}

// Scan returns once Visit has had all that the stream held when it was opened.
func (s *Stream) Scan(ctx context.Context, scan Scan) error {
	if scan.Idle == nil {
		scan.Idle = func() error { return nil }
	}
	if scan.Warn == nil {
		scan.Warn = func(error) {}
	}
	if s.CachedInfo().Config.Retention == jetstream.WorkQueuePolicy {
		return s.walk(ctx, scan)
	}
	c := &scanner{Scan: scan, end: s.CachedInfo().State.LastSeq}
	c.reader = &Reader{Cursor: s.Cursor(scan.After, scan.Subjects...), source: s, Place: Place{Created: s.CachedInfo().Created.UnixNano()}}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), quiet)
		defer cancel()
		c.reader.Delete(ctx)
	}()
	if !scan.Since.IsZero() {
		if err := c.reader.Since(ctx, scan.Since); err != nil {
			return err
		}
	}
	if pending, err := c.reader.Open(ctx); err != nil || pending == 0 && !scan.Follow {
		return err
	}
	c.reader.Sequence = min(c.reader.After, c.end)
	return c.run(ctx)
}

type scanner struct {
	Scan
	reader *Reader
	end    uint64
}

func (c *scanner) run(ctx context.Context) error {
	for {
		m, err := c.reader.Arrived()
		if m.Msg == nil && err == nil {
			if err := c.Idle(); err != nil {
				return err
			}
			waiting, cancel := context.WithTimeout(ctx, quiet)
			m, err = c.reader.Next(waiting)
			cancel()
		}
		if m.Msg == nil {
			if over, err := c.mend(ctx, err); over || err != nil {
				return err
			}
			continue
		}
		r, sequence := c.reader, m.Delivery.StreamSequence
		if sequence > c.end && !c.Follow {
			return nil
		}
		r.Sequence, r.Read, r.Time = sequence, sequence, m.Delivery.Stored
		if err := c.Visit(m); err != nil || !c.Follow && (sequence == c.end || m.Delivery.Pending == 0) {
			return err
		}
		if sequence%256 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// mend deals with a silence or an error, and reports whether nothing is left to read.
func (c *scanner) mend(ctx context.Context, cause error) (over bool, _ error) {
	if errors.Is(cause, context.DeadlineExceeded) && c.Follow && ctx.Err() == nil {
		return false, nil
	}
	retry := loop.Backoff{First: pollEvery, Last: quiet}
	for failures := 0; ctx.Err() == nil; failures++ {
		r := c.reader
		pending, err := r.reopen(ctx)
		if err == nil {
			if gap := r.TakeGap(); gap.Reason != "" && !c.Follow {
				return false, errors.New(gap.Reason + " while it was being read; search it again")
			} else if gap.Reason != "" {
				c.Warn(errors.New(gap.Reason))
			}
			return pending == 0 && !c.Follow, nil
		}
		if !c.Follow && (failures >= mostFailures || Absent(err)) {
			return false, err
		}
		if failures == 1 {
			c.Warn(fmt.Errorf("%w; trying again", err))
		}
		retry.Wait(ctx)
	}
	return false, ctx.Err()
}

// walk asks for the messages one by one. A work queue lets only its workers' consumers read it, and deletes what they take.
func (s *Stream) walk(ctx context.Context, scan Scan) error {
	subject, end := ">", s.CachedInfo().State.LastSeq
	if len(scan.Subjects) == 1 {
		subject = scan.Subjects[0]
	}
	for after := scan.After; scan.Follow || after < end; {
		msg, err := s.store.FromLeader(ctx, s.Name(), subject, after+1)
		switch {
		case err != nil:
			return err
		case !scan.Follow && (msg == nil || msg.Sequence > end):
			return nil
		case msg == nil:
			if err := scan.Idle(); err != nil || !loop.Rest(ctx, pollEvery) {
				return errors.Join(err, ctx.Err())
			}
			continue
		}
		if after = msg.Sequence; msg.Time.Before(scan.Since) {
			continue
		}
		if err := scan.Visit(stream.Stored{
			Msg:      &nats.Msg{Subject: msg.Subject, Header: msg.Header, Data: msg.Data},
			Delivery: stream.Delivery{StreamSequence: msg.Sequence, Stored: msg.Time.UnixNano()},
		}); err != nil {
			return err
		}
	}
	return nil
}
