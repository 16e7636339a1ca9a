package hierarchy_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/testkit"
)

var veiling = hierarchy.Administrator{Veil: hierarchy.Veil{Key: "key", Policy: "first"}}

func reload(t *testing.T, tree *hierarchy.Tree) *hierarchy.Tree {
	t.Helper()
	stored, err := tree.MarshalJSON()
	testkit.Must(t, err)
	loaded, err := hierarchy.Load(stored)
	if testkit.Must(t, err); loaded.Shape() != tree.Shape() || !slices.Equal(loaded.Holds(), tree.Holds()) {
		t.Fatalf("%s loads as another tree", stored)
	}
	return loaded
}

// withShoots grows a few, and veils the tree.
func (w world) withShoots(tree *hierarchy.Tree) *hierarchy.Tree {
	trunk, shoots := tree.Trunk(), map[string]*hierarchy.Split{}
	for range 3 {
		shoots[trunk.Path(w.IntN(trunk.Leaves()))] = w.split(1)
	}
	grown, err := veiling.Apply(tree, "shoots", hierarchy.Plan{Shoots: shoots})
	testkit.Must(w.t, err)
	return grown
}

func TestAnOfferCarriesJustTheMatchingMessagesThatItSaysItDoes(t *testing.T) {
	t.Parallel()
	partial, carried := 0, 0
	for seed := range uint64(120) {
		w := world{rand.New(rand.NewPCG(seed, 4)), t}
		tree := reload(t, w.withShoots(w.tree()))
		locate := tree.Locator(filter.Limits{})
		for range 40 {
			f := parse(t, pick(w, w.filter(0), w.filter(0)+" && "+w.filter(0), w.filter(1)))
			offer, ok := tree.Offer(f)
			for i := 0; ok && i < 40; i++ {
				m := w.message()
				leaf, _ := locate(m)
				path, got := tree.Spoken(leaf), 0
				for _, pattern := range offer.Leaves {
					got += copies([]string{pattern}, path) * when(depthOf(pattern) == depthOf(path))
				}
				for _, pattern := range offer.Inner {
					got += copies([]string{pattern}, path) * when(depthOf(pattern) < depthOf(path))
				}
				matched, _ := f.Match(m)
				if got != when(matched && tree.Levels(leaf).Has(offer.Needs)) {
					t.Fatalf("seed %d: %s is %v of %q %s, but %+v gets %d copies from %s", seed, f, matched, m.Header, m.Payload, offer, got, path)
				}
				partial, carried = partial+when(matched)-got, carried+got
			}
		}
	}
	if partial < 50 || carried < 1000 {
		t.Errorf("only %d matches were left out, and %d carried", partial, carried)
	}
}

func when(condition bool) int { return map[bool]int{true: 1}[condition] }

func depthOf(path string) int {
	return len(strings.FieldsFunc(path, func(r rune) bool { return r == '.' }))
}

func TestHeldChannelsKeepTheirMessages(t *testing.T) {
	t.Parallel()
	held := 0
	for seed := range uint64(150) {
		w := world{rand.New(rand.NewPCG(seed, 5)), t}
		found := w.withShoots(w.tree())
		var paths []string
		for range 4 {
			tokens := strings.Split(found.Path(w.IntN(found.Leaves())), ".")
			if tokens = tokens[:1+w.IntN(len(tokens))]; len(tokens) > 1 && w.IntN(3) == 0 {
				tokens[0] = "*"
			}
			paths = append(paths, strings.Join(tokens, "."))
		}
		before, _, err := veiling.Hold(found, found, paths...)
		testkit.Must(t, err)
		after, err := veiling.Apply(before, "first", hierarchy.Plan{Root: w.split(w.IntN(4))})
		testkit.Must(t, err)
		after = reload(t, after)
		for _, path := range after.Holds() {
			if held++; !after.Keeps(before, path) {
				t.Fatalf("seed %d: %s is not kept", seed, path)
			}
			for range 30 {
				m := w.message()
				if was, is := before.Spoken(place(t, before, m)), after.Spoken(place(t, after, m)); copies([]string{path}, was) != copies([]string{path}, is) {
					t.Fatalf("seed %d: %s moved from %s to %s despite the hold on %s", seed, m.Payload, was, is, path)
				}
			}
		}
	}
	if held < 300 {
		t.Errorf("only %d channels were held", held)
	}
}

func TestAPinIsNotChargedForThePoliciesLevels(t *testing.T) {
	admin := hierarchy.Administrator{Limits: hierarchy.Limits{Depth: 3}}
	tree, err := admin.Pin(courierTree(t), "zone=north")
	if testkit.Must(t, err); tree.Depth() != 4 {
		t.Errorf("the tree is %d deep", tree.Depth())
	}
	if _, err := admin.Pin(hierarchy.New(), "a=1.b=1.c=1.d=1"); err == nil {
		t.Error("a pin went beyond the limit by itself")
	}
}

func TestRespell(t *testing.T) {
	tree := apply(t, hierarchy.New(), "test", chain(byText(t, "repo", "a/b"), byText(t, "user.type", "Bot")))
	for _, path := range []string{"repo=a/b.user/type=Bot", "repo=other.user/type=Bot", "*.user/type=Bot", "x/y/z=1.n=2", "n=c/d", "n=1", ""} {
		if got := tree.Respell(hierarchy.Dotted(path)); got != path {
			t.Errorf("%q comes back as %q", path, got)
		}
	}
}
