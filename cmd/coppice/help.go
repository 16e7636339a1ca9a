package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// commandGroups are the headings of 'coppice --help', each with its commands in the order of a first use.
var commandGroups = []struct {
	title    string
	commands []string
}{
	{"Run a broker", []string{"demo", "serve", "status", "rejected", "backup", "restore"}},
	{"Publish and subscribe", []string{"pub", "sub", "tree"}},
	{"Try a filter", []string{"grep", "explain", "subject"}},
	{"Keep messages for workers", []string{"interest", "take"}},
	{"Keep the latest record for each key", []string{"view", "watch"}},
	{"Route requests by content", []string{"ask", "answer"}},
	{"Share between sites", []string{"object", "market", "commitment"}},
	{"Help", []string{"help", "completion"}},
}

// neverConnect names the top-level commands that refuse or ignore the connection flags.
var neverConnect = []string{"serve", "demo", "restore", "subject", "completion", "help", "connection"}

// newConnectionTopic is 'coppice help connection', the one place that lists the connection flags.
func newConnectionTopic(flags *pflag.FlagSet) *cobra.Command {
	topic := &cobra.Command{Use: "connection", Short: "The flags that name a broker and log in to it"}
	topic.SetHelpFunc(func(cmd *cobra.Command, _ []string) {
		_, _ = fmt.Fprintf(cmd.OutOrStdout(), `Every command that talks to a broker takes these flags, which are the nats CLI's.
A flag wins over its variable, and a variable over the nats CLI's context.

%s`, flags.FlagUsages())
	})
	return topic
}

// printUsage writes what follows a command's description in its help.
func (env *environment) printUsage(cmd *cobra.Command) error {
	var out strings.Builder
	out.WriteString("Usage:\n")
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(&out, "  %s COMMAND\n", cmd.CommandPath())
	}
	if !cmd.HasAvailableSubCommands() || cmd.Annotations[onlyGroups] == "" {
		fmt.Fprintf(&out, "  %s\n", cmd.UseLine())
	}
	if len(cmd.Aliases) > 0 {
		fmt.Fprintf(&out, "\nAliases:\n  %s\n", cmd.NameAndAliases())
	}
	if cmd.HasExample() {
		fmt.Fprintf(&out, "\nExamples:\n%s\n", cmd.Example)
	}
	listCommands(&out, cmd)

	// A command's own flags come first, and then those of the commands above it.
	flags := pflag.NewFlagSet(cmd.Name(), pflag.ContinueOnError)
	flags.SortFlags = false
	for _, set := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.InheritedFlags()} {
		set.VisitAll(func(f *pflag.Flag) {
			if f.Name != "help" && env.connectionFlags.Lookup(f.Name) != f {
				flags.AddFlag(f)
			}
		})
	}
	fmt.Fprintf(&out, "\nFlags:\n%s", flags.FlagUsages())

	if connects(cmd) {
		out.WriteString("\nConnection: -s URL names the server. 'coppice help connection' lists the flags for logins and TLS.\n")
	}
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(&out, "\nRun '%s COMMAND --help' for a command's flags and examples.\n", cmd.CommandPath())
	}
	_, err := fmt.Fprint(cmd.OutOrStderr(), out.String())
	return err
}

func listCommands(out *strings.Builder, cmd *cobra.Command) {
	list := func(sub *cobra.Command) { fmt.Fprintf(out, "  %-*s %s\n", sub.NamePadding(), sub.Name(), sub.Short) }
	switch {
	case !cmd.HasParent():
		for _, group := range commandGroups {
			fmt.Fprintf(out, "\n%s:\n", group.title)
			for _, name := range group.commands {
				if sub, _, err := cmd.Find([]string{name}); err == nil {
					list(sub)
				}
			}
		}
	case cmd.HasAvailableSubCommands():
		out.WriteString("\nCommands:\n")
		for _, sub := range cmd.Commands() {
			if sub.IsAvailableCommand() {
				list(sub)
			}
		}
	}
}

func connects(cmd *cobra.Command) bool {
	path := strings.Fields(cmd.CommandPath())
	return len(path) == 1 || !slices.Contains(neverConnect, path[1])
}

// hideUnusedFlags keeps the shell from completing the connection flags for a command that has no use for them.
func (env *environment) hideUnusedFlags(root *cobra.Command, args []string) {
	if len(args) == 0 || !strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		return
	}
	if cmd, _, _ := root.Find(args[1:]); !connects(cmd) { // an unknown command gives the root
		env.connectionFlags.VisitAll(func(f *pflag.Flag) { f.Hidden = true })
	}
}
