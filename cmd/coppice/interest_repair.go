package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
)

// repairTime bounds a request that may have a million messages to go through.
const repairTime = 5 * time.Minute

// newRepairCommand completes a command that does one thing to the durable interest NAME.
func newRepairCommand(env *environment, cmd *cobra.Command, run func(context.Context, *client.Client, client.DurableName) error) *cobra.Command {
	var name client.DurableName
	addOwnerFlag(cmd.Flags(), &name.Owner)
	cmd.Args = cobra.ExactArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := env.connect(cmd.Context())
		if err != nil {
			return err
		}
		defer c.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), repairTime)
		defer cancel()
		name.Name = args[0]
		return run(ctx, c, name)
	}
	return cmd
}

// reportCount says what was done to so many things.
func (env *environment) reportCount(name client.DurableName, done string, count uint64, things string) error {
	if env.json {
		return env.printJSON(map[string]any{"name": name.Name, "count": count})
	}
	env.notef("%s: %s %s", name.Name, done, countOf(int(count), things)) //nolint:gosec // a count of stored messages
	return nil
}

func newInterestRedriveCommand(env *environment) *cobra.Command {
	return newRepairCommand(env, &cobra.Command{
		Use:   "redrive NAME",
		Short: "Give a durable interest its dead letters again",
		Long: `Move a durable interest's dead letters to the back of its queue, with their headers and
a fresh count of deliveries. No other interest or subscriber gets them.`,
		Example: "  coppice interest redrive billing",
	}, func(ctx context.Context, c *client.Client, name client.DurableName) error {
		count, err := c.RedriveDurable(ctx, name)
		if err != nil {
			return err
		}
		return env.reportCount(name, "moved back", count, "dead letter")
	})
}

func newInterestPurgeCommand(env *environment) *cobra.Command {
	var dead bool
	cmd := &cobra.Command{
		Use:   "purge NAME",
		Short: "Delete a durable interest's messages, or its dead letters",
		Long: `Delete the messages that a durable interest holds, and skip any that it has yet to catch
up on. It goes on with what is published from now on, and keeps its dead letters.`,
		Example: `  coppice interest purge billing
  coppice interest purge billing --dead`,
	}
	cmd.Flags().BoolVar(&dead, "dead", false, "delete the dead letters instead")
	return newRepairCommand(env, cmd, func(ctx context.Context, c *client.Client, name client.DurableName) error {
		purge, things := c.PurgeDurable, "message"
		if dead {
			purge, things = c.PurgeDeadLetters, "dead letter"
		}
		count, err := purge(ctx, name)
		if err != nil {
			return err
		}
		return env.reportCount(name, "deleted", count, things)
	})
}

func newInterestRewindCommand(env *environment) *cobra.Command {
	var from startFlags
	var start client.Start
	cmd := &cobra.Command{
		Use:   "rewind NAME --since WHEN",
		Short: "Give a durable interest the retained messages again",
		Long: `Give a durable interest every retained message since WHEN that matches its filter, once
and in order, whether or not its workers have had them. What it holds from before WHEN
stays at the front.`,
		Example: `  coppice interest rewind billing --since 2h
  coppice interest rewind billing --after 81234`,
		PreRunE: func(*cobra.Command, []string) (err error) {
			if start, err = from.start(); err == nil && start == (client.Start{}) {
				return usagef("say how far to rewind, with --since WHEN or --after SEQ")
			}
			return err
		},
	}
	from.add(cmd.Flags(), "sort again")
	return newRepairCommand(env, cmd, func(ctx context.Context, c *client.Client, name client.DurableName) error {
		info, err := c.RewindDurable(ctx, name, start)
		if err != nil {
			return err
		}
		env.noteDurable(info)
		if env.json {
			return env.printJSON(info)
		}
		env.notef("rewound %s; it has %s waiting", info.Name, countOf(int(info.Waiting), "message")) //nolint:gosec // a count of stored messages
		return nil
	})
}
