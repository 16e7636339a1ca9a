package filter

import (
	"math"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/coppice-mq/coppice/filter/internal/geo"
)

// function is a pure function. It gives Missing if any argument is missing or unfit.
type function struct {
	name   string
	result Kind
	takes  []parameter
	// call takes the value of the only argument. A function of several has callAll instead.
	call    func(*evaluator, Value) Value
	callAll func(*evaluator, *node) Value
	// prepare, if set, checks a call's literals as it is parsed.
	prepare func(*parser, *node) *node
	shape   *geo.Shape // of one call of within, if it is a literal
}

type parameter struct {
	name  string
	kinds kinds
}

func unary(name string, takes kinds, result Kind, call func(*evaluator, Value) Value) *function {
	return &function{name: name, result: result, takes: []parameter{{"field", takes}}, call: call}
}

var length = unary("len", textual|1<<Array|1<<Object, Number, (*evaluator).length)

// functions is the allow-list, by name in lower case. The parser itself handles has, any and their
// kin, whose arguments are not plain values.
var functions = map[string]*function{
	"len":       length,
	"length":    length,
	"lower":     unary("lower", textual, String, mapping(unicode.ToLower)),
	"upper":     unary("upper", textual, String, mapping(unicode.ToUpper)),
	"trim":      unary("trim", textual, String, ofText(func(s string) Value { return StringValue(strings.TrimSpace(s)) })),
	"number":    unary("number", textual|numeric, Number, (*evaluator).number),
	"date":      unary("date", textual|1<<Date, Date, (*evaluator).date),
	"unix":      unary("unix", numeric, Date, sinceEpoch(1)),
	"unixmilli": unary("unixMilli", numeric, Date, sinceEpoch(1000)),
	"abs":       unary("abs", numeric, Number, ofNumber(abs)),
	"floor":     unary("floor", numeric, Number, rounding(math.Floor)),
	"ceil":      unary("ceil", numeric, Number, rounding(math.Ceil)),
	"round":     unary("round", numeric, Number, rounding(math.Round)),
	"distance":  distance,
	"within":    within,
	"cidr":      cidr,
}

func (f *function) signature() string {
	names := make([]string, len(f.takes))
	for i, p := range f.takes {
		names[i] = p.name
	}
	return f.name + "(" + strings.Join(names, ", ") + ")"
}

func callOf(f *function, args ...*node) *node {
	n := newNode(opCall, args...)
	n.fn = f
	return n
}

// number reads a string as XML's text is read.
func (e *evaluator) number(v Value) Value {
	if v.kind == String {
		v.kind = Text
	}
	v, _ = e.as(v, Number)
	return pick(math.IsInf(v.Number(), 0), Value{}, v)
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
