package hierarchy_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestPlace(t *testing.T) {
	tree := courierTree(t)
	for payload, want := range map[string]string{
		`{"country":"IE","city":"Cork","weight":9.5}`: "country=IE.city=Cork.weight=lt10",
		`{"country":"DE","city":7,"weight":1e1}`:      "country=other.city=none.weight=ge10~lt20",
		`{"country":null,"weight":"30"}`:              "country=none.city=none.weight=none",
	} {
		if got := pathOf(t, tree, payload); got != want {
			t.Errorf("%s is on %s, want %s", payload, got, want)
		}
	}
	values := []filter.Value{filter.StringValue("IE"), filter.StringValue("Cork"), filter.IntValue(3)}
	if allocations := testing.AllocsPerRun(100, func() { tree.Place(values) }); allocations > 0 {
		t.Errorf("Place allocates %v times", allocations)
	}
	if first := hierarchy.New(); first.Leaves() != 1 || first.Path(first.Place(nil)) != "" || tree.Version() != 1 {
		t.Error("the first tree is not one channel, numbered 0")
	}
}

func TestAwkwardValuesKeepTheirOwnChannels(t *testing.T) {
	long := strings.Repeat("ö. ", 2500)
	texts := []string{"eu", "eu.x", "*", ">", "_", " ", "", "other", "none", "5", `"5"`, "lt5", "%41", "A", "\xff", long, long + "!"}
	var splits []*hierarchy.Split
	for i := range 5 {
		splits = append(splits, byText(t, "`"+long+strings.Repeat("x", i)+"`", texts...))
	}
	tree := apply(t, hierarchy.New(), "test", chain(splits...))
	seen := map[string]bool{}
	for _, text := range append(texts, "something else") {
		path := tree.Path(tree.Place(slices.Repeat([]filter.Value{filter.StringValue(text)}, 5)))
		if seen[path] || len(path) > 5*122 || strings.Count(path, ".") != 4 || strings.ContainsAny(path, " *>") || !utf8.ValidString(path) {
			t.Errorf("%.20q is on %s", text, path)
		}
		seen[path] = true
		channel, _ := tree.Channel(path)
		if _, values, ok := channel.Branch(); ok && values.Low.Text() != text {
			t.Errorf("%s reads back as %.20q", path, values.Low.Text())
		}
	}
}

