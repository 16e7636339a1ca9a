package thin

import (
	"bytes"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
)

var epoch = time.Unix(1000, 0)

func TestEachKeyKeepsItsRateAndItsLatest(t *testing.T) {
	thinner := New[int](1)
	got := map[string][]int{}
	keyOf := func(v int) string { return []string{"even", "odd"}[v%2] }
	send := func(v int) { got[keyOf(v)] = append(got[keyOf(v)], v) }
	for v := 1; v <= 40; v++ {
		now := epoch.Add(time.Duration(v) * 50 * time.Millisecond)
		thinner.Due(now, send)
		if thinner.Offer(now, []byte(keyOf(v)), 1, func() int { return v }) == Send {
			send(v)
		}
	}
	for next, waiting := thinner.Next(); waiting; next, waiting = thinner.Next() {
		thinner.Due(next, send)
	}
	if !slices.Equal(got["odd"], []int{1, 19, 39}) || !slices.Equal(got["even"], []int{2, 20, 40}) {
		t.Errorf("got %v", got)
	}
	if len(thinner.keys) != 0 || thinner.bytes != 0 {
		t.Errorf("%d keys and %d bytes are left", len(thinner.keys), thinner.bytes)
	}
}

func TestBounds(t *testing.T) {
	thinner := New[int](1)
	offer := func(key string, size int) Verdict {
		return thinner.Offer(epoch, []byte(key), size, func() int { return 0 })
	}
	got := []Verdict{offer("a", 1), offer("a", 1), offer("a", 2), offer("a", MaxBytes)}
	for i := 1; i < MaxKeys; i++ {
		offer(strconv.Itoa(i), 1)
	}
	if got = append(got, offer("b", 1)); !slices.Equal(got, []Verdict{Send, Held, Replaced, Full, Full}) {
		t.Errorf("got %v", got)
	}
}

func TestKeysFollowValues(t *testing.T) {
	key := func(values ...filter.Value) (key []byte) {
		for _, value := range values {
			key = AppendKey(key, value)
		}
		return key
	}
	text := filter.StringValue
	if !bytes.Equal(key(filter.IntValue(5)), key(filter.FloatValue(5))) {
		t.Error("5 and 5.0 are different keys")
	}
	seen := map[string]bool{}
	for _, k := range [][]byte{
		key(filter.IntValue(5)), key(text("5")), key(filter.Value{}), key(text("missing")),
		key(text("a"), text("b")), key(text("a\x00"), text("b")), key(text("a"), text("\x00b")),
	} {
		if seen[string(k)] {
			t.Errorf("%q stands for two things", k)
		}
		seen[string(k)] = true
	}
}
