package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// These tests hold the manual to compat/records, which other tests hold to the code.

func recorded(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("..", "compat", "records", name+".txt"))
	testkit.Must(t, err)
	return "\n" + string(text)
}

// code returns the code spans and the lines of code of each page. The changelog is left out, as it names what is gone.
func code(t *testing.T) map[string][]string {
	indented := regexp.MustCompile(`(?m)^    \S.*`)
	all := map[string][]string{}
	for path, text := range pages(t) {
		if filepath.Base(path) == "CHANGELOG.md" {
			continue
		}
		for _, block := range fenced.FindAllStringSubmatch(text, -1) {
			all[path] = append(all[path], strings.Split(block[2], "\n")...)
		}
		prose := fenced.ReplaceAllString(text, "")
		for _, piece := range slices.Concat(codeSpan.FindAllString(prose, -1), indented.FindAllString(prose, -1)) {
			all[path] = append(all[path], strings.Trim(piece, "` "))
		}
	}
	return all
}

func TestEveryFlagInThePagesExists(t *testing.T) {
	commands := recorded(t, "commands")
	flag, quoted := regexp.MustCompile(`(?:^|[ \[])(--[a-z][a-z-]*)`), regexp.MustCompile(`'[^']*'|"[^"]*"|\$\(.*\)|\| .*`)
	// These are shown on their own, and belong to cobra, the nats CLI and rsync.
	others := []string{"--help", "--version", "--marker-ttl", "--history", "--fsync"}
	for path, pieces := range code(t) {
		for _, piece := range pieces {
			piece = quoted.ReplaceAllString(strings.TrimPrefix(piece, "$ "), "X")
			// command is the one that the piece begins with, and takers matches it and the commands above it.
			command, takers := "coppice", "coppice"
			for _, word := range strings.Fields(strings.TrimPrefix(piece, "coppice ")) {
				if !strings.Contains(commands, "\n"+command+" "+word+"\n") {
					break
				}
				command += " " + word
				takers += "|" + command
			}
			if strings.HasPrefix(piece, "--") || strings.HasPrefix(piece, "coppice -") {
				takers = "coppice.*"
			} else if command == "coppice" {
				continue
			}
			for _, found := range flag.FindAllStringSubmatch(piece, -1) {
				if !slices.Contains(others, found[1]) && !regexp.MustCompile(`\n(`+takers+`) `+found[1]+` `).MatchString(commands) {
					t.Errorf("%s: there is no flag %s for %q", path, found[1], piece)
				}
			}
		}
	}
}

func TestEveryNameInThePagesExists(t *testing.T) {
	for _, kind := range []struct{ record, inPage, inRecord string }{
		{"metrics", `\bcoppice_[a-z_]+[a-z]\b`, `\nNAME\{`},
		{"requests", `\bcoppice\.(api|admin)(\.[a-z]+)+`, `\nNAME[ .]`},
		{"subjects", `\bCoppice(-[A-Z][a-z]+)+`, `\nheader NAME\n`},
		{"go-api", `\b(client|broker|federation|reflection|interceptors)(\.[A-Z]\w+)+`, `\nNAME `},
	} {
		record, inPage, count := recorded(t, kind.record), regexp.MustCompile(kind.inPage), 0
		for path, pieces := range code(t) {
			for _, name := range inPage.FindAllString(strings.Join(pieces, "\n"), -1) {
				count++
				if !regexp.MustCompile(strings.Replace(kind.inRecord, "NAME", regexp.QuoteMeta(name), 1)).MatchString(record) {
					t.Errorf("%s names %s, which is not in compat/records/%s.txt", path, name, kind.record)
				}
			}
		}
		if count == 0 {
			t.Errorf("found no names of %s in the pages", kind.record)
		}
	}
}

func TestEveryMetricIsInThePages(t *testing.T) {
	var words []string
	for _, pieces := range code(t) {
		words = append(words, word.FindAllString(strings.Join(pieces, " "), -1)...)
	}
	for _, metric := range regexp.MustCompile(`coppice_\w+`).FindAllString(recorded(t, "metrics"), -1) {
		// A table of metrics gives their common prefix once.
		if !slices.ContainsFunc([]string{"", "coppice_", "coppice_object_", "coppice_source_"}, func(prefix string) bool {
			return strings.HasPrefix(metric, prefix) && slices.Contains(words, metric[len(prefix):])
		}) {
			t.Errorf("no page names %s", metric)
		}
	}
}

func TestEveryBenchmarkInThePerformancePageExists(t *testing.T) {
	files, err := filepath.Glob(filepath.Join("..", "bench", "*.go"))
	testkit.Must(t, err)
	var source strings.Builder
	for _, file := range files {
		text, err := os.ReadFile(file)
		testkit.Must(t, err)
		source.Write(text)
	}
	rows := regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\|").FindAllStringSubmatch(pages(t)["performance.md"], -1)
	if len(rows) == 0 {
		t.Fatal("the page names no benchmark")
	}
	for _, row := range rows {
		if !strings.Contains(source.String(), `register("`+row[1]+`"`) {
			t.Errorf("there is no benchmark %s", row[1])
		}
	}
}
