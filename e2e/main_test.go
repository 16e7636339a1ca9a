// Package e2e tests the built binary, as real processes.
package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// binary is the path of the coppice under test.
var binary string

func TestMain(m *testing.M) {
	if os.Getenv(takerVariable) != "" { // a taker needs no binary
		os.Exit(m.Run())
	}
	folder, err := os.MkdirTemp("", "coppice-e2e-")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(folder, "coppice")
	// The fault run reads a broker's live heap after two collections, which a busy one would otherwise put off for a minute.
	if err := os.Setenv("GOGC", "100"); err != nil {
		panic(err)
	}
	code := 1
	if out, err := exec.Command("go", "build", "-ldflags=-w", "-o", binary, "../cmd/coppice").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "build coppice: %v\n%s", err, out)
	} else {
		code = m.Run()
	}
	os.RemoveAll(folder)
	os.Exit(code)
}

// output gathers what a process writes, and can be read while it runs.
type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

// lines returns the complete lines so far.
func (o *output) lines() []string {
	all := strings.Split(o.String(), "\n")
	return all[:len(all)-1]
}

// A process is a running program, which is killed when the test ends.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

// start runs coppice in the background.
func start(t *testing.T, args ...string) *process {
	t.Helper()
	return startCommand(t, exec.Command(binary, args...))
}

func startCommand(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	if cmd.Dir == "" {
		cmd.Dir = t.TempDir()
	}
	testkit.Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // wait returns the status
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.kill()
		if log := p.stderr.String(); t.Failed() && log != "" {
			t.Logf("%v wrote:\n%s", cmd.Args[1:], log[max(0, len(log)-4000):])
		}
	})
	return p
}

func (p *process) signal(signal syscall.Signal) {
	if err := p.cmd.Process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.t.Error(err)
	}
}

// kill is kill -9, and returns when the process has gone.
func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// wait returns the exit status.
func (p *process) wait() int {
	p.t.Helper()
	testkit.Eventually(p.t, fmt.Sprint(p.cmd.Args[1:], " to exit"), func() bool { return !p.running() })
	return p.cmd.ProcessState.ExitCode()
}

// says waits until the process has written text to standard error.
func (p *process) says(text string) {
	p.t.Helper()
	testkit.Eventually(p.t, fmt.Sprintf("%v to say %q", p.cmd.Args[1:], text), func() bool {
		running := p.running()
		said := strings.Contains(p.stderr.String(), text)
		if !said && !running {
			p.t.Fatalf("%v exited without saying %q", p.cmd.Args[1:], text)
		}
		return said
	})
}

// succeed runs coppice to its end, which must be exit status 0, and returns its standard output.
func succeed(t *testing.T, args ...string) string {
	t.Helper()
	p := start(t, args...)
	if code := p.wait(); code != 0 {
		t.Fatalf("%v: exit status %d", args, code)
	}
	return p.stdout.String()
}

// A node is `coppice serve` on ports and a data folder of its own, which a restart keeps.
type node struct {
	*process
	url, http, data string
	args            []string
}

// serve starts a broker and waits until it is ready.
func serve(t *testing.T, args ...string) *node {
	t.Helper()
	n := launch(t, args...)
	n.ready()
	return n
}

// launch starts a broker without waiting for it.
func launch(t *testing.T, args ...string) *node {
	t.Helper()
	listen, web := testkit.Address(t), testkit.Address(t)
	n := &node{url: "nats://" + listen, http: "http://" + web, data: t.TempDir()}
	n.args = append([]string{"serve", "--listen", listen, "--http", web, "--data", n.data}, args...)
	n.process = start(t, n.args...)
	return n
}

// restart kills the broker if it is running, starts it again, and waits until it is ready.
func (n *node) restart() {
	n.t.Helper()
	n.kill()
	n.process = start(n.t, n.args...)
	n.ready()
}

func (n *node) ready() {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), testkit.Patience)
	defer cancel()
	testkit.Eventually(n.t, "the broker to be ready", func() bool {
		if !n.running() {
			n.t.Fatal("the broker exited")
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.http+"/livez", nil)
		testkit.Must(n.t, err)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return false
		}
		response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
}

// connect returns a Go client of the broker, which is closed when the test ends.
func (n *node) connect() *client.Client {
	n.t.Helper()
	c, err := client.Connect(n.url)
	testkit.Must(n.t, err)
	n.t.Cleanup(c.Close)
	return c
}
