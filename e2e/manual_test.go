package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

var (
	// A page's commands are its sh blocks, and its indented lines.
	manualBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```|^    (\\S[^\n]*)")
	// A conf block whose first line is a comment with a file's name is that file.
	manualFile    = regexp.MustCompile("(?ms)^```conf\n# (\\S+)\n(.*?)^```")
	manualAddress = regexp.MustCompile(`127\.0\.0\.1:\d+`)
)

// TestTheManualsCommandsRun follows each page as a reader would, but on free ports. A subscriber must print a message,
// and a command with the comment "# prints TEXT" must print that.
func TestTheManualsCommandsRun(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "nats")
	for _, page := range []string{"README.md", "docs/getting-started.md", "docs/views.md", "docs/streams.md", "docs/payloads.md", "docs/queues.md", "docs/requests.md"} {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(filepath.Join(testkit.Root(t), page))
			testkit.Must(t, err)
			r := &manualReader{t: t, folder: t.TempDir(), addresses: map[string]string{}, expected: map[*process]string{}}
			testkit.Must(t, os.Symlink(filepath.Join(testkit.Root(t), "examples"), filepath.Join(r.folder, "examples")))
			for _, file := range manualFile.FindAllStringSubmatch(string(text), -1) {
				testkit.Must(t, os.WriteFile(filepath.Join(r.folder, file[1]), []byte(manualAddress.ReplaceAllStringFunc(file[2], r.address)), 0o600))
			}
			for _, block := range manualBlock.FindAllStringSubmatch(string(text), -1) {
				for line := range strings.Lines(block[1] + block[2]) {
					r.run(strings.TrimSpace(line))
				}
			}
			if len(r.expected) == 0 {
				t.Fatal("no command of the page prints anything")
			}
			for p, want := range r.expected {
				testkit.Eventually(t, p.cmd.Args[2]+" to print "+want, func() bool { return strings.Contains(p.stdout.String(), want) })
			}
		})
	}
}

type manualReader struct {
	t         *testing.T
	folder    string
	addresses map[string]string
	expected  map[*process]string
	// brokers holds a client of each broker that the page has started.
	brokers []*client.Client
}

// address returns the free address that stands for one in the page.
func (r *manualReader) address(written string) string {
	if r.addresses[written] == "" {
		r.addresses[written] = testkit.Address(r.t)
	}
	return r.addresses[written]
}

func (r *manualReader) start(line string) *process {
	cmd := exec.Command("sh", "-c", "exec "+manualAddress.ReplaceAllStringFunc(line, r.address))
	cmd.Dir = r.folder
	cmd.Env = append(os.Environ(), "PATH="+filepath.Dir(binary)+string(os.PathListSeparator)+os.Getenv("PATH"),
		"NATS_URL=nats://"+r.address("127.0.0.1:4222"), "XDG_CONFIG_HOME="+r.folder, "TMPDIR="+r.folder)
	return startCommand(r.t, cmd)
}

func (r *manualReader) run(line string) {
	line, want, _ := strings.Cut(strings.Replace(line, "go run ./cmd/coppice", "coppice", 1), " # prints ")
	is := func(command string) bool { return strings.HasPrefix(line, command) }
	var p *process
	switch {
	case line == "" || is("go install ") || is("go test "): // TestInstallFromAClone covers installing
		return
	case is("coppice demo"):
		p = r.start(line)
		p.says("console  http://")
		p.kill()
	case is("nats-server "):
		testkit.Tool(r.t, "nats-server")
		p = r.start(line)
		p.says("Server is ready")
	case is("coppice serve"):
		p = r.serve(line)
	case is("coppice market serve"):
		p = r.start(line)
		p.says("serving ")
	case (is("coppice sub ") || is("coppice watch ") || is("coppice take ") || is("coppice answer ")) && !strings.Contains(line, "--count"):
		p = r.start(line)
		p.says("subscribed")
		r.expected[p] = "{"
	case is("nats sub "):
		before := r.status(r.brokers[0]).InterestCount
		p = r.start(line)
		testkit.Eventually(r.t, line+" to take effect", func() bool { return r.status(r.brokers[0]).InterestCount > before })
		r.expected[p] = "{"
	default:
		if p = r.start(line); p.wait() != 0 {
			r.t.Fatalf("%s failed", line)
		}
	}
	if want != "" {
		r.expected[p] = want
	}
}

// serve returns once the broker is ready, and linked to those before it, as it is by the time that a reader has typed on.
func (r *manualReader) serve(line string) *process {
	if !strings.Contains(line, "--listen") {
		line += " --listen 127.0.0.1:4222"
	}
	p := r.start(line)
	p.says("msg=ready")
	_, listen, _ := strings.Cut(line, "--listen ")
	r.brokers = append(r.brokers, (&node{process: p, url: r.address(strings.Fields(listen)[0])}).connect())
	for _, c := range r.brokers {
		testkit.Eventually(r.t, "the sites to link", func() bool {
			var sites wire.SitesStatus
			_ = json.Unmarshal(r.status(c).Sections[wire.SitesSection], &sites) // a lone site may have no such section
			return len(sites.Paths) == len(r.brokers)-1
		})
	}
	return p
}

func (r *manualReader) status(c *client.Client) client.Status {
	status, err := c.Status(testkit.Context(r.t), 0, 1)
	testkit.Must(r.t, err)
	return status
}

func TestTheExamplesRun(t *testing.T) {
	t.Parallel()
	examples := filepath.Join(testkit.Root(t), "examples")
	for language, command := range map[string][]string{"go": {"go", "run", "."}, "node": {"node", "main.js"}} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			if _, err := os.Stat(filepath.Join(examples, "node", "node_modules")); err != nil && language == "node" {
				testkit.Missing(t, "run npm ci in examples/node")
			}
			cmd := exec.CommandContext(t.Context(), testkit.Tool(t, command[0]), command[1:]...)
			cmd.Dir, cmd.Env, cmd.Stderr = filepath.Join(examples, language), append(os.Environ(), "NATS_URL="+serve(t).url), t.Output()
			out, err := cmd.Output()
			if want := `{"city":"Cork","weight":4.5}` + "\n" + `{"city":"Cork","weight":9.9}` + "\n"; err != nil || string(out) != want {
				t.Errorf("got %q and %v, want %q", out, err, want)
			}
		})
	}
}
