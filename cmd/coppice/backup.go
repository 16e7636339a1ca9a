package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/stream/backup"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register(newBackupCommand)
	register(newRestoreCommand)
}

func newBackupCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy all of a running site's state to a file",
		Long: `Copy all of a running site's state to FILE, or to standard output for -: retained
messages, durable interests and their workers' progress, the tree, objects, the ledger,
and your own streams and buckets. FILE is replaced only by a whole backup.
The config file is not included.`,
		Example: "  coppice backup coppice-backup.zip",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return runBackup(cmd.Context(), env, args[0]) },
	}
}

func runBackup(ctx context.Context, env *environment, path string) error {
	if path == "-" && (env.json || isTerminal(env.stdout)) {
		return usagef("a backup is binary: name a file, or redirect standard output and leave out --json")
	}
	c, err := env.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	var streams []client.BackedUp
	write := func(out io.Writer) (err error) {
		progress := env.newProgress("backing up", -1)
		defer func() { _ = progress.Finish() }() // it only erases the bar
		streams, err = c.Backup(ctx, io.MultiWriter(out, progress))
		return err
	}
	if path == "-" {
		err = write(env.stdout)
	} else {
		err = backup.WriteWhole(path, write)
	}
	if err != nil {
		return err
	}
	return reportBackup(env, "backed up", streams)
}

func newRestoreCommand(env *environment) *cobra.Command {
	var data string
	cmd := &cobra.Command{
		Use:   "restore FILE --data DIR",
		Short: "Put a backup into a new data folder",
		Long: `Check a backup and put it into a data folder that holds no state. The broker loads it
when it next starts there. For a cluster, do so on each node before starting any.`,
		Example: `  coppice restore coppice-backup.zip --data restored
  coppice serve --data restored --retain 24h`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if data == "" {
				return usagef("restore needs --data DIR, a new folder to start a broker in; it does not change a running broker")
			}
			manifest, err := backup.Stage(args[0], data)
			if err != nil {
				return err
			}
			streams := make([]client.BackedUp, len(manifest.Streams))
			for i, s := range manifest.Streams {
				streams[i] = client.BackedUp{Name: s.Name, Messages: s.Messages, Bytes: s.Bytes}
			}
			if err := reportBackup(env, "restored", streams); err != nil {
				return err
			}
			env.notef("now start the broker with --data %s and the flags that it had", data)
			return nil
		},
	}
	cmd.Flags().StringVar(&data, "data", "", "restore into `DIR`")
	return cmd
}

func reportBackup(env *environment, done string, streams []client.BackedUp) error {
	if env.json {
		return env.printJSON(map[string]any{"streams": streams})
	}
	var messages, bytes uint64
	for _, s := range streams {
		messages, bytes = messages+s.Messages, bytes+s.Bytes
	}
	env.notef("%s %s: %d messages, %v", done, countOf(len(streams), "stream"), messages, wire.Size(bytes)) //nolint:gosec // bytes on a disk
	return nil
}
