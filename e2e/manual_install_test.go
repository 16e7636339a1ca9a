package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// TestInstallFromAClone shows that what is committed is enough, and that the binary needs nothing of the checkout.
func TestInstallFromAClone(t *testing.T) {
	if !testkit.Long() {
		t.Skip("it compiles everything again; set COPPICE_LONG=1")
	}
	t.Parallel()
	folder := t.TempDir()
	clone, installed := filepath.Join(folder, "clone"), filepath.Join(folder, "coppice")
	for _, args := range [][]string{
		{"git", "clone", "--quiet", "file://" + testkit.Root(t), clone},
		{"go", "-C", clone, "install", "./cmd/coppice"},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+folder)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
	}
	testkit.Must(t, os.RemoveAll(clone))

	run := func(args ...string) *process { return startCommand(t, exec.Command(installed, args...)) }
	listen, web := testkit.Address(t), testkit.Address(t)
	run("serve", "--listen", listen, "--http", web).says("msg=ready")
	sub := run("sub", "-s", listen, "n > 1", "--count", "1")
	sub.says("subscribed")
	tab := openConsole(t, "http://"+web)
	tab.visit("filter?q=true")
	tab.shows("#live", "live")
	if run("pub", "-s", listen, `[{"n":1},{"n":2}]`).wait() != 0 || sub.wait() != 0 || sub.stdout.String() != `{"n":2}`+"\n" {
		t.Errorf("the subscriber got %q", sub.stdout.String())
	}
	tab.shows("#live", "2 matched")
	if version := run("--version"); version.wait() != 0 || !strings.Contains(version.stdout.String(), " v") {
		t.Errorf("the version is %q", version.stdout.String())
	}
}
