package main

import (
	"errors"
	"strings"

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

// nameAndFilter checks the arguments NAME [FILTER], where a command lists the names of that kind.
func nameAndFilter(cmd *cobra.Command, args []string, kind, lister string) error {
	switch len(args) {
	case 0:
		return usagef("%s needs the name of a %s; 'coppice %s' lists them", cmd.Name(), kind, lister)
	case 1:
		return nil
	case 2:
		_, err := parseFilterArgument(brokerMayAllow, args[1])
		return err
	}
	return usagef("%s takes a name and one filter, not %d arguments; put single quotes around the filter, and repeat a flag for each of its fields", cmd.Name(), len(args))
}

// filterAfterName returns "" if the filter was left out.
func filterAfterName(args []string) string { return strings.Join(args[1:], "") }
