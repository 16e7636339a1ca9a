package filter_test

import (
	"fmt"
	"testing"

	"github.com/coppice-mq/coppice/filter"
)

// These are for profiling. The comparisons with other products are in bench/.

func BenchmarkMatch(b *testing.B) {
	ix := filter.NewIndex[int](filter.Limits{})
	for i := range 100 {
		ix.Add(parse(b, fmt.Sprintf(`device == "d%07d"`, i)), i)
	}
	matcher := ix.NewMatcher()
	m := payload(`{"id":12345,"sent":"2026-03-01T10:20:30Z","region":"r07","kind":"k04","depot":0,"device":"d0000047","weight":12.5,` +
		`"urgent":false,"at":{"lat":52.1234,"lon":-8.1234},"note":"leave at the door leave at the door leave at the door leave at the door le"}`)
	for b.Loop() {
		if got, err := matcher.Match(m); len(got) != 1 {
			b.Fatal(got, err)
		}
	}
}

func BenchmarkParseAddRemove(b *testing.B) {
	ix := filter.NewIndex[int](filter.Limits{})
	const src = `device == "d0000007" && region == "r07" && weight < 57`
	ix.Add(parse(b, src), 0)
	b.ReportAllocs()
	for b.Loop() {
		ix.Remove(ix.Add(parse(b, src), 1))
	}
}
