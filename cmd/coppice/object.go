package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func init() { register(newObjectCommand) }

func newObjectCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "object",
		Short: "Publish files and folders once, follow them by label, read them locally",
		Long: `An object is a file or a folder that one site writes. Other sites follow it by label, author
or name, keep a whole and verified copy whatever their links do, and read that copy.`,
		Example: `  coppice object put charts/ --label example.org/maps/coast
  coppice object follow --label example.org/maps -s nats://other-site:4222
  coppice object get charts -o charts --wait -s nats://other-site:4222`,
	}
	cmd.AddCommand(
		newObjectPutCommand(env), newObjectGetCommand(env), newObjectListCommand(env), newObjectRemoveCommand(env),
		newObjectVersionsCommand(env), newObjectRestoreCommand(env),
		newObjectLabelCommand(env), newObjectLabelsCommand(env), newObjectAuthorsCommand(env),
		newObjectFollowCommand(env), newObjectUnfollowCommand(env), newObjectStatusCommand(env), newObjectTrustCommand(env),
	)
	return cmd
}

// objectAction makes a RunE that has a connection to the broker.
func objectAction(env *environment, act func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := env.connect(cmd.Context())
		if err != nil {
			return err
		}
		defer c.Close()
		return act(cmd.Context(), c, args)
	}
}

// objectArguments demands the named arguments, and allows up to extra more.
func objectArguments(name string, extra int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return usagef("%s needs a %s", cmd.CommandPath(), name)
		case len(args) > 1+extra:
			return usagef("%s takes one %s, and %q is one argument too many", cmd.CommandPath(), name, args[1+extra])
		}
		return nil
	}
}

func addObjectSiteFlag(cmd *cobra.Command, site *string) {
	cmd.Flags().StringVar(site, "site", "", "the object's home `SITE`, where two use the name")
}

// reportObject prints the result of a change: as JSON if that is asked for, and otherwise as a note.
func (env *environment) reportObject(result any, format string, args ...any) error {
	if env.json {
		return env.printJSON(result)
	}
	env.notef(format, args...)
	return nil
}

func newObjectRemoveCommand(env *environment) *cobra.Command {
	var name client.ObjectName
	cmd := &cobra.Command{
		Use:     "rm NAME",
		Short:   "Delete one of this site's objects and its old versions, here and wherever it is followed",
		Example: "  coppice object rm charts",
		Args:    objectArguments("NAME", 0),
		RunE: objectAction(env, func(ctx context.Context, c *client.Client, args []string) error {
			name.Name = args[0]
			info, err := c.RemoveObject(ctx, name)
			if err != nil {
				return err
			}
			return env.reportObject(info, "removed %s", info.Name)
		}),
	}
	addObjectSiteFlag(cmd, &name.Site)
	return cmd
}

func newObjectLabelCommand(env *environment) *cobra.Command {
	var name client.ObjectName
	var add, also, remove []string
	cmd := &cobra.Command{
		Use:   "label NAME [LABEL...]",
		Short: "Add or remove labels, also on another site's object",
		Long: `Labels on this site's own object make a new version of it, with no content sent again.
Labels on another site's object are published as this site's word, and bring the object
to whoever follows them. A site removes only the labels that it gave.`,
		Example: `  coppice object label charts example.org/maps/ireland
  coppice object label charts --remove example.org/maps/coast`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && len(add)+len(also)+len(remove) == 0 {
				return usagef("give a label to add, or --remove one")
			}
			return objectArguments("NAME", len(args))(cmd, args)
		},
		RunE: objectAction(env, func(ctx context.Context, c *client.Client, args []string) error {
			name.Name = args[0]
			info, err := c.LabelObject(ctx, name, append(append(add, also...), args[1:]...), remove)
			if err != nil {
				return err
			}
			return env.reportObject(info, "%s has %s", info.Name, objectLabels(info.Labels))
		}),
	}
	cmd.Flags().StringArrayVar(&add, "add", nil, "add this `LABEL`")
	cmd.Flags().StringArrayVar(&also, "label", nil, "the same as --add `LABEL`")
	cmd.Flags().StringArrayVar(&remove, "remove", nil, "remove this `LABEL`")
	addObjectSiteFlag(cmd, &name.Site)
	return cmd
}

func objectLabels(labels []string) string {
	if len(labels) == 0 {
		return "no labels"
	}
	return fmt.Sprintf("%s: %s", countOf(len(labels), "label"), strings.Join(labels, ", "))
}

func newObjectTrustCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "trust SITE [KEY]",
		Short: "Accept a new signing key for a site that was set up again",
		Long: `A site's key is trusted from when it is first seen, and objects signed with any other are
refused. This replaces it by KEY, or by the key that the site now presents; compare that with
'coppice object status' there. Copies of what the old key signed are dropped.`,
		Example: "  coppice object trust cork",
		Args:    objectArguments("SITE", 1),
		RunE: objectAction(env, func(ctx context.Context, c *client.Client, args []string) error {
			key, err := operator.TrustSite(ctx, c, args[0], strings.Join(args[1:], ""))
			if err != nil {
				return err
			}
			return env.reportObject(map[string]string{"site": args[0], "key": key}, "site %s is trusted with the key %s", args[0], key)
		}),
	}
}
