package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func addObjectVersionFlag(cmd *cobra.Command, version *uint64, usage string) {
	cmd.Flags().Uint64Var(version, "version", 0, usage)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("version") && *version == 0 {
			return usagef("versions count from 1")
		}
		return nil
	}
}

func newObjectVersionsCommand(env *environment) *cobra.Command {
	var name client.ObjectName
	cmd := &cobra.Command{
		Use:     "versions NAME",
		Short:   "List the versions of an object that are kept",
		Long:    "An object's home keeps the last five versions that were replaced, as far as its quota has room.\nOther sites keep only the latest.",
		Example: "  coppice object versions backups/shop.sql",
		Args:    objectArguments("NAME", 0),
		RunE: objectAction(env, func(ctx context.Context, c *client.Client, args []string) error {
			name.Name = args[0]
			versions, err := c.ObjectVersions(ctx, name)
			if err != nil {
				return err
			}
			if env.json {
				return env.printJSON(versions)
			}
			table := env.newTable("VERSION", "WRITTEN", "SIZE", "FILES", "STATE", "AUTHOR", "LABELS")
			for _, v := range versions {
				table.row(v.Version, v.Time.Local().Format(time.DateTime), wire.Size(v.Size), v.Files, objectState(v), v.Author, strings.Join(v.Labels, ", "))
			}
			return table.flush()
		}),
	}
	addObjectSiteFlag(cmd, &name.Site)
	return cmd
}

func newObjectRestoreCommand(env *environment) *cobra.Command {
	var name client.ObjectName
	var version uint64
	cmd := &cobra.Command{
		Use:     "restore NAME --version N",
		Short:   "Make an old version's content the next version",
		Long:    "Followers get it as they get any version. The labels, the author and the title stay as they are now.",
		Example: "  coppice object restore backups/shop.sql --version 3",
		Args: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("version") {
				return usagef("say which version with --version; 'coppice object versions NAME' lists them")
			}
			return objectArguments("NAME", 0)(cmd, args)
		},
		RunE: objectAction(env, func(ctx context.Context, c *client.Client, args []string) error {
			name.Name = args[0]
			info, err := c.RestoreObject(ctx, name, version)
			if err != nil {
				return err
			}
			return env.reportPut(info)
		}),
	}
	addObjectVersionFlag(cmd, &version, "the version `N` to restore")
	return cmd
}
