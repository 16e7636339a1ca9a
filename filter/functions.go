package filter

import (
	"math"
	"strings"
	"unicode"
	"unicode/utf8"
)

// function is a pure function of one value. It gives Missing for an unfit one.
type function struct {
	name   string
	result Kind
	call   func(*evaluator, Value) Value
}

var length = &function{"len", Number, (*evaluator).length}

// functions is the allow-list. The parser itself handles has, any and their
// kin, whose arguments are not plain values.
var functions = map[string]*function{
	"len":    length,
	"length": length,
	"lower":  {"lower", String, mapping(unicode.ToLower)},
	"upper":  {"upper", String, mapping(unicode.ToUpper)},
	"trim":   {"trim", String, ofText(func(s string) Value { return StringValue(strings.TrimSpace(s)) })},
	"date":   {"date", Date, ofText(parseDate)},
	"abs":    {"abs", Number, ofNumber(abs)},
	"floor":  {"floor", Number, rounding(math.Floor)},
	"ceil":   {"ceil", Number, rounding(math.Ceil)},
	"round":  {"round", Number, rounding(math.Round)},
}

func ofText(f func(string) Value) func(*evaluator, Value) Value {
	return func(e *evaluator, v Value) Value {
		if !v.isText() || !e.spend(2+len(v.text)/bytesPerStep) {
			return Value{}
		}
		return f(v.text)
	}
}

func ofNumber(f func(Value) Value) func(*evaluator, Value) Value {
	return func(e *evaluator, v Value) Value {
		if v, ok := e.as(v, Number); ok {
			return f(v)
		}
		return Value{}
	}
}

func abs(v Value) Value {
	if v.Number() < 0 {
		return arithmetic(opSub, IntValue(0), v)
	}
	return v
}

func rounding(f func(float64) float64) func(*evaluator, Value) Value {
	return ofNumber(func(v Value) Value {
		if v.form == floating {
			return FloatValue(f(v.Number()))
		}
		return v
	})
}

// mapping changes each character, writing to the evaluator's scratch space.
func mapping(f func(rune) rune) func(*evaluator, Value) Value {
	var ascii [utf8.RuneSelf]byte
	for r := range rune(len(ascii)) {
		ascii[r] = byte(f(r))
	}
	return func(e *evaluator, v Value) Value {
		if !v.isText() || !e.spend(len(v.text)/2) {
			return Value{}
		}
		start := len(e.scratch)
		for _, r := range v.text {
			if r < utf8.RuneSelf {
				e.scratch = append(e.scratch, ascii[r])
			} else {
				e.scratch = utf8.AppendRune(e.scratch, f(r))
			}
		}
		return StringValue(view(e.scratch[start:]))
	}
}

// length counts a string's characters, an array's items or an object's keys.
// A lone XML element with children is an array of one.
func (e *evaluator) length(v Value) Value {
	n := 0
	switch {
	case v.isText():
		e.spend(len(v.text) / bytesPerStep)
		n = utf8.RuneCountInString(v.text)
	case v.isList():
		for items := e.items(v); e.advance(&items); {
			n++
		}
	case v.kind == Object:
		n = len(e.object(v))
	default:
		return Value{}
	}
	return IntValue(int64(n))
}
