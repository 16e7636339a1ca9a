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

func BenchmarkShapes(b *testing.B) {
	var messages []filter.Message
	for i := range 10_000 {
		messages = append(messages, payload(fmt.Sprintf(`{"id":%d,"at":"2026-03-01T00:00:0%d.5Z","region":"eu","cust":"C%d","a":%[3]d,"b":0,"urgent":false,`+
			`"items":[{"sku":"x%[3]d","qty":2},{"sku":"y17","qty":1},{"sku":"y4","qty":6}],"text":"Please leave Word%[3]d at the door, behind the mill"}`, i, i%8, i*7919%5000)))
	}
	for name, format := range map[string]string{
		"equal": `cust == "C%[1]d"`, "lower": `lower(cust) == "c%[1]d"`, "any": `any(items, .sku == "x%[1]d")`, "fold": `text matches "(?i)word%[1]d"`,
		"date": `date(at) > date("2026-03-01T%02[2]d:%02[3]d:%02[4]dZ")`, "leftover": `cust == "C%[1]d" && a >= b`,
	} {
		b.Run(name, func(b *testing.B) {
			ix := filter.NewIndex[int](filter.Limits{})
			for i := range 5000 {
				ix.Add(parse(b, fmt.Sprintf(format, i, i/3600, i/60%60, i%60)), i)
			}
			matcher := ix.NewMatcher()
			for i := 0; b.Loop(); i++ {
				if got, err := matcher.Match(messages[i%len(messages)]); len(got) == 0 {
					b.Fatal(got, err)
				}
			}
		})
	}
}
