package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func printed(t *testing.T, line string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	if code := execute(t.Context(), &environment{stdout: &stdout, stderr: &stderr}, strings.Fields(line)); code != exitOK {
		t.Fatalf("coppice %s: exit status %d: %s", line, code, stderr.String())
	}
	return stdout.String()
}

func TestTheHelpListsEachCommandOnce(t *testing.T) {
	help := printed(t, "--help")
	for _, cmd := range newRootCommand(&environment{}).Commands() {
		if count := strings.Count(help, " "+cmd.Short+"\n"); count != 1 && !cmd.IsAdditionalHelpTopicCommand() {
			t.Errorf("the help lists %s %d times; see commandGroups", cmd.Name(), count)
		}
	}
}

func TestOnlyOnePlaceListsTheConnectionFlags(t *testing.T) {
	env := &environment{}
	root, topic := newRootCommand(env), printed(t, "help connection")
	eachCommand(root, func(cmd *cobra.Command) {
		help := printed(t, strings.TrimPrefix(cmd.CommandPath(), "coppice")+" --help")
		_, flags, _ := strings.Cut(help, "\nFlags:\n")
		for _, set := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.InheritedFlags()} {
			set.VisitAll(func(f *pflag.Flag) {
				shared := env.connectionFlags.Lookup(f.Name) == f
				if shared && !strings.Contains(topic, f.Usage[strings.LastIndexByte(f.Usage, '`')+1:]) {
					t.Errorf("'coppice help connection' lacks --%s", f.Name)
				}
				if listed := strings.Contains(flags, " --"+f.Name+" "); listed == shared && !f.Hidden {
					t.Errorf("%s --help: --%s is listed: %v", cmd.CommandPath(), f.Name, listed)
				}
			})
		}
	})
}

func TestConnectionFlagsAreOfferedOnlyWhereTheyAreUsed(t *testing.T) {
	for command, want := range map[string]bool{
		"sub": true, "grep": true, "object put": true, "serve": false, "demo": false, "restore": false, "subject": false, "completion bash": false,
	} {
		if got := strings.Contains(printed(t, command+" --help"), "coppice help connection"); got != want {
			t.Errorf("%s --help points to the connection flags: %v", command, got)
		}
		if got := strings.Contains(printed(t, "__complete "+command+" --"), "--password"); got != want {
			t.Errorf("the shell completes %s --password: %v", command, got)
		}
	}
}
