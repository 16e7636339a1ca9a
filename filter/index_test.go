package filter

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

func add(t *testing.T, ix *Index[int], src string, value int) Handle {
	t.Helper()
	f, err := Parse(src)
	if err != nil {
		t.Fatal(err)
	}
	return ix.Add(f, value)
}

// shapes are filters for each kind of lookup, each with a payload that matches
// the filter of its number and no other.
var shapes = [][2]string{
	{`id == %[1]d`, `{"id":%[1]d}`},
	{`id == %[1]d.5 && ok`, `{"id":%[1]d.5,"ok":true}`},
	{`kind == "a" && id == "a rather long name %[1]d" && n != 3`, `{"kind":"a","id":"a rather long name %[1]d","n":1}`},
	{`kind in ["a", "b"] && id in ["%[1]d", "x%[1]d", "y%[1]d"]`, `{"kind":"b","id":"\u0078%[1]d"}`},
	{`a == %[1]d || b == %[1]d && c > 0`, `{"a":%[1]d,"b":%[1]d,"c":1}`},
	{`s == "%[1]d\x00" || s == "%[1]d" && no`, `{"s":"%[1]d\u0000"}`},
	{`s startsWith "%[1]d/"`, `{"s":"%[1]d/x"}`},
	{`s contains "<%[1]d>"`, `{"s":"<%[1]d> <%[1]d>"}`},
	{`s endsWith "at gate %[1]d."`, `{"s":"leave it at gate %[1]d."}`},
	{`%[1]d in l`, `{"l":[%[1]d,"a",%[1]d]}`},
	{`x in %[1]d..%[1]d.5 && y > 0 && z <= %[1]d`, `{"x":%[1]d.25,"y":1,"z":0}`},
	{`t >= "2026-03-01T%04[1]d:00" && t < "2026-03-01T%04[1]d:30"`, `{"t":"2026-03-01T%04[1]d:15"}`},
	{`lower(s) == "c%[1]d"`, `{"s":"C%[1]d"}`},
	{`a - b == %[1]d && ok`, `{"a":%[1]d,"b":0,"ok":true}`},
	{`f%[1]d * 2 > 1`, `{"f%[1]d":1}`},
	{`date(t) >= date("2026-03-01T10:00:00.%04[1]d") && date(t) < date("2026-03-01T10:00:00.%04[1]d5")`, `{"t":"2026-03-01T11:00:00.%04[1]d+01:00"}`},
	{`any(items, .sku == "x%[1]d")`, `{"items":[{"sku":"x%[1]d"},7,{"sku":"x","qty":1},{"sku":"x%[1]d"}]}`},
	{`any(items, .sku == "x%[1]d" && .qty > 1)`, `{"items":[{"sku":"x%[1]d","qty":2}]}`},
	{`s matches "(?i)gate +<%[1]d>"`, `{"s":"at Gate <%[1]d>"}`},
	{`f%[1]d > f`, `{"f%[1]d":2,"f":1}`},
	{`has(l[%[1]d].a) || $ce.e%[1]d == 1`, `{"specversion":"1.0","e%[1]d":1}`},
}

func TestEveryLookupFindsItsFilterAndLeavesNothingBehind(t *testing.T) {
	const n = 600
	for _, shape := range shapes {
		ix := NewIndex[int](Limits{})
		matcher, handles := ix.NewMatcher(), make([]Handle, n)
		for i := range handles {
			handles[i] = add(t, ix, fmt.Sprintf(shape[0], i), i)
		}
		for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(n) {
			m := Message{Payload: fmt.Appendf(nil, shape[1], i)}
			if got, err := matcher.Match(m); !slices.Equal(got, []int{i}) {
				t.Fatalf("%s on %s: got %v, %v", shape[0], m.Payload, got, err)
			}
			if checked := count(matcher.checked, matcher.serial); checked > mostUnsorted {
				t.Fatalf("%s on %s: %d filters were candidates", shape[0], m.Payload, checked)
			}
			if i == 0 && !strings.Contains(shape[0], "matches") && testing.AllocsPerRun(20, func() { _, _ = matcher.Match(m) }) > 0 {
				t.Errorf("%s allocates", shape[0])
			}
			ix.Remove(handles[i])
			if got, _ := matcher.Match(m); len(got) > 0 {
				t.Fatalf("%s on %s: got %v after its removal", shape[0], m.Payload, got)
			}
		}
		if ix.root.fork != nil || ix.root.postings != nil || len(ix.fields.places) != int(origins) || len(ix.fields.events)+len(ix.fields.derived)+ix.fields.barred.len()+ix.shared.len()+ix.Len() > 0 {
			t.Errorf("%s: the index is not empty: %+v %+v", shape[0], ix, ix.fields)
		}
	}
}

