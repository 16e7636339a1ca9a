package proxy

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestPlainLanguageIsNeverPaidForWrongly(t *testing.T) {
	t.Parallel()
	tables := []string{"Employee", "Customer", "Invoice", "Genre", "Track"}
	d, v := newSQLite(t).load(t, "chinook", tables...), newVenue(t)
	v.serve("chinook", 1, Config{Source: d.source, Tables: tables, Mapping: Mapping{Tables: map[string]TableMapping{"Customer": {Values: []string{"Country"}}}}})
	text, err := os.ReadFile("testdata/questions.tsv")
	testkit.Must(t, err)
	asked, answered := map[string]int{}, map[string]int{}
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		cells := strings.Split(strings.TrimSpace(line), "\t")
		kind, question, sql := cells[0], cells[1], cells[2]
		asked[kind]++
		rows, _, refusal := v.buy(question + " with price = 1")
		if refusal != "" {
			t.Logf("%s: %s", question, refusal)
			continue
		}
		answered[kind]++
		if sql == "-" {
			t.Errorf("%s\nhas no one meaning, and was paid for", question)
			continue
		}
		got, want := spellRounded(rows), spellRounded(d.cells(t, sql))
		if !strings.Contains(sql, "order by") {
			slices.Sort(got)
			slices.Sort(want)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s\ngot %d rows: %.200s\nwant %d: %.200s", question, len(got), strings.Join(got, " "), len(want), strings.Join(want, " "))
		}
	}
	t.Logf("answered %v of %v", answered, asked)
	if asked["plain"] != 50 || asked["tricky"] != 50 || answered["plain"] < 45 || answered["tricky"] < 20 {
		t.Errorf("answered %v of %v", answered, asked)
	}
}

func spellRounded(rows [][]any) (all []string) {
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = integers.same(spell([]any{cell}))
		}
		all = append(all, strings.Join(cells, "|"))
	}
	return all
}
