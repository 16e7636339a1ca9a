package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// buildGoExamples compiles them all with one command, into the folder of the binary under test.
var buildGoExamples = sync.OnceValues(func() (string, error) {
	folder := filepath.Join(filepath.Dir(binary), "examples") + string(filepath.Separator)
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", folder, "../examples/go/...").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the examples: %w\n%s", err, out)
	}
	return folder, nil
})

// goExample returns the path of a compiled example, by the name of its folder.
func goExample(t *testing.T, name string) string {
	folder, err := buildGoExamples()
	testkit.Must(t, err)
	return filepath.Join(folder, name)
}

func needNodeExamples(t *testing.T) {
	testkit.Tool(t, "node")
	if _, err := os.Stat(filepath.Join(testkit.Root(t), "examples", "node", "node_modules", "@nats-io", "jetstream")); err != nil {
		testkit.Missing(t, "run npm ci in examples/node")
	}
}

func startNodeExample(t *testing.T, file string, n *node) *process {
	needNodeExamples(t)
	return startExample(t, n, "node", filepath.Join(testkit.Root(t), "examples", "node", file))
}

func startExample(t *testing.T, n *node, program string, args ...string) *process {
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), "NATS_URL="+n.url)
	return startCommand(t, cmd)
}

func TestTheExamplesRun(t *testing.T) {
	t.Parallel()
	for language, start := range map[string]func(*testing.T, *node) *process{
		"go":   func(t *testing.T, n *node) *process { return startExample(t, n, goExample(t, "go")) },
		"node": func(t *testing.T, n *node) *process { return startNodeExample(t, "main.js", n) },
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			p := start(t, serve(t))
			want := `{"city":"Cork","weight":4.5}` + "\n" + `{"city":"Cork","weight":9.9}` + "\n"
			if code := p.wait(); code != 0 || p.stdout.String() != want {
				t.Errorf("got %q and the exit status %d, want %q", p.stdout.String(), code, want)
			}
		})
	}
}
