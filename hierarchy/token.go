package hierarchy

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/region"
)

// A token is field=branch. No two branches are spelled alike, whatever their kinds:
//
//	country=IE     a string                 n=5  mag=4_5      a number
//	zip="10001"    a string that would      urgent=true       a boolean
//	               read as something else   n=lt5  n=ge5~le9  a range
//
// A dot in a field becomes a slash. Every other byte that NATS or a shell could misread is percent-encoded.
const (
	otherWord = "other"
	noneWord  = "none"
	// anyWord is a whole token of a pattern, and stands for every child.
	anyWord = "*"

	// A longer field or branch is cut short and ends in a digest, and only its tree can spell it out. With the
	// default depth, these keep a subject near 1 KB.
	maxFieldBytes  = 48
	maxBranchBytes = 72
	// abridged is no valid escape, so no unabridged token holds it.
	abridged = "%~"
)

func token(field filter.Field, branch string) string {
	return abridge(spellField(field), maxFieldBytes) + "=" + abridge(branch, maxBranchBytes)
}

func abridge(text string, most int) string {
	if len(text) <= most {
		return text
	}
	sum := sha256.Sum256([]byte(text))
	tail := abridged + base64.RawURLEncoding.EncodeToString(sum[:15])
	keep := most - len(tail)
	for !utf8.RuneStart(text[keep]) {
		keep--
	}
	return text[:keep] + tail
}

func spellField(field filter.Field) string {
	parts := strings.Split(field.String(), ".")
	for i, part := range parts {
		parts[i] = escape(part, "/")
	}
	return strings.Join(parts, "/")
}

func readField(text string) (filter.Field, error) {
	spelling, err := url.PathUnescape(strings.ReplaceAll(text, "/", "."))
	if err != nil {
		return filter.Field{}, fmt.Errorf("%q does not spell a field: %w", text, err)
	}
	return filter.ParseField(spelling)
}

func escape(text, also string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		plain := r != utf8.RuneError && r != ' ' && unicode.IsPrint(r) &&
			!strings.ContainsRune(`.*>%='\`, r) && !strings.ContainsRune(also, r)
		if plain {
			out.WriteString(text[:size])
		} else {
			for i := range size {
				fmt.Fprintf(&out, "%%%02X", text[i])
			}
		}
		text = text[size:]
	}
	return out.String()
}

// spellBranch spells a single value, or a range of numbers.
func spellBranch(span region.Span) string {
	if !span.IsPoint() {
		return spellRange(span)
	}
	value := span.From.Value
	switch value.Kind() {
	case filter.Number:
		return spellNumber(value)
	case filter.Bool:
		return value.String()
	}
	text := escape(value.Text(), `"`)
	if _, _, typed := readTyped(text); typed || text == "" || text == otherWord || text == noneWord {
		return `"` + text + `"`
	}
	return text
}

func spellRange(span region.Span) string {
	var ends []string
	if from := span.From; from.Finite() {
		ends = append(ends, map[region.Side]string{region.Before: "ge", region.After: "gt"}[from.Side]+spellNumber(from.Value))
	}
	if to := span.To; to.Finite() {
		ends = append(ends, map[region.Side]string{region.Before: "lt", region.After: "le"}[to.Side]+spellNumber(to.Value))
	}
	return strings.Join(ends, "~")
}

func spellNumber(value filter.Value) string {
	if whole, ok := value.Int(); ok {
		return strconv.FormatInt(whole, 10)
	}
	// From 2^63, plain digits spell a string. An integer there that is no float64 has all its digits, and an exponent.
	if whole, ok := value.Uint(); ok && value != filter.FloatValue(value.Number()) {
		digits := strconv.FormatUint(whole, 10)
		return fmt.Sprintf("%s_%se+%d", digits[:1], digits[1:], len(digits)-1)
	}
	return strings.Replace(strconv.FormatFloat(value.Number(), 'g', -1, 64), ".", "_", 1)
}

// readBranch undoes spellBranch. It accepts only what spellBranch writes.
func readBranch(text string) (filter.Kind, region.Span, error) {
	if kind, span, typed := readTyped(text); typed {
		return kind, span, nil
	}
	plain, err := url.PathUnescape(strings.Trim(text, `"`))
	span := region.Point(filter.StringValue(plain))
	if err != nil {
		return 0, span, fmt.Errorf("%q does not spell a value: %w", text, err)
	}
	if want := spellBranch(span); want != text {
		return 0, span, fmt.Errorf("the string %q is spelled %s in a subject", plain, want)
	}
	return filter.String, span, nil
}

// readTyped reads a branch that is not a string.
func readTyped(text string) (filter.Kind, region.Span, bool) {
	if text == "true" || text == "false" {
		return filter.Bool, region.Point(filter.BoolValue(text == "true")), true
	}
	if value, ok := readNumber(text); ok {
		return filter.Number, region.Point(value), true
	}
	span := region.Span{From: region.Cut{Side: region.First}, To: region.Cut{Side: region.Last}}
	for _, end := range strings.SplitN(text, "~", 2) {
		value, ok := readNumber(end[min(2, len(end)):])
		if !ok {
			return 0, span, false
		}
		switch end[:2] {
		case "ge":
			span.From = region.Cut{Value: value, Side: region.Before}
		case "gt":
			span.From = region.Cut{Value: value, Side: region.After}
		case "lt":
			span.To = region.Cut{Value: value, Side: region.Before}
		case "le":
			span.To = region.Cut{Value: value, Side: region.After}
		}
	}
	return filter.Number, span, !span.Empty() && !span.IsPoint() && spellRange(span) == text
}

func readNumber(text string) (filter.Value, bool) {
	digits, _, _ := strings.Cut(strings.Replace(text, "_", "", 1), "e+")
	if whole, err := strconv.ParseUint(digits, 10, 64); err == nil && spellNumber(filter.UintValue(whole)) == text {
		return filter.UintValue(whole), true
	}
	var value filter.Value
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		value = filter.IntValue(whole)
	} else if float, err := strconv.ParseFloat(strings.Replace(text, "_", ".", 1), 64); err == nil && !math.IsNaN(float) {
		value = filter.FloatValue(float)
	} else {
		return value, false
	}
	return value, spellNumber(value) == text
}

// Token spells the token for a field, and a branch that is spelled already.
func Token(field filter.Field, branch string) string { return token(field, branch) }
