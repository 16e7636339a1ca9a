package main

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/internal/testkit/record"
)

func TestCommandsAreAsRecorded(t *testing.T) {
	lines := describeCommand(newRootCommand(&environment{}))
	for name := range statusPrinters {
		lines = append(lines, "coppice status section "+name)
	}
	record.Check(t, "commands", lines)
}

// variableInUsage finds the environment variables that a flag's help names.
var variableInUsage = regexp.MustCompile(`\(\$([A-Z_]+)\)`)

func describeCommand(cmd *cobra.Command) []string {
	path := cmd.CommandPath()
	lines := []string{path}
	for _, alias := range cmd.Aliases {
		lines = append(lines, path+" alias "+alias)
	}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		flag := path + " --" + f.Name
		lines = append(lines, fmt.Sprintf("%s %s default %q", flag, f.Value.Type(), f.Value.String()))
		if f.Shorthand != "" {
			lines = append(lines, flag+" short -"+f.Shorthand)
		}
		if cmd.HasSubCommands() && cmd.PersistentFlags().Lookup(f.Name) != nil {
			lines = append(lines, flag+" inherited")
		}
		for _, found := range variableInUsage.FindAllStringSubmatch(f.Usage, -1) {
			lines = append(lines, flag+" variable "+found[1])
		}
	})
	for _, sub := range cmd.Commands() {
		lines = append(lines, describeCommand(sub)...)
	}
	return lines
}
