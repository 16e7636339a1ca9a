package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() { register(newStatusCommand) }

func newStatusCommand(env *environment) *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what the broker has sorted, dropped and rejected, and for whom",
		Example: `  coppice status
  coppice status --limit 0 --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if limit < 0 {
				return usagef("--limit %d cannot be negative", limit)
			}
			c, err := env.connect(cmd.Context())
			if err != nil {
				return err
			}
			defer c.Close()
			status, err := fetchStatus(cmd.Context(), c, limit)
			if err != nil {
				return err
			}
			if env.json {
				return env.printJSON(status)
			}
			return printStatus(env, status)
		},
	}
	cmd.Flags().IntVar(&limit, "limit", 100, "list the `N` busiest interests, or all for 0")
	cmd.AddCommand(newAgreementCommand(env))
	return cmd
}

// fetchStatus gathers as many pages as it takes. The order can change between
// them, so an interest that comes twice is listed once.
func fetchStatus(ctx context.Context, c *client.Client, limit int) (client.Status, error) {
	const pageSize = 1000
	var status client.Status
	interests, listed := []client.InterestStatus{}, map[string]bool{}
	for offset := 0; ; {
		want := pageSize
		if limit > 0 {
			want = min(want, limit-offset)
		}
		page, err := c.Status(ctx, offset, want)
		if err != nil {
			return status, err
		}
		if offset == 0 {
			status = page
		}
		for _, in := range page.Interests {
			if !listed[in.ID] {
				listed[in.ID], interests = true, append(interests, in)
			}
		}
		offset += len(page.Interests)
		if len(page.Interests) == 0 || offset >= page.InterestCount || limit > 0 && offset >= limit {
			status.Interests = interests
			return status, nil
		}
	}
}

func printStatus(env *environment, s client.Status) error {
	env.printf("Site %s, node %s, version %s, up %v\n\n", s.Site, s.Node, s.Version, max(0, time.Since(s.Started)).Round(time.Second))
	t := env.newTable()
	t.row("sorted", s.Sorted, fmt.Sprintf("%d wanted by no live interest", s.Unmatched))
	t.row("delivered", s.Deliveries, fmt.Sprintf("in %d channel and %d private publishes", s.ChannelPublishes, s.PrivatePublishes))
	if s.LastRejection == "" {
		t.row("rejected", s.Rejected, "could not be read")
	} else {
		t.row("rejected", s.Rejected, "the latest: "+s.LastRejection)
	}
	t.row("dropped", s.Dropped, fmt.Sprintf("came through another server too fast; %d bytes wait now", s.QueuedBytes))
	if err := t.flush(); err != nil {
		return err
	}
	if err := printStatusInterests(env, s); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(s.Sections)) {
		if err := printStatusSection(env, name, s.Sections[name]); err != nil {
			return fmt.Errorf("show the status of %s: %w", name, err)
		}
	}
	return nil
}

func printStatusInterests(env *environment, s client.Status) error {
	env.printf("\nInterests: %d", s.InterestCount)
	if len(s.Interests) < s.InterestCount {
		env.printf(", of which the %d busiest (--limit 0 lists all)", len(s.Interests))
	}
	env.printf("\n")
	if len(s.Interests) == 0 {
		return nil
	}
	t := env.newTable("NAME", "KIND", "SERVED ON", "MATCHED", "UNKNOWN", "DROPPED", "THINNED", "FILTER")
	for _, in := range s.Interests {
		kind, served := in.Kind, "own subject"
		if wire.Space(in.Space) == wire.Objects || wire.Space(in.Space) == wire.Bids {
			kind += " (" + string(in.Space) + ")"
		}
		if in.Suspended != "" {
			served = "suspended"
		} else if in.Covered {
			served = "channels"
		}
		t.row(cmp.Or(in.Name, in.ID), kind, served, in.Matched, in.Unknown, in.Dropped, in.Thinned, clip(in.Filter, 80))
	}
	err := t.flush()
	for _, in := range s.Interests {
		if in.Suspended != "" {
			env.printf("%s is suspended: %s\n", harmless(cmp.Or(in.Name, in.ID)), harmless(in.Suspended))
		}
	}
	return err
}

// clip shortens text to at most so many characters.
func clip(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}
