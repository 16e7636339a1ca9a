package filter_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/expr-lang/expr"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func dataFiles(t *testing.T, folder, pattern string) (contents [][]byte) {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(testkit.Data(t, folder), pattern))
	testkit.Must(t, err)
	for _, name := range names {
		data, err := os.ReadFile(name)
		testkit.Must(t, err)
		contents = append(contents, data)
	}
	return contents
}

func TestEveryValidJSONDocumentIsAccepted(t *testing.T) {
	t.Parallel()
	documents := dataFiles(t, "conformance/json_accept", "*.json")
	if len(documents) != 95 {
		t.Fatalf("found %d documents, want 95", len(documents))
	}
	for _, doc := range documents {
		check(t, "true", filter.Message{Payload: doc}, true)
		m := filter.Message{Header: header("Content-Type", "application/json"), Payload: doc}
		check(t, "has($env) || has($env[0]) || has(a)", m, true)
		var read []string
		err := filter.Limits{}.Walk(m, func(field filter.Field, v filter.Value) {
			if !strings.HasPrefix(field.String(), "$header") {
				read = append(read, v.String())
			}
		})
		checkAgainstStandardJSON(t, doc, err, read)
	}
}

func TestCountsInPublicData(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]map[string]int{
		"flights": {`origin == "SFO" && delay > 30`: 63, `distance >= 2000 && delay < 0`: 488, "true": 20_000},
		"earthquakes": {
			`properties.mag >= 4.5`: 85, `properties.net == "ak" && geometry.coordinates[2] > 100`: 28,
			`properties.felt == nil`: 1580, `properties.alert IS NULL`: 1695,
		},
		"birdstrikes": {
			"`Wildlife Size` == \"Large\" && `Cost Total $` > 0": 62, "`Speed IAS in knots` < 100": 291, "`Speed IAS in knots` == nil": 2836,
		},
		"football": {`division == "Österreichische Bundesliga"`: 720, `home_score > away_score`: 3011, `home_score == nil`: 4},
		"penguins": {`Species == "Gentoo" && Sex == "FEMALE"`: 58, "`Body Mass (g)` < 3500": 71, `Sex == nil`: 10, `Sex == "."`: 1},
		"airports": {`state == "CA"`: 205, `latitude > 60 && longitude < -150`: 110, `city == "NA"`: 12, `state == "NA"`: 12},
		"github-webhooks": {
			`action == "created"`: 48, `pull_request.state == "open" && sender.login == "Codertocat"`: 35, `not has(action)`: 31,
			`repository.created_at >= ""`: 229, `repository.created_at > 0`: 6,
		},
	} {
		ix := filter.NewIndex[string](filter.Limits{})
		var filters []*filter.Filter
		for src := range want {
			filters = append(filters, parse(t, src))
			ix.Add(filters[len(filters)-1], src)
		}
		matcher, indexed, evaluated := ix.NewMatcher(), map[string]int{}, map[string]int{}
		for line := range bytes.Lines(dataFiles(t, "events", file+".jsonl")[0]) {
			matches, err := matcher.Match(filter.Message{Payload: line})
			testkit.Must(t, err)
			for _, src := range matches {
				indexed[src]++
			}
			for _, f := range filters {
				if ok, _ := f.Match(filter.Message{Payload: line}); ok {
					evaluated[f.String()]++
				}
			}
		}
		if !maps.Equal(indexed, want) || !maps.Equal(evaluated, want) {
			t.Errorf("%s: the index gives %v and the evaluator %v; want %v", file, indexed, evaluated, want)
		}
	}
}

func TestTheScannerReadsWhatGJSONDoes(t *testing.T) {
	t.Parallel()
	paths := []string{"action", "sender.id", "repository.owner.login", "repository.private", "repository.license", "issue.body", "commits[0].message"}
	ix := filter.NewIndex[int](filter.Limits{})
	slots := map[string]filter.Slot{}
	for _, path := range paths {
		slots[strings.NewReplacer("[", ".", "]", "").Replace(path)] = ix.Watch(mustField(t, path))
	}
	matcher := ix.NewMatcher()
	for line := range bytes.Lines(dataFiles(t, "events", "github-webhooks.jsonl")[0]) {
		var pretty bytes.Buffer
		testkit.Must(t, json.Indent(&pretty, line, " ", "\t"))
		for _, doc := range [][]byte{line, pretty.Bytes()} {
			_, err := matcher.Match(filter.Message{Payload: doc})
			testkit.Must(t, err)
			for path, slot := range slots {
				got, want := matcher.Value(slot), gjson.GetBytes(doc, path)
				if (got.Kind() != filter.Missing) != want.Exists() || got.Number() != want.Num || got.Bool() != (want.Type == gjson.True) ||
					got.Text() != map[gjson.Type]string{gjson.String: want.Str, gjson.JSON: want.Raw}[want.Type] {
					t.Fatalf("%s: got %v, want %s", path, got, want.Raw)
				}
			}
		}
	}
}