func TestAdministratorRefusesBadPlans(t *testing.T) {
	loop := byText(t, "a", "x")
	loop.Next = loop
	overlapping := hierarchy.ByRange(field(t, "n"), 10)
	overlapping.Branches = append(overlapping.Branches, hierarchy.ByValue(field(t, "n"), filter.IntValue(5)).Branches...)
	for want, root := range map[string]*hierarchy.Split{
		"beneath itself":    loop,
		"lt10 and 5":        overlapping,
		"one kind of value": hierarchy.ByValue(field(t, "a"), filter.IntValue(1), filter.StringValue("x")),
		"no valid field":    hierarchy.ByValue(filter.Field{}, filter.IntValue(1)),
		"limits.depth":      chain(byText(t, "a", "x"), byText(t, "b", "x"), byText(t, "c", "x")),
		"limits.channels":   chain(byText(t, "a", "x", "y", "z"), byText(t, "b", "x", "y", "z")),
		"bytes to store":    byText(t, "a", strings.Repeat("x", 512<<10)),
	} {
		admin := hierarchy.Administrator{Limits: hierarchy.Limits{Depth: 2, Channels: 20}}
		if _, err := admin.Apply(hierarchy.New(), "test", hierarchy.Plan{Root: root}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}

func TestPartsOfPoliciesAreGrafted(t *testing.T) {
	tree := apply(t, hierarchy.New(), "upper", byText(t, "country", "IE"))
	tree = apply(t, tree, "lower", chain(hierarchy.ByRange(field(t, "weight"), 10), byText(t, "country", "FR")))
	const job = `{"country":"FR","weight":3}`
	if got := pathOf(t, tree, job); got != "country=FR.weight=lt10" {
		t.Errorf("with both parts the job is on %s", got)
	}
	if got := pathOf(t, apply(t, tree, "upper", nil), job); got != "weight=lt10.country=FR" {
		t.Errorf("with one part the job is on %s", got)
	}
}

func TestPinnedChannelsKeepTheirMessages(t *testing.T) {
	admin := hierarchy.Administrator{}
	for seed := range uint64(150) {
		w := world{rand.New(rand.NewPCG(seed, 2)), t}
		before := w.tree()
		stored, err := apply(t, apply(t, before, "first", w.split(w.IntN(4))), "second", w.split(w.IntN(3))).MarshalJSON()
		testkit.Must(t, err)
		after, err := hierarchy.Load(stored)
		testkit.Must(t, err)
		for range 40 {
			m := w.message()
			was, leaf, pinned := before.Path(place(t, before, m)), place(t, after, m), false
			for _, pin := range before.Pins() {
				if copies([]string{pin}, was) != copies([]string{pin}, after.Path(leaf)) {
					t.Fatalf("seed %d: %s moved from %s to %s despite the pin %s", seed, m.Payload, was, after.Path(leaf), pin)
				}
				pinned = pinned || copies([]string{pin}, was) == 1
			}
			if after.Pinned(leaf) != pinned {
				t.Fatalf("seed %d: Pinned(%s) is not %v, with the pins %q", seed, after.Path(leaf), pinned, after.Pins())
			}
		}
		for _, pin := range after.Pins() {
			after, err = admin.Unpin(after, pin)
			testkit.Must(t, err)
		}
		if bare := apply(t, apply(t, after, "first", nil), "second", nil); bare.Leaves() != 1 {
			t.Fatalf("seed %d: with no pins or parts there are %d leaves", seed, bare.Leaves())
		}
	}
}

func TestPinRefusals(t *testing.T) {
	admin := hierarchy.Administrator{}
	tree, err := admin.Pin(courierTree(t), "country=IE.city=other")
	testkit.Must(t, err)
	tree, err = admin.Pin(tree, "country=DE.weight=lt4_5")
	testkit.Must(t, err)
	for path, want := range map[string]string{
		"city=Cork":              "cannot lie beside",
		"country=IE.city=Sligo":  "would take messages",
		"country=DE.weight=3":    "overlaps",
		"country=DE.colour=none": "does not say what it would hold",
		"country":                "not a channel's token",
		"country=I%45":           "is spelled IE",
	} {
		if _, err := admin.Pin(tree, path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("pin %s: got %v, want %q", path, err, want)
		}
	}
	if _, err := admin.Unpin(tree, "country=FR"); !errors.Is(err, hierarchy.ErrNotPinned) {
		t.Errorf("unpin: got %v", err)
	}
}

func TestStoredForm(t *testing.T) {
	for seed := range uint64(100) {
		tree := world{rand.New(rand.NewPCG(seed, 3)), t}.tree()
		stored, err := tree.MarshalJSON()
		testkit.Must(t, err)
		loaded, err := hierarchy.Load(stored)
		testkit.Must(t, err)
		if loaded.Shape() != tree.Shape() || loaded.Version() != tree.Version() || !slices.Equal(loaded.Pins(), tree.Pins()) {
			t.Fatalf("seed %d: %s loads as another tree", seed, stored)
		}
		if copied := apply(t, hierarchy.New(), "copy", tree.Root()); copied.Shape() != tree.Shape() {
			t.Fatalf("seed %d: Root does not describe %s", seed, stored)
		}
	}
	for stored, want := range map[string]string{
		`{"format":2}`: "run the release that wrote it",
		`{"format":1,"splits":[{"field":"a","kind":"string","children":[1]}]}`: "damaged",
		`{"format":1,"parts":[{"policy":"p","root":3}]}`:                       "damaged",
	} {
		if _, err := hierarchy.Load([]byte(stored)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", stored, err, want)
		}
	}
}
