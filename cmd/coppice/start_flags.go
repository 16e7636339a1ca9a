package main

import (
	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

// startFlags say where among the retained messages a command is to begin.
type startFlags struct {
	flags *pflag.FlagSet
	since string
	after uint64
}

// add registers --since and --after. does says what the command does with those messages.
func (f *startFlags) add(flags *pflag.FlagSet, does string) {
	f.flags = flags
	flags.StringVar(&f.since, "since", "", does+" the retained messages since `WHEN`: 90m, 7d or 2026-01-31T09:30:00Z")
	flags.Uint64Var(&f.after, "after", 0, does+" the retained messages after the one whose Coppice-Sequence is `SEQ`")
}

// start is zero if neither flag was given.
func (f *startFlags) start() (client.Start, error) {
	if f.flags == nil {
		return client.Start{}, nil
	}
	since, after := f.flags.Changed("since"), f.flags.Changed("after")
	switch {
	case since && after:
		return client.Start{}, usagef("--since and --after both say where to begin; give one of them")
	case after:
		return client.Start{After: &f.after}, nil
	case since:
		var when wire.When
		if err := when.UnmarshalText([]byte(f.since)); err != nil {
			return client.Start{}, usagef("--since: %w", err)
		}
		return client.Start{Age: when.Age, Time: when.At}, nil
	}
	return client.Start{}, nil
}
