package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func oneChannel(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return usagef("%s takes one channel, such as coppice.ch.country=IE or 'country == \"IE\"'", cmd.Name())
	}
	return nil
}

func (t *treeCommand) newPin() *cobra.Command {
	return &cobra.Command{
		Use:   "pin CHANNEL",
		Short: "Fix a channel for good, so that any NATS client can subscribe to it",
		Long: `Fix a channel for good, growing it if need be, and print the subject to subscribe to.

CHANNEL is a subject, a path, words of the vocabulary, or a filter. Pins share one tree, so
two can clash. A named channel (tree name) takes any filter, beside any other.`,
		Example: `  coppice tree pin coppice.ch.country=IE
  coppice tree pin 'country == "IE" && weight < 10'`,
		Args: oneChannel,
		RunE: func(cmd *cobra.Command, args []string) error {
			return askAboutTree(cmd.Context(), t, func(ctx context.Context, c *client.Client) (client.Pinned, error) {
				return c.Pin(ctx, client.Space(t.space), args[0])
			}, func(pinned client.Pinned) error {
				t.env.notef("pinned %s; subscribe to:", pinned.Subject)
				t.env.printf("%s\n", pinned.Subscribe)
				return nil
			})
		},
	}
}

func (t *treeCommand) newUnpin() *cobra.Command {
	return &cobra.Command{
		Use:     "unpin CHANNEL",
		Short:   "Leave a pinned channel to the policies again",
		Example: `  coppice tree unpin coppice.ch.country=IE`,
		Args:    oneChannel,
		RunE: func(cmd *cobra.Command, args []string) error {
			return askAboutTree(cmd.Context(), t, func(ctx context.Context, c *client.Client) (client.Pinned, error) {
				return c.Unpin(ctx, client.Space(t.space), args[0])
			}, func(pinned client.Pinned) error {
				t.env.notef("unpinned %s", pinned.Subject)
				return nil
			})
		},
	}
}

func (t *treeCommand) newPlan() *cobra.Command {
	var subscribers int
	cmd := &cobra.Command{
		Use:   "plan [FILTER...]",
		Short: "Show what the policies are heading for, and change nothing",
		Long: `Show the rewrites that the policies would make if they waited for nothing, and change
nothing. Each FILTER is one more interest to suppose.`,
		Example: `  coppice tree plan
  coppice tree plan 'weight < 10' --subscribers 20`,
		RunE: func(cmd *cobra.Command, filters []string) error {
			if subscribers < 1 {
				return usagef("--subscribers %d must be at least 1", subscribers)
			}
			for _, source := range filters {
				if _, err := parseFilterArgument(brokerMayAllow, source); err != nil {
					return err
				}
			}
			return askAboutTree(cmd.Context(), t, func(ctx context.Context, c *client.Client) (wire.History, error) {
				return operator.Plan(ctx, c, wire.PlanRequest{Space: wire.Space(t.space), Filters: filters, Subscribers: subscribers})
			}, func(plan wire.History) error {
				if len(plan.Rewrites) == 0 {
					t.env.printf("No rewrite is planned: version %d is what the policies want.\n", plan.Version)
				}
				printRewrites(t.env, plan.Rewrites, true)
				return nil
			})
		},
	}
	cmd.Flags().IntVar(&subscribers, "subscribers", 3, "suppose `N` subscribers for each FILTER")
	return cmd
}

func (t *treeCommand) newHistory() *cobra.Command {
	return &cobra.Command{
		Use:     "history",
		Short:   "Show what each rewrite changed, why, and what it saved",
		Example: `  coppice tree history`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return askAboutTree(cmd.Context(), t, func(ctx context.Context, c *client.Client) (wire.History, error) {
				return operator.History(ctx, c, wire.Space(t.space))
			}, func(history wire.History) error {
				if len(history.Rewrites) == 0 {
					t.env.notef("The tree has not been rewritten yet.")
				}
				printRewrites(t.env, history.Rewrites, false)
				return nil
			})
		},
	}
}

func printRewrites(env *environment, rewrites []wire.Rewrite, planned bool) {
	for i, r := range rewrites {
		if i > 0 {
			env.printf("\n")
		}
		when := r.Time.Local().Format(time.DateTime)
		if planned {
			when = "planned"
		}
		env.printf("version %d, %s, by %s: %s\n", r.Version, when, harmless(r.By), harmless(r.Reason))
		if r.Refused != "" {
			env.printf("  refused  %s\n", harmless(r.Refused))
			continue
		}
		printBranches(env, "added", r.Added)
		printBranches(env, "removed", r.Removed)
		env.printf("  tree     %s\n", harmless(strings.TrimPrefix(strings.Join(r.Levels, ", ")+"; "+countOf(r.Leaves, "leaf channel"), "; ")))
		if r.Saved != nil || !slices.Contains([]string{"pin", "unpin", "subscriber"}, r.By) { // those are not made to save
			env.printf("  saving   %s\n", describeSaving(r, planned))
		}
	}
}

func printBranches(env *environment, verb string, branches wire.Branches) {
	text := strings.Join(branches.Tokens, " ")
	if more := branches.Count - len(branches.Tokens); more > 0 && text == "" {
		text = fmt.Sprint(more, " of its branches")
	} else if more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	if text != "" {
		env.printf("  %-8s %s\n", verb, text)
	}
}

func describeSaving(r wire.Rewrite, planned bool) string {
	percent := func(share float64) string { return fmt.Sprintf("%d%%", int(math.Round(100*share))) }
	const of = " of the broker's CPU time, against no tree"
	switch {
	case r.Undone:
		return percent(*r.Saved) + of + ", measured, so it was undone"
	case r.Saved != nil:
		return percent(*r.Saved) + of + ", measured"
	case r.Expected == 0 && !planned:
		return "not measured, and none was estimated"
	case planned:
		return percent(r.Expected) + of + ", as an estimate"
	}
	return percent(r.Expected) + of + ", as an estimate: not measured"
}
