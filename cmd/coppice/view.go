package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register(newViewCommand)
	registerStatus("views", func(env *environment, list client.ViewList) error {
		env.printf("Views: %d", list.Total)
		if len(list.Views) < list.Total {
			env.printf(", of which the first %d ('coppice view ls' lists all)", len(list.Views))
		}
		env.printf("\n")
		return printViews(env, list.Views)
	})
}

func newViewCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "view",
		Short: "Manage views, which keep the latest record for each key",
		Long: `A view keeps the latest record for each key. 'coppice view get' prints those that match a
filter, and 'coppice watch' goes on with what enters, changes and leaves. The broker
must run with --retain.`,
		Example: `  coppice view add ships --key MMSI
  coppice view get ships 'SOG > 10'
  coppice watch ships 'SOG > 10'`,
	}
	cmd.AddCommand(newViewAddCommand(env), newViewUpdateCommand(env), newViewListCommand(env), newViewGetCommand(env),
		newViewDeleteCommand(env), newViewRemoveCommand(env))
	return cmd
}

// viewAndFilter is the Args of a command that takes NAME [FILTER].
func viewAndFilter(cmd *cobra.Command, args []string) error {
	return nameAndFilter(cmd, args, "view", "view ls")
}

type viewQuota struct {
	keys  int64
	bytes string
}

func (q *viewQuota) add(flags *pflag.FlagSet) {
	flags.Int64Var(&q.keys, "max-keys", 0, "hold at most `N` records (default 5000000)")
	flags.StringVar(&q.bytes, "max-bytes", "", "hold at most `SIZE` (default 1GiB)")
}

func (q *viewQuota) read(flags *pflag.FlagSet) (keys, bytes int64, err error) {
	if flags.Changed("max-bytes") {
		if err := (*wire.Size)(&bytes).UnmarshalText([]byte(q.bytes)); err != nil {
			return 0, 0, usagef("--max-bytes: %w", err)
		}
	}
	if flags.Changed("max-keys") && q.keys < 1 || flags.Changed("max-bytes") && bytes < 1 {
		return 0, 0, usagef("a quota must be 1 or more")
	}
	return q.keys, bytes, nil
}

func newViewAddCommand(env *environment) *cobra.Command {
	var v client.View
	var quota viewQuota
	var from startFlags
	cmd := &cobra.Command{
		Use:   "add NAME [FILTER] --key FIELD...",
		Short: "Add a view of the messages that match a filter",
		Long: `Add a view. Each message that matches FILTER becomes the record of its key, in the
place of the one before. It begins with the next message, unless --since says otherwise.`,
		Example: `  coppice view add ships --key MMSI --order BaseDateTime --expire 30m
  coppice view add jobs 'type == "job"' --key depot --key id --delete 'type == "done"' --since 1h`,
		Args: viewAndFilter,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			v.Name, v.Filter = args[0], filterAfterName(args)
			switch {
			case len(v.Key) == 0:
				return usagef("a view needs --key FIELD, the field that says what a record is about")
			case v.Expire < 0 || v.Delay < 0 || !(v.Price >= 0):
				return usagef("a time or a price cannot be negative")
			case cmd.Flags().Changed("delete"):
				if _, err := parseFilterArgument(brokerMayAllow, v.Delete); err != nil {
					return fmt.Errorf("--delete: %w", err)
				}
			}
			if v.MaxKeys, v.MaxBytes, err = quota.read(cmd.Flags()); err != nil {
				return err
			}
			if v.From, err = from.start(); err != nil {
				return err
			}
			return env.withClient(cmd.Context(), func(c *client.Client) error {
				info, err := c.AddView(cmd.Context(), v)
				if err != nil {
					return interestRefusal(err)
				}
				if info.Existed {
					return env.reportView("nothing changed in", info)
				}
				return env.reportView("added", info)
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var((*fieldsFlag)(&v.Key), "key", "tell records apart by `FIELD`; repeat it for a key of several")
	flags.StringVar(&v.Order, "order", "", "ignore a message whose `FIELD` is not above that of its key's last")
	flags.StringVar(&v.Delete, "delete", "", "remove the record of each message that matches `FILTER`")
	lengthVar(flags, (*time.Duration)(&v.Expire), "expire", 0, "remove a record `DUR` after it arrived")
	from.add(flags, "begin with")
	quota.add(flags)
	flags.BoolVar(&v.Local, "local", false, "take nothing from other sites")
	lengthVar(flags, (*time.Duration)(&v.Delay), "delay", 0, "let the links between sites hold a message for `DUR`")
	flags.Float64Var(&v.Price, "price", 0, "pay other sites at most `MAX` credits an hour")
	return cmd
}

func (env *environment) reportView(done string, info client.ViewInfo) error {
	for _, warning := range info.Warnings {
		env.notef("warning: %s", harmless(warning))
	}
	if env.json {
		return env.printJSON(info)
	}
	env.notef("%s %s, which has %d records", done, info.Name, info.Keys)
	if info.Behind > 0 && done == "added" {
		env.notef("it has %d retained messages yet to read", info.Behind)
	}
	for _, trouble := range troublesOf(info) {
		env.notef("%s", trouble)
	}
	return nil
}

func newViewUpdateCommand(env *environment) *cobra.Command {
	var change client.ViewChange
	var quota viewQuota
	cmd := &cobra.Command{
		Use:     "update NAME",
		Short:   "Change a view's quota, or accept what it has lost",
		Example: "  coppice view update ships --max-bytes 4GiB --accept-loss",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if change.MaxKeys, change.MaxBytes, err = quota.read(cmd.Flags()); err != nil {
				return err
			}
			if change == (client.ViewChange{}) {
				return usagef("give --max-keys, --max-bytes or --accept-loss; to change anything else, remove the view and add it again")
			}
			change.Name = args[0]
			return env.withClient(cmd.Context(), func(c *client.Client) error {
				info, err := c.UpdateView(cmd.Context(), change)
				if err != nil {
					return err
				}
				return env.reportView("updated", info)
			})
		},
	}
	quota.add(cmd.Flags())
	cmd.Flags().BoolVar(&change.AcceptLoss, "accept-loss", false, "have a view that is incomplete count as whole from now on")
	return cmd
}

func newViewListCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the views, with what each holds and has ignored",
		Example: "  coppice view ls --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return env.withClient(cmd.Context(), func(c *client.Client) error {
				all, err := c.Views(cmd.Context())
				switch {
				case err != nil:
					return err
				case env.json:
					return env.printJSON(all)
				case len(all) == 0:
					env.notef("there are no views; make one with 'coppice view add NAME --key FIELD'")
					return nil
				}
				return printViews(env, all)
			})
		},
	}
}

