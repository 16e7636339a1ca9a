package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func init() {
	register(newTreeCommand)
	registerStatus("tree", printTreeStatus)
}

// treeCommand is what tree and its subcommands share.
type treeCommand struct {
	env   *environment
	space string
}

func newTreeCommand(env *environment) *cobra.Command {
	t := &treeCommand{env: env}
	var request client.TreeRequest
	var all bool
	cmd := &cobra.Command{
		Use:   "tree",
		Short: "Show the channels, with their rates and subscribers",
		Long: `Show the channels, with their rates and subscribers.

A split that siblings share is drawn once in full, and elsewhere only where it has
traffic. --all and --json list every channel, for as long as they fit one reply.`,
		Example: `  coppice tree
  coppice tree --beneath country=IE --all
  coppice tree --space objects --json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			request.Space, request.Brief = client.Space(t.space), !all && !env.json
			return askAboutTree(cmd.Context(), t, func(ctx context.Context, c *client.Client) (client.Tree, error) {
				return c.Tree(ctx, request)
			}, func(tree client.Tree) error { return printTree(env, tree, true) })
		},
	}
	cmd.PersistentFlags().StringVar(&t.space, "space", "", "the tree of `SPACE`: events (the default), objects or bids")
	cmd.Flags().StringVar(&request.Beneath, "beneath", "", "start at this `channel`: a subject, a path, words of the vocabulary, a filter or a name")
	cmd.Flags().BoolVar(&all, "all", false, "list idle channels too")
	cmd.AddCommand(t.newName(), t.newUnname(), t.newPin(), t.newUnpin(), t.newPlan(), t.newHistory(), t.newFields())
	return cmd
}

// askAboutTree makes one request, and prints the reply as JSON or for people.
func askAboutTree[Reply any](ctx context.Context, t *treeCommand, ask func(context.Context, *client.Client) (Reply, error), show func(Reply) error) error {
	if _, err := wire.ParseSpace(t.space); err != nil {
		return usagef("--space: %w", err)
	}
	c, err := t.env.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	reply, err := ask(ctx, c)
	if err != nil {
		return err
	}
	if t.env.json {
		return t.env.printJSON(reply)
	}
	return show(reply)
}

func printTree(env *environment, tree client.Tree, withMeanings bool) error {
	env.printf("%s: version %d, %s\n\n", tree.Space, tree.Version, countOf(tree.Leaves, "leaf channel"))
	if len(tree.Channels) > 0 {
		if err := printChannels(env, tree.Channels, withMeanings); err != nil {
			return err
		}
	}
	if len(tree.Channels) > 0 && len(tree.Named) > 0 {
		env.printf("\n")
	}
	if err := printNamed(env, tree.Named); err != nil {
		return err
	}
	if tree.Partial && withMeanings {
		env.notef("\nSome channels are left out; see --all and --beneath.")
	}
	for _, policy := range tree.Policies {
		if problem := treeProblem(policy); problem != "" {
			env.notef("%s", problem)
		}
	}
	return nil
}

func printChannels(env *environment, channels []client.Channel, withMeanings bool) error {
	columns := 5
	if !withMeanings {
		columns--
	}
	table := env.newTable([]any{"CHANNEL", "RATE", "SHARE", "SUBSCRIBERS", "HOLDS"}[:columns]...)
	for i, lines := range treeLines(channels) {
		c := channels[i]
		label, holds := c.Token, clip(c.Filter, 100)
		if i == 0 {
			label = c.Subject
		}
		if c.Name != "" {
			label += " (" + treeName(c) + ")"
		}
		if c.Pinned {
			label += " [pinned]"
		}
		if c.Plain > 0 {
			label += fmt.Sprintf(" [%d plain]", c.Plain)
		}
		if c.Description != "" {
			holds += "  # " + c.Description
		}
		table.row([]any{lines + label, treeFigure("%.1f/s", c.Rate), treeFigure("%.1f%%", 100*c.Share), treeFigure("%.0f", float64(c.Subscribers)), holds}[:columns]...)
	}
	return table.flush()
}

// treeName returns the vocabulary's name for a channel, without the field if that has no name of its own.
func treeName(c client.Channel) string {
	field, _, _ := strings.Cut(c.Token, "=")
	return strings.TrimPrefix(c.Name, field+"=")
}

func treeFigure(format string, figure float64) string {
	if figure == 0 {
		return "-"
	}
	return fmt.Sprintf(format, figure)
}

// treeLines draws, for each channel, the lines that join it to those above.
func treeLines(channels []client.Channel) []string {
	lines := make([]string, len(channels))
	more := map[int]bool{} // the depths at which a later sibling is still to come
	for i := len(channels) - 1; i > 0; i-- {
		depth := channels[i].Depth
		for above := channels[0].Depth + 1; above < depth; above++ {
			lines[i] += map[bool]string{true: "│  ", false: "   "}[more[above]]
		}
		lines[i] += map[bool]string{true: "├─ ", false: "└─ "}[more[depth]]
		more[depth], more[depth+1] = true, false
	}
	return lines
}

func treeProblem(policy client.PolicyState) string {
	switch {
	case policy.Problem != "":
		return fmt.Sprintf("policy %s is %s: %s", policy.Name, policy.State, harmless(policy.Problem))
	case policy.State != "on" && policy.State != "off":
		return fmt.Sprintf("policy %s is %s", policy.Name, policy.State)
	}
	return ""
}

func printTreeStatus(env *environment, trees []operator.TreeStatus) error {
	for _, tree := range trees {
		figures := []string{countOf(tree.Leaves, "leaf channel"), countOf(tree.Pins, "pin")}
		if tree.Named > 0 {
			figures = append(figures, countOf(tree.Named, "named channel"))
		}
		if tree.Subscribers > 0 {
			figures = append(figures, countOf(tree.Subscribers, "plain subscriber"))
		}
		if tree.Space == wire.Events || tree.Version > 0 {
			env.printf("tree of %s: version %d, %s\n", tree.Space, tree.Version, strings.Join(figures, ", "))
		}
		for _, plain := range tree.Subjects {
			if plain.Refused != "" {
				env.printf("tree of %s: %s is not served: %s\n", tree.Space, harmless(plain.Subject), harmless(plain.Refused))
			}
		}
		for _, policy := range tree.Policies {
			if problem := treeProblem(policy); problem != "" {
				env.printf("tree of %s: %s\n", tree.Space, problem)
			}
		}
	}
	return nil
}

func (t *treeCommand) newFields() *cobra.Command {
	return &cobra.Command{
		Use:     "fields",
		Short:   "List the fields seen in the traffic, with their types and common values",
		Example: `  coppice tree fields`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return askAboutTree(cmd.Context(), t, func(ctx context.Context, c *client.Client) (wire.Catalogue, error) {
				return operator.Fields(ctx, c, wire.Space(t.space))
			}, t.printFields)
		},
	}
}

func (t *treeCommand) printFields(catalogue wire.Catalogue) error {
	if catalogue.Sampled == 0 {
		t.env.notef("No traffic has been seen yet; try coppice pub.")
		return nil
	}
	table := t.env.newTable("FIELD", "TYPES", "SHARE", "COMMON VALUES")
	for _, f := range catalogue.Fields {
		name, values := f.Field, clip(strings.Join(f.Values, ", "), 80)
		if f.Name != "" {
			name += " (" + f.Name + ")"
		}
		if f.Description != "" {
			values += "  # " + f.Description
		}
		table.row(name, strings.Join(f.Types, ", "), treeFigure("%.1f%%", 100*f.Share), values)
	}
	if catalogue.Partial {
		defer t.env.notef("\nThe rarest fields are left out.")
	}
	return table.flush()
}