func count(serials []uint64, serial uint64) (n int) {
	for _, s := range serials {
		n += pick(s == serial, 1, 0)
	}
	return n
}

func TestManyAlternativesDoNotBlowUp(t *testing.T) {
	series := func(n int, format, separator string) string {
		parts := make([]string, n)
		for i := range parts {
			parts[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(parts, separator)
	}
	list := "[" + series(1000, "%d", ",") + "]"
	nested := "a == 1"
	for i := range 60 {
		nested = fmt.Sprintf("(a%[1]d == 1 || b%[1]d == 1) && (c%[1]d == 1 || %s)", i, nested)
	}
	m := Message{Payload: []byte(`{"a":1,"b":1,"c":1,` + series(1000, `"b%d":1`, ",") + "}")}
	for _, src := range []string{
		series(1000, "(a%[1]d == 1 || b%[1]d == 1)", "&&"), series(1000, "a == %[1]d && b == %[1]d", "||"),
		"a in " + list + " && b in " + list + " && c in " + list, nested,
	} {
		ix := NewIndex[int](Limits{})
		e := add(t, ix, src, 1).member.(*member[int]).entry
		if got, err := ix.NewMatcher().Match(m); len(got) != 1 || len(e.postings) > len(src)/2 {
			t.Errorf("%.50s: got %v, %v, with %d clauses", src, got, err, len(e.postings))
		}
	}
}

func TestEqualFiltersShareAnEntry(t *testing.T) {
	ix := NewIndex[int](Limits{})
	first := add(t, ix, `s contains "oak" && n > m`, 1)
	add(t, ix, `n > m AND s LIKE '%oak%'`, 2)
	shared := ix.shared.len()
	ix.Remove(first)
	ix.Remove(first)
	if got, _ := ix.NewMatcher().Match(Message{Payload: []byte(`{"s":"red oak","n":2,"m":1}`)}); shared != 1 || !slices.Equal(got, []int{2}) {
		t.Errorf("got %v from %d entries", got, shared)
	}
}

func TestMemoryReturnsWhileAFewFiltersStay(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	ix, handles := NewIndex[int](Limits{}), make([]Handle, 20_000)
	before := heap()
	for i := range handles {
		handles[i] = add(t, ix, fmt.Sprintf(shapes[i%5][0], i), i)
	}
	full := heap()
	for _, h := range handles[20:] {
		ix.Remove(h)
	}
	clear(handles)
	if left := heap() - before; left > (full-before)/20 {
		t.Errorf("%d bytes of %d remain", left, full-before)
	}
	runtime.KeepAlive([]any{ix, handles})
}

func TestMatchersAndFiltersRunSideBySide(t *testing.T) {
	ix := NewIndex[int](Limits{})
	f, _ := Parse(`lower(s) == "a" || n > 1`)
	ix.Add(f, 1)
	slot := ix.Watch(Field{"n"})
	var readers sync.WaitGroup
	for n := range 4 {
		readers.Go(func() {
			matcher, m := ix.NewMatcher(), Message{Payload: fmt.Appendf(nil, `{"s":"B","n":%d}`, n)}
			for range 200 {
				got, _ := matcher.Match(m)
				if ok, _ := f.Match(m); ok != (n > 1) || ok != (len(got) == 1) || matcher.Value(slot) != IntValue(int64(n)) {
					t.Errorf("%s: got %v and %v", m.Payload, ok, got)
				}
			}
		})
	}
	readers.Wait()
}
