package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// TestCommandScripts runs testdata/commands. Beside testscript's own commands there is
// `exits STATUS ARG...`, which runs coppice. No broker listens at $NATS_URL, and one does at $BROKER.
func TestCommandScripts(t *testing.T) {
	t.Parallel()
	n := serve(t)
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join("testdata", "commands"),
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(binary)+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Setenv("NATS_URL", "nats://"+testkit.Address(t))
			env.Setenv("BROKER", n.url)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": scriptExits},
	})
}

func scriptExits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) == 0 {
		ts.Fatalf("usage: exits STATUS ARG...")
	}
	status := 0
	err := ts.Exec(binary, args[1:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}
