package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestEachCommandsHelpHasAnExampleOfIt(t *testing.T) {
	quoted, flag := regexp.MustCompile(`'[^']*'|"[^"]*"`), regexp.MustCompile(` --([a-z][a-z-]*)`)
	root := newRootCommand(&environment{})
	eachCommand(root, func(cmd *cobra.Command) {
		examples, shown := quoted.ReplaceAllString(strings.ReplaceAll(cmd.Example, `"$(`, "\n"), "X"), false
		for _, example := range strings.FieldsFunc(examples, func(r rune) bool { return strings.ContainsRune("\n|&;", r) }) {
			words := strings.Fields(example)
			at := slices.Index(words, "coppice")
			if at < 0 {
				continue
			}
			used, _, err := root.Find(words[at+1:])
			if err != nil {
				t.Errorf("%s: %v", example, err)
				continue
			}
			shown = shown || strings.HasPrefix(used.CommandPath(), cmd.CommandPath())
			for _, name := range flag.FindAllStringSubmatch(example, -1) {
				if used.Flag(name[1]) == nil && name[1] != "help" {
					t.Errorf("%s: there is no flag --%s", example, name[1])
				}
			}
		}
		if !shown {
			t.Errorf("the help of %s has no example of it", cmd.CommandPath())
		}
	})
}

func TestTheShellCompletesCommandsAndFlags(t *testing.T) {
	for typed, want := range map[string]string{
		"__complete obj": "object\t", "__complete tree p": "pin\t", "__complete demo --si": "--sites\t",
		"completion zsh": "#compdef coppice", "completion fish": "complete -c coppice", "--version": "coppice ",
	} {
		var stdout, stderr strings.Builder
		code := execute(t.Context(), &environment{stdin: strings.NewReader(""), stdout: &stdout, stderr: &stderr}, strings.Fields(typed))
		if code != exitOK || !strings.Contains(stdout.String(), want) {
			t.Errorf("coppice %s: exit status %d, and no %q in %.200q", typed, code, want, stdout.String())
		}
	}
}