func TestWellTypedFiltersMeanWhatTheyDoInExpr(t *testing.T) {
	t.Parallel()
	for _, src := range []string{
		`a + b * 2 > 5`, `a - b - 1 == 0`, `-a ** 2 == -4`, `2 ^ a ^ b >= 16`, `a / 2 == 1.5`, `(a - 3) % 2 == -1`, `1 < a <= b`,
		`a == 1 || b == 2 && a > 2`, `!(a > 1) or b in 1..2`, `a not in [1, b]`, `a > b ? s == "ab" : a == 0x2`, `(none1 ?? a) == 2`,
		`s contains "b" and s not startsWith "b"`, `s matches "^a.?$"`, `upper(s) endsWith 'B'`, `len(s) == a`, `s < "b"`,
		`any(l, # > a)`, `all(l, {# >= b})`, `none(l, # == a)`, `one(l, # > b)`, `count(l, # < a) == 1`, `l[-1] == a`, `b in l`, `l == [1, b, 3]`,
		`round(a / 2) == floor(b / 2) + 1`, `abs(a - b) == ceil(.5) /* one */`, `$env["a"] == 1_0 - 8`,
	} {
		for i := range 16 {
			fields := map[string]any{"a": i % 4, "b": i / 4, "s": []string{"a", "ab", "ba"}[i%3], "l": []any{1, i % 3, 3}, "none1": nil}
			want, err := expr.Eval(src, fields)
			testkit.Must(t, err)
			doc, err := json.Marshal(fields)
			testkit.Must(t, err)
			check(t, src, filter.Message{Payload: doc}, want.(bool))
		}
	}
}

type cesqlCase struct {
	Expression     string
	Result         yaml.Node
	Error          string
	Event          map[string]yaml.Node
	EventOverrides map[string]yaml.Node `yaml:"eventOverrides"`
}

func cesqlJSON(n yaml.Node) json.RawMessage {
	if n.Tag == "!!bool" || n.Tag == "!!int" {
		return json.RawMessage(strings.ToLower(n.Value))
	}
	return json.RawMessage(strconv.Quote(n.Value))
}

// passes runs a case as a filter on a structured event. Most are not conditions
// on fields, so each is compared with a field that holds its expected result.
func (c cesqlCase) passes(t *testing.T) bool {
	event := map[string]any{"expected": cesqlJSON(c.Result)}
	if c.Event == nil {
		maps.Copy(event, map[string]any{"specversion": "1.0", "id": "id", "source": "/source", "type": "type"})
	}
	for _, attributes := range []map[string]yaml.Node{c.Event, c.EventOverrides} {
		for name, value := range attributes {
			event[name] = cesqlJSON(value)
		}
	}
	doc, err := json.Marshal(event)
	testkit.Must(t, err)
	f, err := filter.Parse("(" + c.Expression + ") == expected")
	if err != nil {
		return c.Error == "parse" || c.Error == "missingFunction" || c.Error == "cast" && !strings.Contains(err.Error(), "function")
	}
	got, err := f.Truth(filter.Message{Payload: doc})
	testkit.Must(t, err)
	return c.Error == "" && got == filter.True || c.Error != "" && got == filter.Unknown
}

func TestCloudEventsSQLPassesOrDiffersAsTheManualSays(t *testing.T) {
	t.Parallel()
	differences := []struct{ name, expressions string }{
		{"No casts", `(?i)^(INT|BOOL|STRING)\(`},
		{"No string building", `^(CONCAT|CONCAT_WS|LEFT|RIGHT|SUBSTRING)\(`},
		{"No XOR", ` XOR `},
		{"Numbers are not 32-bit integers", `^5 / 3$|-2147483648`},
		{"Field names keep their case", `SOURCE`},
		{"No implicit conversion", `'\d+' \+|\+ ('|TRUE)|-('|TRUE)|'(?i:true|false)'|^(\d+|TRUE|FALSE) LIKE|^'?1'? IN|LENGTH\(TRUE|^sequence =|^hop <`},
	}
	got, total := map[string]int{}, 0
	for _, file := range dataFiles(t, "conformance/cesql_tck", "*.yaml") {
		var suite struct{ Tests []cesqlCase }
		testkit.Must(t, yaml.Unmarshal(file, &suite))
	cases:
		for _, c := range suite.Tests {
			if total++; c.passes(t) {
				continue
			}
			for _, d := range differences {
				if regexp.MustCompile(d.expressions).MatchString(c.Expression) {
					got[d.name]++
					continue cases
				}
			}
			t.Errorf("%s does not give %s, and the manual does not say why", c.Expression, c.Result.Value)
		}
	}
	stated := map[string]int{}
	for _, row := range manualRows(t, "Difference") {
		stated[strings.TrimSpace(row[0])], _ = strconv.Atoi(strings.TrimSpace(row[1]))
	}
	if total != 275 || !maps.Equal(got, stated) {
		t.Errorf("of %d cases, these differ: %v; the manual says %v", total, got, stated)
	}
}
