package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/client"
)

// A readLimit says when a command that prints what arrives is done.
type readLimit struct {
	count int
	idle  time.Duration
}

// addLimits registers --count and --idle. item is what the command prints a line for.
func (l *readLimit) addLimits(flags *pflag.FlagSet, item string) {
	flags.IntVar(&l.count, "count", 0, "exit after `N` "+item+"s")
	lengthVar(flags, &l.idle, "idle", 0, "exit after `DUR` with no "+item)
}

func (l *readLimit) check(flags *pflag.FlagSet) error {
	switch {
	case flags.Changed("count") && l.count < 1:
		return usagef("--count %d should be 1 or more", l.count)
	case l.idle < 0:
		return usagef("--idle cannot be negative")
	}
	return nil
}

// errIdle ends the wait that --idle limits.
var errIdle = errors.New("idle")

// readAll shows items until there are enough, none comes for --idle, or the user stops it. It calls flush before every
// wait, and last of all.
func readAll[T any](ctx context.Context, env *environment, limit readLimit, next func(context.Context) (T, error), show func(T) error, flush func() error) error {
	atOnce, cancel := context.WithCancel(ctx)
	cancel()
	for shown := 0; (limit.count == 0 || shown < limit.count) && ctx.Err() == nil; {
		item, err := next(atOnce)
		if errors.Is(err, context.Canceled) {
			if err := flush(); err != nil {
				return err
			}
			item, err = awaitNext(ctx, limit.idle, next)
		}
		if gap, ok := errors.AsType[*client.Gap](err); ok {
			err = flush() // so that on a terminal the report stands where the gap is
			env.notef("%v", gap)
		} else if err == nil {
			err = show(item)
			shown++
		}
		if errors.Is(err, errIdle) || err != nil && ctx.Err() != nil {
			break
		} else if err != nil {
			_ = flush() // the first error is the one to tell
			return err
		}
	}
	return flush()
}

func awaitNext[T any](ctx context.Context, idle time.Duration, next func(context.Context) (T, error)) (T, error) {
	if idle == 0 {
		return next(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, idle)
	defer cancel()
	item, err := next(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = errIdle
	}
	return item, err
}
