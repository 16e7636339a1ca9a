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

func newObjectListCommand(env *environment) *cobra.Command {
	var query client.ObjectQuery
	cmd := &cobra.Command{
		Use:   "ls [PREFIX]",
		Short: "List this site's own objects and those that it follows",
		Long:  "At an object's home, READS counts those of every site, and REPLICAS the other sites that hold its latest version.",
		Example: `  coppice object ls
  coppice object ls --label example.org/maps --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: objectAction(env, func(ctx context.Context, c *client.Client, args []string) error {
			query.Prefix = strings.Join(args, "")
			objects := []client.ObjectInfo{}
			for info, err := range c.Objects(ctx, query) {
				if err != nil {
					return err
				}
				objects = append(objects, info)
			}
			if env.json {
				return env.printJSON(objects)
			}
			if len(objects) == 0 {
				env.notef("no objects; 'coppice object put' stores one, and 'coppice object follow' brings those of other sites")
				return nil
			}
			table := env.newTable("NAME", "SITE", "VERSION", "SIZE", "STATE", "AUTHOR", "READS", "REPLICAS", "LABELS")
			for _, o := range objects {
				if o.Folder {
					o.Name += "/"
				}
				table.row(o.Name, o.Site, o.Version, wire.Size(o.Size), objectState(o), o.Author, o.Reads, o.Replicas, strings.Join(o.Labels, ", "))
			}
			return table.flush()
		}),
	}
	cmd.Flags().StringVar(&query.Label, "label", "", "only those with this `LABEL` or one beneath it")
	cmd.Flags().StringVar(&query.Author, "author", "", "only those by this `AUTHOR`")
	cmd.Flags().StringVar(&query.Site, "site", "", "only those whose home is this `SITE`")
	return cmd
}

func objectState(o client.ObjectInfo) string {
	switch {
	case o.State == wire.ObjectPending:
		return fmt.Sprintf("pending %d%%", 100*o.Received/max(o.Size, 1))
	case o.Kind == "scheme":
		return "scheme"
	}
	return o.State
}

func newObjectLabelsCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:     "labels",
		Short:   "List the labels in use here, and those that schemes issue",
		Example: "  coppice object labels",
		Args:    cobra.NoArgs,
		RunE: objectClassesAction(env, []any{"LABEL", "OBJECTS", "SCHEME FROM", "DESCRIPTION"},
			func(classes operator.ObjectClasses) []operator.ObjectClass { return classes.Labels }),
	}
}

func newObjectAuthorsCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:     "authors",
		Short:   "List the authors of the objects here",
		Example: "  coppice object authors",
		Args:    cobra.NoArgs,
		RunE: objectClassesAction(env, []any{"AUTHOR", "OBJECTS", "SITES"},
			func(classes operator.ObjectClasses) []operator.ObjectClass { return classes.Authors }),
	}
}

func objectClassesAction(env *environment, header []any, pick func(operator.ObjectClasses) []operator.ObjectClass) func(*cobra.Command, []string) error {
	return objectAction(env, func(ctx context.Context, c *client.Client, _ []string) error {
		classes, err := operator.ListObjectClasses(ctx, c)
		if err != nil {
			return err
		}
		if classes.Truncated {
			env.notef("there are more than can be listed")
		}
		if env.json {
			return env.printJSON(pick(classes))
		}
		table := env.newTable(header...)
		for _, class := range pick(classes) {
			table.row([]any{class.Name, class.Objects, strings.Join(class.Sites, ", "), class.Description}[:len(header)]...)
		}
		return table.flush()
	})
}