func printViews(env *environment, all []client.ViewInfo) error {
	t := env.newTable("NAME", "KEY", "RECORDS", "SIZE", "WATCHES", "BEHIND", "NO KEY", "NO ORDER", "LATE", "FILTER")
	for _, v := range all {
		if key := clip(strings.Join(v.Key, ", "), 40); v.Withheld || v.Opening {
			t.row(v.Name, key, "-", "-", "-", "-", "-", "-", "-", clip(v.Filter, 60))
		} else {
			t.row(v.Name, key, v.Keys, wire.Size(v.Bytes), v.Watches, v.Behind, v.Keyless, v.Unordered, v.Late, clip(v.Filter, 60))
		}
	}
	err := t.flush()
	for _, v := range all {
		for _, trouble := range troublesOf(v) {
			env.printf("%s\n", trouble)
		}
	}
	return err
}

func troublesOf(v client.ViewInfo) (troubles []string) {
	if v.Suspended != "" {
		troubles = append(troubles, fmt.Sprintf("%s is SUSPENDED: %s", v.Name, harmless(v.Suspended)))
	}
	if v.Gap != "" {
		troubles = append(troubles, fmt.Sprintf("%s may have missed messages: %s", v.Name, harmless(v.Gap)))
	}
	if v.Incomplete != "" && v.Withheld {
		troubles = append(troubles, fmt.Sprintf("%s is INCOMPLETE: %s", v.Name, harmless(v.Incomplete)))
	} else if v.Incomplete != "" {
		troubles = append(troubles, fmt.Sprintf("%s is INCOMPLETE (%d messages left out, %d missed): %s", v.Name, v.LeftOut, v.Missed, harmless(v.Incomplete)))
	}
	return troubles
}

func newViewGetCommand(env *environment) *cobra.Command {
	var shape shapeFlags
	cmd := &cobra.Command{
		Use:   "get NAME [FILTER]",
		Short: "Print the records of a view that match a filter, once",
		Long: `Print the records that match a filter, one a line, as of one instant and in no order.
With --json or --count-by each line has the key too. It fails, after printing them,
if the view is incomplete.`,
		Example: `  coppice view get ships 'SOG > 10' --select VesselName
  coppice view get ships --count-by VesselType`,
		Args: viewAndFilter,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkSelected(shape.fields); err != nil {
				return err
			}
			ctx := cmd.Context()
			return env.withClient(ctx, func(c *client.Client) error {
				out := env.newPayloadPrinter(ctx, false)
				warnings, err := c.Get(ctx, args[0], filterAfterName(args), func(e client.Event) error {
					if e.Kind = ""; env.json || shape.countBy != "" {
						return out.printEvent(e)
					}
					return out.print(e.Payload, printedMessage{})
				}, shape.options()...)
				for _, warning := range warnings {
					env.notef("warning: %s", warning)
				}
				if _, is := errors.AsType[*client.Incomplete](err); is {
					err = fmt.Errorf("%w. 'coppice view update %s --accept-loss' has it count as whole again", err, args[0])
				}
				return errors.Join(interestRefusal(err), out.Flush())
			})
		},
	}
	shape.add(cmd)
	return cmd
}

func newViewDeleteCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:     "delete NAME FILTER",
		Short:   "Delete the records of a view that match a filter",
		Example: `  coppice view delete ships 'VesselType == 31'`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				return usagef("delete needs a filter, or true for every record; 'coppice view rm' removes the view itself")
			}
			return viewAndFilter(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return env.withClient(cmd.Context(), func(c *client.Client) error {
				count, err := c.DeleteRecords(cmd.Context(), args[0], args[1])
				if err != nil {
					return interestRefusal(err)
				}
				if env.json {
					return env.printJSON(map[string]uint64{"deleted": count})
				}
				env.notef("deleted %d records", count)
				return nil
			})
		},
	}
}

func newViewRemoveCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME",
		Aliases: []string{"remove"},
		Short:   "Remove a view, with its records",
		Example: "  coppice view rm ships",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return env.withClient(cmd.Context(), func(c *client.Client) error {
				if err := c.RemoveView(cmd.Context(), args[0]); err != nil {
					return err
				}
				if env.json {
					return env.printJSON(map[string]string{"removed": args[0]})
				}
				env.notef("removed %s", args[0])
				return nil
			})
		},
	}
}
