package e2e

import (
	"database/sql"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	_ "modernc.org/sqlite"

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

func TestMarketASavedAnswerIsServedAsItWasBought(t *testing.T) {
	t.Parallel()
	n, source, saved := marketServe(t, "1h"), filepath.Join(t.TempDir(), "shop.db"), t.TempDir()
	db, err := sql.Open("sqlite", source)
	testkit.Must(t, err)
	defer db.Close()
	_, err = db.Exec(`create table t (phone text, zip text, note text, at datetime, n real); insert into t values
		('+55 12', '94110', '', '2026-03-02 17:00:00+00', 0.00001), (null, null, null, null, null), (char(39) || '=1', '1,234', 'a "b"' || char(10), 1772470800000, 2)`)
	testkit.Must(t, err)
	market := func(args ...string) *process { return start(t, append([]string{"market", "-s", n.url}, args...)...) }
	serve := func(args ...string) {
		p := market(append([]string{"serve"}, args...)...)
		testkit.Eventually(t, "the offer", func() bool { return strings.Contains(p.stderr.String(), "serving") })
	}
	ask := func(args ...string) string {
		p := market(append([]string{"ask", "--as", "lab"}, args...)...)
		if code := p.wait(); code != 0 {
			t.Fatalf("%v: exit status %d, %s", args, code, p.stderr.String())
		}
		return p.stdout.String()
	}
	serve(source, "--table", "t")
	ask("Get phone, zip, note, at, n", "-o", filepath.Join(saved, "odd.csv"))
	ask("Get phone, at, n where n > 0", "-o", filepath.Join(saved, "usual.csv"))
	if files, _ := os.ReadDir(saved); len(files) != 3 {
		t.Errorf("the folder has %v, want a note for only one of the two files", files)
	}
	ask("Get note", "-o", filepath.Join(saved, "lone.csv"))
	serve(saved)
	for table, query := range map[string]string{
		"odd": "Get TABLE.phone, zip, note, at, n", "usual": "Get TABLE.phone, at, n where at = '2026-03-02T17:00Z'", "lone": "Get TABLE.note",
	} {
		if got, want := ask("--json", strings.Replace(query, "TABLE", table, 1)), ask("--json", strings.Replace(query, "TABLE", "t", 1)); got != want || want == "" {
			t.Errorf("%s.csv gives\n%swant\n%s", table, got, want)
		}
	}
}
