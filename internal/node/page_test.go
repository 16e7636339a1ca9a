package node

import (
	"slices"
	"strings"
	"testing"
)

func TestAPageStopsAtItsCountOrItsBytesAndHasNoHoles(t *testing.T) {
	for _, c := range []struct {
		items, bytes int
		offered      []string
		want         int
	}{
		{2, 1000, []string{"a", "b", "c"}, 2},
		{0, 12, []string{"a", "b", "c", "d"}, 3},
		{0, 20, []string{"a", strings.Repeat("\x00", 4), "c"}, 1}, // JSON spells each in six bytes
		{0, 5, []string{strings.Repeat("x", 100), "b"}, 1},
	} {
		page := NewPage[string](c.items, c.bytes)
		for _, item := range c.offered {
			page.Add(item)
		}
		if !slices.Equal(page.Items, c.offered[:c.want]) || !page.Full() {
			t.Errorf("%+v: the page has %q, and Full is %t", c, page.Items, page.Full())
		}
	}
}
