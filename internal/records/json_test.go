package records

import (
	"strings"
	"testing"
)

func TestJSON(t *testing.T) {
	const a, b = `{"a":1}`, `{"b":2}`
	long := `{"s":"` + strings.Repeat("x", 100) + `"}`
	small := Options{MaxRecord: 50}
	check(t, "f.json", []scenario{
		{about: "bytes are kept", input: `{ "n": 1.50, "n": 1e2, "s": "\u00e9<" }` + "\r\n", want: list(`{ "n": 1.50, "n": 1e2, "s": "\u00e9<" }`)},
		{about: "blank lines, no last line end", input: "\n" + a + "\n  \n" + b, want: list(a, b)},
		{about: "byte order marks", input: byteOrderMark + a + "\n" + byteOrderMark + b, want: list(a, b)},
		{about: "UTF-16", input: "\xff\xfe" + encoded(t, utf16LE, `{"é":1}`+"\r\n"), want: list(`{"é":1}`)},
		{about: "UTF-16 with no mark", input: encoded(t, utf16BE, a), errors: list("--encoding")},
		{about: "UTF-16 by name", input: encoded(t, utf16BE, a), opts: Options{Encoding: "utf-16be"}, want: list(a)},
		{about: "text sequence", input: "\x1e" + a + "\n\x1e" + b + "\n", want: list(a, b)},
		{about: "joined", input: a + b + " " + a, want: list(a, b, a)},
		{about: "documents", input: "{\n \"a\": [\n{}]\n}\n{\n}", want: list("{\n \"a\": [\n{}]\n}", "{\n}")},
		{about: "array", input: `[` + a + `, "x]\"", -1.5,[2] ,null]` + "\n", want: list(a, `"x]\""`, `-1.5`, `[2]`, `null`)},
		{about: "empty array", input: " [ ] "},
		{about: "pages of arrays", input: "[\n" + a + "\n]\n[\n" + b + "\n]", want: list(a, b)},
		{about: "lines of arrays", input: "[1,2]\n[3]\n", want: list("[1,2]", "[3]"), notes: list("--arrays split")},
		{about: "split arrays", input: "[1,2]\n[3]\n", opts: Options{Arrays: SplitArrays}, want: list("1", "2", "3")},
		{about: "kept array", input: "[1,2]", opts: Options{Arrays: KeepArrays}, want: list("[1,2]")},
		{about: "array among lines", input: a + "\n[1,2]\n", want: list(a, "[1,2]")},

		{about: "cut lines", input: "{\"a\":\n" + a + "\n{\"a\":[\n{\"a\":\"x\n" + b + "\n{\"a\":1,", want: list(a, b),
			errors: list("f.json:1: broken JSON: the record is cut short", "f.json:3:", "f.json:4:", "f.json:6:")},
		{about: "each bad line", input: a + "\nnot json\n}\n  " + b, want: list(a, b), errors: list("f.json:2:", "f.json:3:")},
		{about: "comment above an array", input: "// all\n[" + a + ",\n" + b + "]", want: list(a, b), errors: list("f.json:1:")},
		{about: "NaN", input: `{"n":NaN}` + "\n" + a, want: list(a), errors: list("f.json:1: broken JSON: invalid character 'N'")},
		{about: "text after a record", input: a + " oops\n" + a + ",\n" + b, want: list(b), errors: list("f.json:1:", "f.json:2:")},
		{about: "no fragment of a broken document", input: "{\n \"a\": [\n  1\n ],\n \"b\": oops\n}\n" + b, want: list(b),
			errors: list("f.json:5: broken JSON: invalid character 'o'")},
		{about: "bad item", input: "[" + a + ",\n{\"n\":NaN},\n" + b + "]", want: list(a, b), errors: list("f.json:2:")},
		{about: "comma after the last item", input: "[" + a + ",\n]", want: list(a), errors: list("f.json:1: broken JSON: a comma follows")},
		{about: "missing comma", input: "[" + a + "\n" + b + "]", want: list(a), errors: list("f.json:2: broken JSON: a comma or ]")},
		{about: "cut array", input: "[" + a + ",\n12", want: list(a), errors: list("f.json:2: the input ends inside the array")},
		{about: "unclosed array", input: "[" + a, want: list(a), errors: list("the input ends inside the array")},
		{about: "not UTF-8", input: "{\"s\":\"K\xf6ln\"}\n" + a, want: list(a), errors: list("f.json:1: the text is not UTF-8")},
		{about: "named encoding", input: "{\"s\":\"K\xf6ln\"}", opts: Options{Encoding: "latin1"}, want: list(`{"s":"Köln"}`)},
		{about: "large line", input: long + "\n" + a, opts: small, want: list(a), errors: list("f.json:1: the record is larger than the limit of 50")},
		{about: "large item", input: "[" + long + "," + a + "]", opts: small, want: list(a), errors: list("f.json:1: the record is larger")},
		{about: "bottomless", input: a + "\n" + strings.Repeat("[", 5000) + "\n" + b, want: list(a, b), errors: list("f.json:2:")},
	})
}
