package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func (t *treeCommand) newName() *cobra.Command {
	var description string
	cmd := &cobra.Command{
		Use:   "name NAME [FILTER]",
		Short: "Give a filter a subject of its own, for any NATS or MQTT client",
		Long: `Make the named channel coppice.named.NAME, which carries what FILTER matches, and print
its subject. It is stored, and may overlap any other channel. Naming it again changes its
filter with no gap.

Dots in NAME nest channels. With no FILTER, each part of NAME is a word of the vocabulary.`,
		Example: `  coppice tree name ireland.light 'country == "IE" && weight < 10' --description 'fits a bicycle'
  coppice tree name ireland.under_10_kg`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 1 || len(args) > 2 {
				return usagef("name takes a name and one filter in quotes, such as: light 'weight < 10'")
			}
			return t.eventsOnly()
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			var source string
			if len(args) == 2 {
				f, err := parseFilterArgument(brokerMayAllow, args[1])
				if err != nil {
					return err
				}
				source = f.String()
			}
			return askAboutTree(cmd.Context(), t, func(ctx context.Context, c *client.Client) (client.NamedChannel, error) {
				return c.Name(ctx, args[0], source, description)
			}, func(named client.NamedChannel) error {
				for _, warning := range named.Warnings {
					t.env.notef("warning: %s", harmless(warning))
				}
				t.env.notef("named %s; subscribe to:", harmless(clip(named.Filter, 100)))
				t.env.printf("%s\n", named.Subject)
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&description, "description", "", "the `text` that tree shows beside it")
	return cmd
}

func (t *treeCommand) newUnname() *cobra.Command {
	return &cobra.Command{
		Use:     "unname NAME",
		Short:   "Remove a named channel",
		Example: `  coppice tree unname ireland.light`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usagef("unname takes the name of one channel; coppice tree lists them")
			}
			return t.eventsOnly()
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return askAboutTree(cmd.Context(), t, func(ctx context.Context, c *client.Client) (client.NamedChannel, error) {
				return c.Unname(ctx, args[0])
			}, func(named client.NamedChannel) error {
				t.env.notef("removed %s, which had %s", named.Subject, countOf(named.Subscribers, "subscriber"))
				return nil
			})
		},
	}
}

func (t *treeCommand) eventsOnly() error {
	if t.space != "" && t.space != string(wire.Events) {
		return usagef("named channels carry events; leave out --space")
	}
	return nil
}

// printNamed draws named channels as their names nest. A name that only leads to others gets a line with no figures.
func printNamed(env *environment, named []client.NamedChannel) error {
	if len(named) == 0 {
		return nil
	}
	rows, drawn := []client.Channel{{Token: strings.TrimSuffix(wire.NamedPrefix, ".")}}, map[string]bool{}
	for _, n := range named {
		parts := strings.Split(n.Name, ".")
		for i, part := range parts {
			if above := strings.Join(parts[:i+1], "."); !drawn[above] {
				rows, drawn[above] = append(rows, client.Channel{Depth: i + 1, Token: part}), true
			}
		}
		row := &rows[len(rows)-1]
		row.Rate, row.Subscribers, row.Filter = n.Rate, n.Subscribers, clip(n.Filter, 100)
		if n.Description != "" {
			row.Filter += "  # " + n.Description
		}
		if n.Suspended != "" {
			row.Token += " [suspended]"
			defer env.notef("%s: %s", n.Subject, harmless(n.Suspended))
		}
	}
	table := env.newTable("NAMED CHANNEL", "RATE", "SUBSCRIBERS", "HOLDS")
	for i, lines := range treeLines(rows) {
		table.row(lines+rows[i].Token, treeFigure("%.1f/s", rows[i].Rate), treeFigure("%.0f", float64(rows[i].Subscribers)), rows[i].Filter)
	}
	return table.flush()
}
