package main

import (
	"context"
	"math"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func init() { register(newCommitmentCommand) }

func newCommitmentCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "commitment",
		Short:   "End or reprice a commitment between sites",
		Long:    "End or reprice a commitment between sites. coppice status lists them.",
		Example: "  coppice commitment reprice cork-1 2.5\n  coppice commitment end cork-1",
	}
	cmd.AddCommand(&cobra.Command{
		Use:     "end COMMITMENT",
		Short:   "End a feed that this site gives or holds, and tell its subscribers",
		Example: "  coppice commitment end cork-1",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return changeCommitment(cmd.Context(), env, args[0], "ended", func(c *client.Client) error {
				return operator.EndCommitment(cmd.Context(), c, args[0])
			})
		},
	}, &cobra.Command{
		Use:     "reprice COMMITMENT PRICE",
		Short:   "Set what a neighbour pays, in credits an hour, for the offer that a feed is under",
		Example: "  coppice commitment reprice cork-1 2.5",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			price, err := strconv.ParseFloat(args[1], 64)
			if err != nil || !(price >= 0) || math.IsInf(price, 0) {
				return usagef("the price %q should be a number of credits an hour, 0 or more", args[1])
			}
			return changeCommitment(cmd.Context(), env, args[0], "repriced", func(c *client.Client) error {
				return operator.Reprice(cmd.Context(), c, args[0], price)
			})
		},
	})
	return cmd
}

func changeCommitment(ctx context.Context, env *environment, id, done string, change func(*client.Client) error) error {
	c, err := env.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := change(c); err != nil {
		return err
	}
	if env.json {
		return env.printJSON(map[string]string{done: id})
	}
	env.notef("%s %s", done, id)
	return nil
}
