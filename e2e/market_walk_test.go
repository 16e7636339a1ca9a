package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// marketServe starts a broker on which a busy machine lapses nobody.
func marketServe(t *testing.T, lease string) *node {
	t.Helper()
	config := filepath.Join(t.TempDir(), "config.yaml")
	testkit.Must(t, os.WriteFile(config, []byte("market: {lease: "+lease+"}"), 0o600))
	return serve(t, "--config", config)
}

// marketPattern matches the lines shown, in which "..." is any text, or by itself any lines.
func marketPattern(shown string) *regexp.Regexp {
	var pattern strings.Builder
	for line := range strings.Lines(shown) {
		if line = strings.TrimRight(line, "\n"); line == "..." {
			pattern.WriteString(`(.*\n)*`)
		} else {
			spaced := regexp.MustCompile(` +`).ReplaceAllString(regexp.QuoteMeta(line), " +")
			pattern.WriteString(strings.ReplaceAll(spaced, `\.\.\.`, ".*") + ` *\n`)
		}
	}
	return regexp.MustCompile("^" + pattern.String() + "$")
}

func TestMarketWalkThrough(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(testkit.Root(t), "docs", "market.md"))
	testkit.Must(t, err)
	n, ran := marketServe(t, "1h"), 0
	for _, block := range regexp.MustCompile("(?s)```console(\n.*?)\n```").FindAllStringSubmatch(string(page), -1) {
		for _, step := range strings.Split(block[1], "\n$ ")[1:] {
			line, shown, _ := strings.Cut(step, "\n")
			line, background := strings.CutSuffix(line, " &")
			script := "exec 2>&1; " + line
			if background {
				script = "exec 2>&1; exec " + line
			}
			cmd := exec.Command("sh", "-c", script)
			cmd.Dir = testkit.Root(t)
			cmd.Env = append(os.Environ(), "NATS_URL="+n.url, "PATH="+filepath.Dir(binary)+string(os.PathListSeparator)+os.Getenv("PATH"))
			p := startCommand(t, cmd)
			var got string
			if background {
				testkit.Eventually(t, line+" to start", func() bool { return len(p.stdout.lines()) > 0 })
				got = p.stdout.lines()[0] + "\n"
			} else if code := p.wait(); (code != 0) != strings.Contains(shown, "coppice: ") {
				t.Fatalf("%s\nexit status %d:\n%s", line, code, p.stdout.String())
			} else {
				got = p.stdout.String()
			}
			if ran++; !marketPattern(shown + "\n").MatchString(got) {
				t.Fatalf("%s\nprinted:\n%s\nThe page shows:\n%s", line, got, shown)
			}
		}
	}
	if want := strings.Count(string(page), "\n$ "); ran != want {
		t.Errorf("ran %d of the page's %d commands", ran, want)
	}
}

func TestMarketBadUsage(t *testing.T) {
	t.Parallel()
	n := marketServe(t, "1h")
	for want, args := range map[string][]string{
		"column 17":          {"ask", "Get a where b = null"},
		"give a query":       {"ask"},
		"only a request":     {"ask", "Provide a"},
		"needs AMOUNT":       {"fund", "lab"},
		"is not an amount":   {"fund", "lab", "1.234"},
		"cannot name":        {"fund", "@bank", "1"},
		"--price":            {"serve", ".", "--price", "free"},
		"has no kind":        {"define", "colour", "a", "b"},
		"is not one of open": {"tasks", "--state", "asleep"},
	} {
		p := start(t, append([]string{"market", "-s", n.url}, args...)...)
		if code := p.wait(); code != 2 || !strings.Contains(p.stderr.String(), want) || p.stdout.String() != "" {
			t.Errorf("%v: exit status %d, %q; want 2 and %q", args, code, p.stderr.String(), want)
		}
	}
}
