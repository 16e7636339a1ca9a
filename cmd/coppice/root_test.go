package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
)

// eachCommand visits Coppice's own commands, and not those that cobra adds.
func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	if cmd.Name() == "completion" || cmd.Name() == "help" || cmd.IsAdditionalHelpTopicCommand() {
		return
	}
	visit(cmd)
	for _, sub := range cmd.Commands() {
		eachCommand(sub, visit)
	}
}

func TestEveryCommandKeepsTheConventions(t *testing.T) {
	eachCommand(newRootCommand(&environment{}), func(cmd *cobra.Command) {
		exit := func(last string) (int, string) {
			var stdout, stderr strings.Builder
			env := &environment{stdin: strings.NewReader(""), stdout: &stdout, stderr: &stderr}
			return execute(t.Context(), env, append(strings.Fields(cmd.CommandPath())[1:], last)), stdout.String()
		}
		if code, help := exit("--help"); code != exitOK || !strings.Contains(help, "--json") || cmd.Short == "" {
			t.Errorf("%s --help: exit status %d, and\n%s", cmd.CommandPath(), code, help)
		}
		if code, out := exit("--no-such-flag"); code != exitUsage || out != "" {
			t.Errorf("%s with an unknown flag: exit status %d, output %q", cmd.CommandPath(), code, out)
		}
		if cmd.HasSubCommands() && cmd.RunE == nil {
			if code, out := exit("no-such-command"); code != exitUsage || out != "" {
				t.Errorf("%s with an unknown subcommand: exit status %d, output %q", cmd.CommandPath(), code, out)
			}
		}
	})
}

func TestUsersTextCannotControlTheTerminal(t *testing.T) {
	var out strings.Builder
	table := (&environment{stdout: &out}).newTable("NAME", "N")
	table.row("é\x1b[2J\n\t\u202e\x9b", 1)
	if err := table.flush(); err != nil {
		t.Fatal(err)
	}
	if want := "NAME                    N\n" + `é\x1b[2J\n\t\u202e\x9b  1` + "\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
}

func TestAFailedDialKeepsThePasswordToItself(t *testing.T) {
	for url, err := range map[string]error{
		"nats://ann:hush@one:4222,ann:hush@two": nats.ErrNoServers,
		"nats://hush@one":                       nats.ErrAuthorization,
		"nats://ann:hush/%@one":                 errors.New(`parse "nats://ann:hush/%@one": invalid port`),
		"nats://ann:1/hush@one":                 nats.ErrNoServers,
	} {
		if text := explainDial(url, err).Error(); strings.Contains(text, "hush") {
			t.Errorf("%s: %s", url, text)
		}
	}
}
