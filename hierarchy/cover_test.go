package hierarchy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func field(t testing.TB, name string) filter.Field {
	t.Helper()
	f, err := filter.ParseField(name)
	testkit.Must(t, err)
	return f
}

func parse(t testing.TB, src string) *filter.Filter {
	t.Helper()
	f, err := filter.Limits{Lenient: true}.Parse(src) // chance makes terms that can never hold
	testkit.Must(t, err)
	return f
}

func byText(t testing.TB, name string, texts ...string) *hierarchy.Split {
	var values []filter.Value
	for _, text := range texts {
		values = append(values, filter.StringValue(text))
	}
	return hierarchy.ByValue(field(t, name), values...)
}

func chain(splits ...*hierarchy.Split) *hierarchy.Split {
	for i := 1; i < len(splits); i++ {
		splits[i-1].Next = splits[i]
	}
	return splits[0]
}

func apply(t testing.TB, tree *hierarchy.Tree, policy string, root *hierarchy.Split) *hierarchy.Tree {
	t.Helper()
	next, err := hierarchy.Administrator{}.Apply(tree, policy, hierarchy.Plan{Root: root})
	testkit.Must(t, err)
	return next
}

func courierTree(t testing.TB) *hierarchy.Tree {
	return apply(t, hierarchy.New(), "test", chain(
		byText(t, "country", "IE", "FR"), byText(t, "city", "Cork", "Paris"), hierarchy.ByRange(field(t, "weight"), 10, 20)))
}

func place(t testing.TB, tree *hierarchy.Tree, m filter.Message) int {
	t.Helper()
	leaf, err := tree.Locator(filter.Limits{})(m)
	testkit.Must(t, err)
	return leaf
}

func pathOf(t testing.TB, tree *hierarchy.Tree, payload string) string {
	t.Helper()
	return tree.Path(place(t, tree, filter.Message{Payload: []byte(payload)}))
}

// copies counts the subscriptions to pattern.> that NATS would give a message on path.end.
func copies(cover []string, path string) int {
	subject := strings.Split(strings.TrimPrefix(path+"._end", "."), ".")
	count := 0
	for _, pattern := range cover {
		tokens := strings.FieldsFunc(pattern, func(r rune) bool { return r == '.' })
		if len(tokens) < len(subject) && slices.EqualFunc(tokens, subject[:len(tokens)], func(p, s string) bool { return p == "*" || p == s }) {
			count++
		}
	}
	return count
}

func TestCover(t *testing.T) {
	tree := courierTree(t)
	for src, want := range map[string]string{
		`true`:                                   "",
		`country == "IE"`:                        "country=IE",
		`country in ["IE", "FR"]`:                "country=FR country=IE",
		`country != "IE"`:                        "country=FR country=other",
		`city == "Cork"`:                         "*.city=Cork",
		`weight < 10`:                            "*.*.weight=lt10",
		`weight >= 10 && country == "FR"`:        "country=FR.*.weight=ge10~lt20 country=FR.*.weight=ge20",
		`weight < 10 || weight >= 20`:            "*.*.weight=ge20 *.*.weight=lt10",
		`country == "IE" || city == "Paris"`:     "country=FR.city=Paris country=IE country=none.city=Paris country=other.city=Paris",
		`country == "DE"`:                        "no cover",
		`weight < 5`:                             "no cover",
		`weight <= 10`:                           "no cover",
		`country == nil`:                         "no cover",
		`country == 5`:                           "no cover",
		`country == "IE" && note contains "oak"`: "no cover",
		`country == "IE" && country == "FR"`:     "no cover",
	} {
		got := "no cover"
		if cover, ok := tree.Cover(parse(t, src)); ok {
			got = strings.Join(cover, " ")
		}
		if got != want {
			t.Errorf("%s: cover %q, want %q", src, got, want)
		}
	}
}

func TestCoverHasAtMostSixteenPaths(t *testing.T) {
	var values []filter.Value
	for i := range 100 {
		values = append(values, filter.IntValue(int64(i)))
	}
	tree := apply(t, hierarchy.New(), "test", hierarchy.ByValue(field(t, "id"), values...))
	list := "0"
	for n := 1; n < 20; n++ {
		if cover, ok := tree.Cover(parse(t, "id in ["+list+"]")); ok != (n <= 16) || ok && len(cover) != n {
			t.Errorf("%d ids: cover %v, %v", n, cover, ok)
		}
		list += fmt.Sprint(", ", n)
	}
}

// A world makes random trees, filters and messages over so few fields and values that they often meet.
type world struct {
	*rand.Rand
	t *testing.T
}

var (
	worldFields  = []string{"m.a", "m.b", `$header["X-C"]`}
	worldStrings = []string{"x", "1", "other", "true"}
	worldNumbers = []float64{0, 1, 2.5}
)

func pick[T any](w world, from ...T) T { return from[w.IntN(len(from))] }

func (w world) split(depth int) *hierarchy.Split {
	if depth == 0 {
		return nil
	}
	f := field(w.t, pick(w, worldFields...))
	var split *hierarchy.Split
	switch skip := w.IntN(3); w.IntN(6) {
	case 0, 1:
		split = byText(w.t, f.String(), worldStrings[skip:]...)
	case 2:
		split = hierarchy.ByValue(f, filter.IntValue(1), filter.FloatValue(pick(w, 0, 2.5)))
	case 3:
		split = hierarchy.ByValue(f, filter.BoolValue(true))
	default:
		split = hierarchy.ByRange(f, worldNumbers[skip:]...)
		split.Branches = split.Branches[w.IntN(2):]
	}
	split.Next = w.split(depth - 1)
	if w.IntN(3) == 0 {
		split.Branches[w.IntN(len(split.Branches))].Own = w.split(depth - 1)
		split.None = w.split(w.IntN(depth))
	}
	return split
}

