package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
)

func newObjectFollowCommand(env *environment) *cobra.Command {
	var follow client.Follow
	return withObjectFollowFlags(&follow, &cobra.Command{
		Use:   "follow",
		Short: "Keep a current copy of the objects with a label, an author or a name",
		Long: `The follow is stored, and the broker does the rest from then on. An object must meet all of
--label, --author and --name that are given. With --to the broker also keeps the objects as files
in a folder on its own machine. It removes only what it wrote there. A file that you edit or delete
is written again, and your edit is kept beside it as a conflict copy, which 'object status' lists.`,
		Example: `  coppice object follow --label example.org/maps
  coppice object follow --author ada@example.org --meta
  coppice object follow --name charts --to /srv/charts`,
		RunE: objectAction(env, func(ctx context.Context, c *client.Client, _ []string) error {
			stored, err := c.Follow(ctx, follow)
			if err != nil {
				return err
			}
			return env.reportObject(stored, "following %s", describeObjectFollow(stored))
		}),
	})
}

func newObjectUnfollowCommand(env *environment) *cobra.Command {
	var follow client.Follow
	return withObjectFollowFlags(&follow, &cobra.Command{
		Use:     "unfollow",
		Short:   "End a follow, and drop the copies that no other keeps",
		Long:    "Give the --label, --author and --name of the follow. Files that it wrote to a folder stay there.",
		Example: "  coppice object unfollow --label example.org/maps",
		RunE: objectAction(env, func(ctx context.Context, c *client.Client, _ []string) error {
			ended, err := c.Unfollow(ctx, follow)
			if err != nil {
				return err
			}
			return env.reportObject(ended, "ended %s", countOf(len(ended), "follow"))
		}),
	})
}

func withObjectFollowFlags(follow *client.Follow, cmd *cobra.Command) *cobra.Command {
	var labels, authors, names []string
	flags := cmd.Flags()
	flags.StringArrayVar(&labels, "label", nil, "objects with this `LABEL` or one beneath it")
	flags.StringArrayVar(&authors, "author", nil, "objects by this `AUTHOR`")
	flags.StringArrayVar(&names, "name", nil, "objects with this `NAME`")
	flags.BoolVar(&follow.Meta, "meta", false, "descriptions only; 'get --wait' fetches an object when it is needed")
	flags.StringVar(&follow.To, "to", "", "the folder `DIR` in which the broker keeps them as files")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) > 0:
			return usagef("say what %q is, with --label, --author or --name", args[0])
		case max(len(labels), len(authors), len(names)) > 1:
			return usagef("a follow has one label, one author and one name at most; run the command once for each")
		case follow.Meta && follow.To != "":
			return usagef("--meta brings no content, so there is nothing to write --to a folder")
		}
		follow.Label, follow.Author, follow.Name = strings.Join(labels, ""), strings.Join(authors, ""), strings.Join(names, "")
		if follow.Label+follow.Author+follow.Name == "" {
			return usagef("give --label, --author or --name")
		}
		return nil
	}
	return cmd
}

func describeObjectFollow(f client.Follow) string {
	var parts []string
	for _, part := range [][2]string{{"label", f.Label}, {"author", f.Author}, {"name", f.Name}, {"to", f.To}, {"for", f.Owner}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+harmless(part[1]))
		}
	}
	if f.Meta {
		parts = append(parts, "descriptions only")
	}
	return strings.Join(parts, ", ")
}
