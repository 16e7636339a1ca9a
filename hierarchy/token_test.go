package hierarchy

import (
	"math"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/nats-io/nats-server/v2/server"
	"pgregory.net/rapid"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/region"
	"github.com/coppice-mq/coppice/internal/wire"
)

type fataler interface{ Fatalf(string, ...any) }

func checkSubject(t fataler, subject string) {
	if !server.IsValidLiteralSubject(subject) || !utf8.ValidString(subject) || strings.ContainsAny(subject, "*> \t\r\n\f\x7f\x00") {
		t.Fatalf("%q is not safe as a subject", subject)
	}
}

func checkRoundTrip(t fataler, field filter.Field, kind filter.Kind, span region.Span) {
	word := spellBranch(span)
	gotKind, got, err := readBranch(word)
	if err != nil || gotKind != kind || got.From.Compare(span.From) != 0 || got.To.Compare(span.To) != 0 || word == otherWord || word == noneWord {
		t.Fatalf("%+v is spelled %q, which reads back as %+v, %v", span, word, got, err)
	}
	if gotField, err := readField(spellField(field)); err != nil || gotField != field {
		t.Fatalf("%s is spelled %q, which reads back as %s, %v", field, spellField(field), gotField, err)
	}
	text := token(field, word)
	if checkSubject(t, text); strings.Contains(text, ".") || strings.Count(text, "=") != 1 || len(text) > maxFieldBytes+1+maxBranchBytes {
		t.Fatalf("%q is not one short token", text)
	}
}

// checkCodecs tries both subject codecs on a text, as something to spell and as something to read.
func checkCodecs(t fataler, text string, whole int64, float float64) {
	field, err := filter.ParseField(text)
	if err != nil {
		field, err = filter.ParseField("a[" + strconv.Quote(strings.ToValidUTF8(text[:min(len(text), 1000)], "")) + "]")
	}
	if err != nil {
		t.Fatalf("no field can be named %q: %v", text, err)
	}
	checkRoundTrip(t, field, filter.String, region.Point(filter.StringValue(text)))
	checkRoundTrip(t, field, filter.Number, region.Point(filter.IntValue(whole)))
	if !math.IsNaN(float) {
		from, to := region.Cut{Value: filter.IntValue(whole), Side: region.After}, region.Cut{Value: filter.FloatValue(float), Side: region.Before}
		checkRoundTrip(t, field, filter.Number, region.Point(to.Value))
		checkRoundTrip(t, field, filter.Number, region.Span{From: region.Cut{Side: region.First}, To: to})
		if span := (region.Span{From: from, To: to}); !span.Empty() {
			checkRoundTrip(t, field, filter.Number, span)
		}
	}
	if s, err := readToken(text); err == nil && spellField(s.Field)+"="+spellBranch(s.spans[0]) != text {
		t.Fatalf("%q is accepted as a second spelling of %s", text, s.token())
	}

	_, _ = wire.ParseWhere(wire.WherePrefix + text)
	if subject := wire.Where(text); text != "" && len(subject) <= wire.MaxWhere {
		checkSubject(t, subject)
		if got, err := wire.ParseWhere(subject); err != nil || got != text || !wire.IsWhere(subject) {
			t.Fatalf("%q is spelled %q, which reads back as %q, %v", text, subject, got, err)
		}
	}
}

func TestTokensRoundTrip(t *testing.T) {
	texts := rapid.OneOf(
		rapid.String(),
		rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }),
		rapid.StringMatching(`(a=)?(lt|ge|gt|le|other|none|true|Inf|[-+~_."%/e015]){0,6}`))
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			checkCodecs(t, texts.Draw(t, "text"), rapid.Int64().Draw(t, "whole"), rapid.Float64().Draw(t, "float"))
		}
	})
}

func FuzzSubjects(f *testing.F) {
	for _, text := range []string{
		"eu.x", "*", ">", "_", " ", "", "other", "ge1~lt5", "n=ge1~lt4_5", `zip="10001"`, "a/b[0]=%2A", `$header["X-Type"]`, "n in 1..5",
		"\xff\x7f", strings.Repeat("ö", 5000),
	} {
		f.Add(text, int64(math.MinInt64), 9007199254741001.5)
	}
	f.Fuzz(func(t *testing.T, text string, whole int64, float float64) { checkCodecs(t, text, whole, float) })
}