// tree joins two policies' parts and up to two pins.
func (w world) tree() *hierarchy.Tree {
	tree := apply(w.t, hierarchy.New(), "first", w.split(w.IntN(4)))
	for range w.IntN(3) {
		tokens := strings.Split(tree.Path(w.IntN(tree.Leaves())), ".")
		pinned, err := hierarchy.Administrator{}.Pin(tree, strings.Join(tokens[:min(len(tokens), 1+w.IntN(2))], "."))
		testkit.Must(w.t, err)
		tree = pinned
	}
	return apply(w.t, tree, pick(w, "first", "second"), w.split(1+w.IntN(3)))
}

func (w world) filter(depth int) string {
	if depth > 0 && w.IntN(3) > 0 {
		return pick(w, "", "", "!") + "(" + w.filter(depth-1) + pick(w, " && ", " || ") + w.filter(depth-1) + ")"
	}
	f, text, number := pick(w, worldFields...), pick(w, worldStrings...), pick(w, worldNumbers...)
	return pick(w,
		fmt.Sprintf("%s %s %q", f, pick(w, "==", "==", "!=", "<"), text),
		fmt.Sprintf("%s %s [%q, %q]", f, pick(w, "in", "not in"), text, pick(w, worldStrings...)),
		fmt.Sprintf("%s %s %v", f, pick(w, "==", "!=", "<=", ">"), number),
		fmt.Sprintf("%s %s %v", f, pick(w, "<", ">="), number),
		fmt.Sprintf("%s %s %v", f, pick(w, "<", ">="), number),
		f+pick(w, " == true", " != true", " == nil", ` startsWith "x"`, ` in [1, "x"]`, " + 1 > 2"))
}

func (w world) message() filter.Message {
	text := func() string {
		return pick(w, "x", "xy", "1", "1.0", " 1", "other", "true", "false", "0", "-1", "2.5", "2", "3", "")
	}
	var m filter.Message
	if w.IntN(4) > 0 {
		m.Header = filter.NewHeader(map[string][]string{"x-c": {text()}})
	}
	switch w.IntN(6) {
	case 0:
		m.Payload = []byte("opaque")
	case 1, 2:
		m.Payload = fmt.Appendf(nil, "<m><a>%s</a><%s>%s</%[2]s></m>", text(), pick(w, "a", "b", "b", "z"), text())
	default:
		value := func() string {
			return pick(w, `"`+text()+`"`, `"`+text()+`"`, pick(w, "0", "-0.0", "1", "1e0", "2.5", "2", "-1", "3"), pick(w, "true", "false", "null", "[1]", "{}"))
		}
		m.Payload = fmt.Appendf(nil, `{"m":{"a":%s,"%s":%s}}`, value(), pick(w, "b", "b", "z"), value())
	}
	return m
}

func TestCoverHoldsExactlyTheMatchingMessages(t *testing.T) {
	covers, matches := 0, 0
	for seed := range uint64(400) {
		w := world{rand.New(rand.NewPCG(seed, 0)), t}
		tree := w.tree()
		var messages []filter.Message
		var paths []string
		for range 60 {
			messages = append(messages, w.message())
			paths = append(paths, tree.Path(place(t, tree, messages[len(paths)])))
		}
		for range 60 {
			f := parse(t, w.filter(2))
			cover, ok := tree.Cover(f)
			if !ok {
				continue
			}
			covers++
			for i, m := range messages {
				matched, err := f.Match(m)
				testkit.Must(t, err)
				if got := copies(cover, paths[i]); got > 1 || matched != (got == 1) {
					t.Fatalf("seed %d: %s is %v of %q %s, but the cover %v gets %d copies from %s", seed, f, matched, m.Header, m.Payload, cover, got, paths[i])
				}
				if matched {
					matches++
				}
			}
		}
	}
	if covers < 1000 || matches < 10000 {
		t.Errorf("only %d covers and %d matches were tried", covers, matches)
	}
}

func TestChannelFilterDescribesTheChannel(t *testing.T) {
	for seed := range uint64(100) {
		w := world{rand.New(rand.NewPCG(seed, 1)), t}
		tree := w.tree()
		for range 30 {
			m := w.message()
			path := tree.Path(place(t, tree, m))
			channel, found := tree.Channel(path)
			if !found {
				t.Fatalf("seed %d: no channel at %s", seed, path)
			}
			if matched, _ := parse(t, channel.Filter()).Match(m); !matched && !strings.Contains(path, "=none") {
				t.Fatalf("seed %d: %q %s is on %s, but does not match %s", seed, m.Header, m.Payload, path, channel.Filter())
			}
			f := parse(t, w.filter(1))
			if matched, _ := f.Match(m); !matched && channel.Within(f) {
				t.Fatalf("seed %d: %s is said to lie within %s, which %s does not match", seed, path, f, m.Payload)
			}
		}
	}
}

func BenchmarkCover(b *testing.B) {
	var airports []string
	for i := range 1000 {
		airports = append(airports, fmt.Sprint("A", i))
	}
	tree := apply(b, hierarchy.New(), "test", chain(
		byText(b, "origin", airports...), byText(b, "destination", airports...), hierarchy.ByRange(field(b, "delay"), 0, 15, 30, 60)))
	f := parse(b, `destination in ["A7", "A900"] && delay >= 30`)
	for b.Loop() {
		if _, ok := tree.Cover(f); !ok {
			b.Fatal("no cover")
		}
	}
}
