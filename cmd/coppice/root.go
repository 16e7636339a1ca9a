package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/internal/version"
)

const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

var commands []func(*environment) *cobra.Command

// register adds a top-level command. Each command's file calls it from init,
// and commandGroups gives it its place in the help.
//
// A command uses RunE, takes its context from cmd.Context() and writes through
// the environment. It returns usagef(...) for bad usage and any other error for
// a failure. A command that only groups others leaves RunE and Args unset.
func register(build func(*environment) *cobra.Command) {
	commands = append(commands, build)
}

// usageError is a mistake in the command line itself, and exits with status 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

func newRootCommand(env *environment) *cobra.Command {
	root := &cobra.Command{
		Use:   "coppice",
		Short: "NATS without subject design",
		Long: `Coppice is NATS without subject design. Publishers send everything to one inbox,
subscribers say what they want, and the broker grows the subject tree that serves them.`,
		Example: `  coppice serve
  coppice sub 'origin == "SFO" && delay > 30'
  coppice pub flights.jsonl`,
		Version:                    version.String(),
		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
	}
	root.SetIn(env.stdin)
	root.SetOut(env.stdout)
	root.SetErr(env.stderr)
	root.PersistentFlags().BoolVar(&env.json, "json", false, "print JSON, for scripts")
	env.connectionFlags = pflag.NewFlagSet("connection", pflag.ContinueOnError)
	env.connectionFlags.SortFlags = false
	env.connection.addFlags(env.connectionFlags)
	root.PersistentFlags().AddFlagSet(env.connectionFlags)
	root.SetUsageFunc(env.printUsage)
	root.AddCommand(newConnectionTopic(env.connectionFlags))
	for _, build := range commands {
		root.AddCommand(build(env))
	}
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Args = func(_ *cobra.Command, args []string) error {
			topic, rest, _ := root.Find(args) // what it cannot find is left in rest
			return refuseUnknownCommand(topic, rest)
		}
	}
	return root
}

// execute runs one command line and returns its exit status.
func execute(ctx context.Context, env *environment, args []string) int {
	root := newRootCommand(env)
	env.prepare(root)
	env.hideUnusedFlags(root, args)
	root.SetArgs(args)

	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitOK
	case env.command == "" || errors.As(err, new(usageError)): // what cobra refuses never starts
		env.notef("coppice: %v\nRun '%s --help' for usage.", err, cmd.CommandPath())
		return exitUsage
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		env.notef("coppice: interrupted")
	default:
		env.notef("coppice: %v", err)
	}
	return exitFailure
}

// onlyGroups is the annotation of a command that does nothing without a subcommand.
const onlyGroups = "only groups"

// prepare makes every command report that it has started, and every group refuse
// a subcommand that it does not have, where cobra would print help and succeed.
func (env *environment) prepare(cmd *cobra.Command) {
	if cmd.HasSubCommands() && cmd.Args == nil {
		cmd.Args = refuseUnknownCommand
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			env.command = cmd.CommandPath()
			return run(cmd, args)
		}
	} else if cmd.Run == nil && cmd.HasSubCommands() {
		cmd.RunE, cmd.Annotations = needSubcommand, map[string]string{onlyGroups: "true"}
	}
	for _, sub := range cmd.Commands() {
		env.prepare(sub)
	}
}

func refuseUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return usagef("unknown command %q; did you mean '%s %s'?", args[0], cmd.CommandPath(), near[0])
	}
	return usagef("unknown command %q for %q", args[0], cmd.CommandPath())
}

func needSubcommand(cmd *cobra.Command, _ []string) error {
	if !cmd.HasParent() {
		return cmd.Help()
	}
	var names []string
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	return usagef("%q needs a subcommand: %s", cmd.CommandPath(), strings.Join(names, ", "))
}
