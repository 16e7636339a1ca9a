package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func init() {
	registerStatus("objects", func(env *environment, summary operator.ObjectSummary) error {
		env.printf("\nObjects: %s\n", summarizeObjects(summary))
		return nil
	})
}

func summarizeObjects(s operator.ObjectSummary) string {
	text := fmt.Sprintf("%s, %d pending, %v stored", countOf(s.Objects, "object"), s.PendingCount, wire.Size(s.StoredBytes))
	if s.QuotaBytes > 0 {
		text += fmt.Sprintf(" of a quota of %v", wire.Size(s.QuotaBytes))
	}
	if s.ConflictCount > 0 {
		text += fmt.Sprintf("; %s in followed folders", countOf(s.ConflictCount, "conflict"))
	}
	return text
}

func newObjectStatusCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the follows, each group's chain, what is pending, and conflict copies",
		Long: `In a chain, a=b carries objects both ways, a>b one way, and a~b descriptions only.
A member is tagged P if it produces, O if it takes objects, and M if it takes descriptions.`,
		Example: "  coppice object status",
		Args:    cobra.NoArgs,
		RunE: objectAction(env, func(ctx context.Context, c *client.Client, _ []string) error {
			status, err := operator.ReportObjects(ctx, c)
			if err != nil {
				return err
			}
			if env.json {
				return env.printJSON(status)
			}
			return env.printObjectStatus(status)
		}),
	}
}

func (env *environment) printObjectStatus(status operator.ObjectStatus) error {
	env.printf("Site %s: %s\n", status.Site, summarizeObjects(status.ObjectSummary))
	if status.Key != "" {
		env.printf("Key: %s\n", status.Key)
	}
	for _, f := range status.Follows {
		env.printf("Follows %s\n", describeObjectFollow(f))
	}
	for _, conflict := range status.Conflicts {
		env.printf("Conflict copy: %s\n", harmless(conflict))
	}
	for _, problem := range status.Problems {
		env.printf("Problem: %s\n", harmless(problem))
	}
	if len(status.Groups) > 0 {
		env.printf("\n")
		table := env.newTable("GROUP", "CHAIN", "MEMBERS")
		for _, g := range status.Groups {
			var members []string
			for _, site := range slices.Sorted(maps.Keys(g.Members)) {
				members = append(members, site+":"+g.Members[site])
			}
			table.row(g.Group, spellObjectChain(g), strings.Join(members, " "))
		}
		if err := table.flush(); err != nil {
			return err
		}
	}
	if len(status.Pending) == 0 {
		return nil
	}
	env.printf("\n")
	table := env.newTable("PENDING", "SITE", "VERSION", "RECEIVED", "OF", "STATE")
	for _, o := range status.Pending {
		table.row(o.Name, o.Site, o.Version, wire.Size(o.Received), wire.Size(o.Size), cmp.Or(o.Waiting, "arriving"))
	}
	if more := status.PendingCount - len(status.Pending); more > 0 {
		table.row(fmt.Sprintf("and %d more", more))
	}
	return table.flush()
}

func spellObjectChain(g operator.ObjectGroup) string {
	var words []string
	for _, e := range g.Chain {
		words = append(words, e.From+e.Flow+e.To)
	}
	if g.Degraded {
		words = append(words, "(degraded)")
	}
	return cmp.Or(strings.Join(words, " "), "none")
}
