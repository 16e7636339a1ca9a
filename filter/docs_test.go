package filter_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// manualRows returns the cells of each row of docs/filters.md's tables whose
// first column has this heading.
func manualRows(t *testing.T, heading string) (rows [][]string) {
	t.Helper()
	page, err := os.ReadFile("../docs/filters.md")
	if err != nil {
		t.Fatal(err)
	}
	inside := false
	for line := range strings.Lines(string(page)) {
		cells := strings.Split(line, "|")
		switch {
		case line[0] != '|':
			inside = false
		case strings.TrimSpace(cells[1]) == heading:
			inside = true
		case inside && cells[1] != "---":
			rows = append(rows, cells[1:])
		}
	}
	if len(rows) == 0 {
		t.Fatalf("the manual has no table of %s", heading)
	}
	return rows
}

var codeSpan = regexp.MustCompile("`` (.*?) ``|`(.*?)`")

func code(cell string) (spans []string) {
	for _, m := range codeSpan.FindAllStringSubmatch(cell, -1) {
		spans = append(spans, m[1]+m[2])
	}
	return spans
}

func TestTheManualsExamples(t *testing.T) {
	for _, row := range manualRows(t, "Filter") {
		if _, err := filter.Parse(code(row[0])[0]); err != nil {
			t.Errorf("%s: %v", row[0], err)
		}
		for column, want := range map[int]bool{1: true, 2: false} {
			for _, p := range code(row[column]) {
				check(t, code(row[0])[0], filter.Message{Payload: []byte(p), Time: noon}, want)
			}
		}
	}
	for _, row := range manualRows(t, "Refused") {
		if _, err := filter.Parse(code(row[0])[0]); err == nil || !strings.HasPrefix(err.Error(), code(row[1])[0]) {
			t.Errorf("%s: got %v, want %s", row[0], err, row[1])
		}
	}
	m := payload(`{"color":"blue","weight":2501,"age":20,"Country":"UK","code":"_a","name":"O'Neil","note":"","n":7,"path":"C:\\temp","mode":493}`)
	m.Header = filter.NewHeader(map[string][]string{"region": {"eu"}, "JMSType": {"car"}, "flag": {"true"}})
	for _, row := range manualRows(t, "Selector") {
		check(t, code(row[1] + row[0])[0], m, true)
	}
}

func TestTheManualAndTheConsoleKnowEveryFunction(t *testing.T) {
	_, err := filter.Parse("xyzzy(a)")
	_, names, _ := strings.Cut(fmt.Sprint(err), "the functions are ")
	for file, spellings := range map[string]string{"../docs/filters.md": "%s[(`]", "../broker/internal/console/web/lib/filter-box.js": `["']%s\(`} {
		text, err := os.ReadFile(file)
		testkit.Must(t, err)
		for name := range strings.SplitSeq(names, ", ") {
			if name == "" || !regexp.MustCompile(fmt.Sprintf(spellings, name)).Match(text) {
				t.Errorf("%s lacks %q", file, name)
			}
		}
	}
}
