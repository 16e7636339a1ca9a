package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() { register(newInterestCommand) }

func newInterestCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "interest",
		Short: "Manage durable interests",
		Long: `A durable interest stores the messages that match its filter until a worker
acknowledges them. It is a JetStream consumer, so any NATS client can read it, and so
can 'coppice sub --durable'. One that is added with --queue is read with 'coppice take'
instead. The broker must run with --retain.`,
		Example: `  coppice interest add billing 'type == "order"'
  nats consumer next COPPICE_DURABLE billing`,
	}
	cmd.AddCommand(newInterestAddCommand(env), newInterestUpdateCommand(env), newInterestListCommand(env),
		newInterestRemoveCommand(env), newInterestDeadCommand(env),
		newInterestRedriveCommand(env), newInterestPurgeCommand(env), newInterestRewindCommand(env))
	return cmd
}

// interestFlags are the settings of a durable interest.
type interestFlags struct {
	client.Durable
	maxBytes string
	takers   []string
	from     startFlags
}

func (f *interestFlags) add(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.Int64Var(&f.MaxMessages, "max-messages", 0, "hold at most `N` messages (default 1000000)")
	flags.StringVar(&f.maxBytes, "max-bytes", "", "hold at most `SIZE` (default 1GiB)")
	flags.StringVar(&f.WhenFull, "when-full", "", "follow `RULE` at the quota: wait and catch up (the default), drop-new or drop-old")
	lengthVar(flags, (*time.Duration)(&f.AckWait), "ack-wait", 0, "deliver a message again after `DUR` unacknowledged (default 30s)")
	flags.IntVar(&f.MaxDeliver, "max-deliver", 0, "make a message a dead letter after `N` deliveries, or never for -1 (default 10)")
	lengthVar(flags, (*time.Duration)(&f.Delay), "delay", 0, "let the links between sites hold a message for `DUR`")
	flags.Float64Var(&f.Price, "price", 0, "pay other sites at most `MAX` credits an hour")
	flags.StringSliceVar(&f.takers, "takers", nil, "let the logins in `LIST` take from a queue: names with commas between, '*' for all, or '' for none")
	addOwnerFlag(flags, &f.Owner)
}

func addOwnerFlag(flags *pflag.FlagSet, owner *string) {
	flags.StringVar(owner, "owner", "", "as an admin, act for `USER`")
}

// send checks the arguments NAME [FILTER] and the flags, and makes the request.
func (f *interestFlags) send(ctx context.Context, env *environment, args []string, done string,
	request func(*client.Client, context.Context, client.Durable) (client.DurableInfo, error),
) error {
	f.Name, f.Takers = args[0], f.takers
	for i, name := range f.Takers {
		f.Takers[i] = strings.TrimSpace(name)
	}
	if len(args) > 1 {
		f.Filter = args[1]
		if _, err := parseFilterArgument(brokerMayAllow, f.Filter); err != nil {
			return err
		}
	}
	if f.maxBytes != "" {
		if err := (*wire.Size)(&f.MaxBytes).UnmarshalText([]byte(f.maxBytes)); err != nil {
			return usagef("--max-bytes: %w", err)
		}
	}
	switch {
	case f.MaxMessages < 0 || f.AckWait < 0 || f.Delay < 0 || !(f.Price >= 0) || f.MaxDeliver < -1:
		return usagef("a count, a time or a price cannot be negative")
	case f.WhenFull != "" && f.WhenFull != wire.Wait && f.WhenFull != wire.DropNew && f.WhenFull != wire.DropOld:
		return usagef("--when-full %q should be %s, %s or %s", f.WhenFull, wire.Wait, wire.DropNew, wire.DropOld)
	}
	var err error
	if f.From, err = f.from.start(); err != nil {
		return err
	}
	c, err := env.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	info, err := request(c, ctx, f.Durable)
	if err != nil {
		return interestRefusal(err)
	}
	env.noteDurable(info)
	if env.json {
		return env.printJSON(info)
	}
	if info.Existed {
		done = "nothing changed in"
	}
	if info.To != "" {
		env.notef("%s %s; its messages go to %s, in stream %s", done, info.Name, harmless(info.To), harmless(info.ToStream))
		return nil
	}
	if info.Queue {
		env.notef("%s %s; take its jobs with 'coppice take %[2]s FILTER'", done, info.Name)
		return nil
	}
	env.notef("%s %s; workers read consumer %s of stream %s", done, info.Name, info.Consumer, info.Stream)
	return nil
}

func newInterestAddCommand(env *environment) *cobra.Command {
	var f interestFlags
	cmd := &cobra.Command{
		Use:   "add NAME FILTER",
		Short: "Add a durable interest",
		Example: `  coppice interest add billing 'type == "order"'
  coppice interest add alerts 'level >= 3' --since 1h --max-messages 5000 --when-full drop-old
  coppice interest add large 'total > 1000' --after 0 --to billing.large
  coppice interest add jobs 'type == "job"' --queue --order-by customer`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.send(cmd.Context(), env, args, "added", (*client.Client).AddDurable)
		},
	}
	f.add(cmd.Flags())
	f.from.add(cmd.Flags(), "begin with")
	cmd.Flags().StringVar(&f.To, "to", "", "forward the matches to `SUBJECT`, which a stream of yours takes")
	cmd.Flags().BoolVar(&f.Queue, "queue", false, "make it a queue, whose takers bring filters of their own")
	cmd.Flags().StringVar(&f.OrderBy, "order-by", "", "in a queue, have one job out at a time for each value of `FIELD`, in order")
	cmd.Flags().BoolVar(&f.Local, "local", false, "take nothing from other sites")
	return cmd
}

func newInterestUpdateCommand(env *environment) *cobra.Command {
	var f interestFlags
	cmd := &cobra.Command{
		Use:   "update NAME [FILTER]",
		Short: "Change a durable interest's filter or settings, with no gap",
		Example: `  coppice interest update billing 'type in ["order", "refund"]'
  coppice interest update billing --max-bytes 4GiB`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return f.send(cmd.Context(), env, args, "updated", (*client.Client).UpdateDurable)
		},
	}
	f.add(cmd.Flags())
	return cmd
}

func newInterestListCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the durable interests, with what each holds and has dropped",
		Example: "  coppice interest ls --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := env.connect(cmd.Context())
			if err != nil {
				return err
			}
			defer c.Close()
			all, err := c.Durables(cmd.Context())
			switch {
			case err != nil:
				return err
			case env.json:
				return env.printJSON(all)
			case len(all) == 0:
				env.notef("there are no durable interests; make one with 'coppice interest add NAME FILTER'")
			}
			return printDurables(env, all)
		},
	}
}

func newInterestRemoveCommand(env *environment) *cobra.Command {
	var name client.DurableName
	cmd := &cobra.Command{
		Use:     "rm NAME",
		Aliases: []string{"remove"},
		Short:   "Remove a durable interest, with its messages and dead letters",
		Example: "  coppice interest rm billing",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := env.connect(cmd.Context())
			if err != nil {
				return err
			}
			defer c.Close()
			name.Name = args[0]
			if err := c.RemoveDurable(cmd.Context(), name); err != nil {
				return err
			}
			if env.json {
				return env.printJSON(map[string]string{"removed": name.Name})
			}
			env.notef("removed %s", name.Name)
			return nil
		},
	}
	addOwnerFlag(cmd.Flags(), &name.Owner)
	return cmd
}
