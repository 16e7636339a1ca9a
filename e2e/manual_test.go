package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

var (
	// A page's commands are its sh blocks, and its indented lines. A text block is what a recipe's program prints next.
	manualBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```|^    (\\S[^\n]*)")
	// A conf or yaml block whose first line is a comment with a file's name is that file.
	manualFile    = regexp.MustCompile("(?ms)^```(?:conf|yaml)\n# (\\S+)\n(.*?)^```")
	manualAddress = regexp.MustCompile(`127\.0\.0\.1:\d+`)
)

func TestTheManualsCommandsRun(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "nats")
	for _, page := range []string{
		"README.md", "docs/getting-started.md", "docs/views.md", "docs/streams.md", "docs/payloads.md", "docs/queues.md", "docs/requests.md",
	} {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			followPage(t, filepath.Join(testkit.Root(t), page), "")
		})
	}
}

func TestTheRecipesRun(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob(filepath.Join(testkit.Root(t), "docs", "recipes", "*.md"))
	if err != nil || len(pages) == 0 {
		t.Fatalf("found no recipes: %v", err)
	}
	for _, page := range pages {
		for _, language := range []string{"go", "node"} {
			t.Run(filepath.Base(page)+" in "+language, func(t *testing.T) {
				t.Parallel()
				if r := followPage(t, page, language); r.shown == "" {
					t.Error("the page shows nothing that its program prints")
				}
			})
		}
	}
}

// followPage does what a reader would, but on free ports, and runs only the example programs of one language. A subscriber
// must print a message, a command with the comment "# prints TEXT" must print that, and a program exactly the text blocks.
func followPage(t *testing.T, page, language string) *manualReader {
	text, err := os.ReadFile(page)
	testkit.Must(t, err)
	r := &manualReader{t: t, language: language, folder: t.TempDir(), addresses: map[string]string{}, expected: map[*process]string{}}
	testkit.Must(t, os.Symlink(filepath.Join(testkit.Root(t), "examples"), filepath.Join(r.folder, "examples")))
	for _, file := range manualFile.FindAllStringSubmatch(string(text), -1) {
		testkit.Must(t, os.WriteFile(filepath.Join(r.folder, file[1]), []byte(manualAddress.ReplaceAllStringFunc(file[2], r.address)), 0o600))
	}
	for _, block := range manualBlock.FindAllStringSubmatch(string(text), -1) {
		if kind := block[1]; kind == "text" {
			r.programPrints(block[2])
		} else if kind == "sh" || block[3] != "" {
			for line := range strings.Lines(block[2] + block[3]) {
				r.run(strings.TrimSpace(line))
			}
		}
	}
	if len(r.expected) == 0 && r.shown == "" {
		t.Fatal("no command of the page prints anything")
	}
	for p, want := range r.expected {
		testkit.Eventually(t, p.cmd.Args[2]+" to print "+want, func() bool { return strings.Contains(p.stdout.String(), want) })
	}
	return r
}

type manualReader struct {
	t         *testing.T
	language  string
	folder    string
	addresses map[string]string
	expected  map[*process]string
	// brokers holds a client of each broker that the page has started.
	brokers []*client.Client
	// program is a recipe's example, and shown is all that the page has said that it prints.
	program *process
	shown   string
}

func (r *manualReader) programPrints(text string) {
	if r.program == nil {
		r.t.Fatalf("the page has run no program in %q that could print %q", r.language, text)
	}
	r.shown += text
	testkit.Eventually(r.t, "the program to print "+text, func() bool {
		running, got := r.program.running(), r.program.stdout.String()
		if !strings.HasPrefix(r.shown, got) || !running {
			r.t.Fatalf("the program printed %q, want %q; it is running: %v", got, r.shown, running)
		}
		return got == r.shown
	})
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
	if is("nats ") {
		testkit.Tool(r.t, "nats")
	}
	var p *process
	switch {
	case line == "" || is("#") || is("go install ") || is("go test ") || is("npm ci "): // TestInstallFromAClone and .ci/run cover installing
		return
	case is("go run ./examples/go/"):
		if r.language == "go" {
			r.program = r.start(goExample(r.t, path.Base(line)))
		}
	case is("node "):
		if r.language == "node" {
			needNodeExamples(r.t)
			r.program = r.start(line)
		}
	case is("coppice interest ls") || is("coppice interest dead"): // these show what other processes have done by now
		testkit.Eventually(r.t, line+" to print "+want, func() bool {
			p = r.start(line)
			return p.wait() == 0 && strings.Contains(p.stdout.String(), want)
		})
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
