package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/filter"
)

// brokerMayAllow leaves the limits on a filter to the broker, whose operator may have raised them.
var brokerMayAllow = filter.Limits{FilterBytes: 64 << 20, ListItems: 10_000_000, Nesting: 10_000}

// parseFilterArgument parses a filter from the command line. A fault is bad
// usage, and is shown with a caret under its column.
func parseFilterArgument(limits filter.Limits, src string) (*filter.Filter, error) {
	f, err := limits.Parse(src)
	if fault, ok := errors.AsType[*filter.Error](err); ok {
		return nil, usagef("bad filter: %w\n%s", fault, fault.Pointer())
	}
	return f, err
}

// oneFilter is the Args of a command that takes a filter and nothing else.
func oneFilter(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return usagef("%s needs a filter, such as 'delay > 30', or true for every message", cmd.Name())
	case len(args) > 1:
		return usagef("%s takes one filter, not %d arguments; put single quotes around all of it", cmd.Name(), len(args))
	}
	return nil
}
