package records

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestOneTableHoweverItIsSaved(t *testing.T) {
	const plain = "city,price,open\nKöln,1234.5,true\nCork,-3,false\n"
	const german = "city;price;open\r\nKöln;1.234,5;TRUE\r\nCork;-3;FALSE\r\n"
	swap := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plain) }
	scenarios := []scenario{
		{about: "plain", input: plain},
		{about: "BOM", input: byteOrderMark + plain},
		{about: "Unicode text", input: "\xff\xfe" + encoded(t, utf16LE, swap(",", "\t", "\n", "\r\n"))},
		{about: "Windows-1252", input: encoded(t, charmap.Windows1252, german), opts: Options{Encoding: "latin1"}},
		{about: "UTF-32", input: encoded(t, utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), plain)},
		{about: "a mark against the name", input: byteOrderMark + plain, opts: Options{Encoding: "windows-1250"}},
		{about: "comments", input: "\n# shops\n# \"as of May\n\n# by Ann, in Cork, today\n" + swap("Cork", "# a,b,c\nCork") + "# end", notes: list("header is on line 6")},
		{about: "a long preface", input: strings.Repeat("#a;b\n", 300) + plain, notes: list("header is on line 301")},
		{about: "annotations", input: "#type,text,number\n#default,x,y\n" + swap("Cork", "\n#type,text,number\ncity,price,open\nCork"), notes: list("header is on line 3")},
		{about: "named encoding", input: encoded(t, charmap.Macintosh, plain), opts: Options{Encoding: "macintosh"}},
		{about: "CR", input: swap("\n", "\r")},
		{about: "no last line end", input: strings.TrimSpace(plain)},
		{about: "semicolons", input: swap(",", ";")},
		{about: "bars", input: swap(",", "|")},
		{about: "decimal commas", input: german},
		{about: "no-break thousands", input: strings.Replace(german, "1.234", "1\u00a0234", 1)},
		{about: "thousands commas", input: swap("1234.5", `"1,234.5"`)},
		{about: "typographic minus", input: swap("-3", "−3")},
		{about: "all quoted", input: `"` + strings.TrimSuffix(swap(",", `","`, "\n", "\"\n\""), `"`)},
		{about: "space after each comma", input: swap(",", ", ")},
		{about: "spaces around names and numbers", input: swap("price", "price ", "-3", " -3 ")},
		{about: "Excel's hint", input: "sep=:\n" + swap(",", ":")},
		{about: "empty rows", input: "\n,,\n" + swap("\nCork", "\n\n  \n,,\nCork") + ",,\n\n"},
		{about: "empty last column", input: swap("\n", ",\n")},
		{about: "joined files", input: swap("Cork", byteOrderMark+"city,price,open\nCork")},
		{about: "title", input: "Prices, by city\n\n" + german, notes: list("header is on line 3")},
		{about: "title with a comma", input: "Prices, by city\n\n" + plain, notes: list("header is on line 3")},
		{about: "title as wide as the table", input: "Prices, by city, in May\n\n" + plain, notes: list("header is on line 3")},
		{about: "padded title", input: "Prices,,\n,,\n" + plain, notes: list("header is on line 3")},
		{about: "export details", input: "Exported,2026-01-05,\nBy,Ann,\n" + plain, notes: list("header is on line 3")},
		{about: "group names", input: "Place,Shop,\n" + plain, notes: list("header is on line 2")},
		{about: "named header line", input: "a,b,c\n\"\n" + plain, opts: Options{HeaderLine: 3}},
		{about: "no header", input: swap("city,price,open\n", ""), opts: Options{Columns: list("city", "price", "open")}},
		{about: "named delimiter", input: swap(",", " "), opts: Options{Delimiter: " "}},
	}
	for i := range scenarios {
		scenarios[i].want = list(`{"city":"Köln","price":1234.5,"open":true}`, `{"city":"Cork","price":-3,"open":false}`)
	}
	check(t, "f.csv", scenarios)
}

func TestTypesAreDecidedByColumn(t *testing.T) {
	var scenarios []scenario
	for _, c := range []struct {
		cells, want, note string
		opts              Options
	}{
		{cells: "1||-0|+2|.5|1.50|1e-7|2E3", want: "1|null|-0|2|0.5|1.50|1e-7|2E3"},
		{cells: "9007199254741001|5", want: "9007199254741001|5"},
		{cells: "12|0E8", want: `"12"|"0E8"`, note: `line 3 has "0E8"`},
		{cells: "1.5|0E8", want: `"1.5"|"0E8"`, note: "is text"},
		{cells: "12|3E4", want: `"12"|"3E4"`, note: "is text"},
		{cells: "98101|01234", want: `"98101"|"01234"`, note: `line 3 has "01234"`},
		{cells: "1|NA||NaN|n/a|#N/A|NULL|2.5", want: "1|null|null|null|null|null|null|2.5"},
		{cells: "1|nil|-nan|(null)|undefined|N.A.", want: "1|null|null|null|null|null"},
		{cells: "18446744073709551615|5", want: "18446744073709551615|5"},
		{cells: "18446744073709551616|5", want: `"18446744073709551616"|"5"`, note: "is text"},
		{cells: "true|NA", want: "true|null"},
		{cells: "NA|NA", want: `"NA"|"NA"`},
		{cells: "1|?|", want: `"1"|"?"|null`, note: `--null "?"`},
		{cells: "US|NA|None|null", want: `"US"|"NA"|"None"|"null"`},
		{cells: "+353211234|+4930123", want: `"+353211234"|"+4930123"`, note: "is text"},
		{cells: "555 123 456", want: `"555 123 456"`, note: "is text"},
		{cells: "-1|89353012345678901234", want: `"-1"|"89353012345678901234"`, note: "is text"},
		{cells: "1.5|1e+999", want: `"1.5"|"1e+999"`, note: "is text"},
		{cells: "$5.00|$12.50", want: `"$5.00"|"$12.50"`, note: "is text"},
		{cells: "5 kg|12 kg", want: `"5 kg"|"12 kg"`, note: "is text"},
		{cells: "5|(12)", want: `"5"|"(12)"`, note: "is text"},
		{cells: "31/01/2026", want: `"31/01/2026"`, note: "date() cannot read"},
		{cells: "2026-01-31", want: `"2026-01-31"`},
		{cells: "True|false|", want: "true|false|null"},
		{cells: "Cork |Sligo", want: `"Cork "|"Sligo"`, note: "--trim"},
		{cells: "1,5|2.5", want: `"1,5"|"2.5"`, note: "is text"},
		{cells: "1,234|5", want: "1.234|5"},
		{cells: "1.234|5", want: "1.234|5", note: "--decimal"},
		{cells: "1.234|2,5", want: "1234|2.5"},
		{cells: "1,234|2.5", want: "1234|2.5"},
		{cells: "1.234|5", want: "1234|5", opts: Options{Decimal: ","}},
		{cells: "1|NA", want: "1|null", opts: Options{Nulls: list("NA")}},
		{cells: "Cork | ", want: `"Cork"|null`, opts: Options{Trim: true}},
		{cells: "1|2", want: `"1"|"2"`, opts: Options{Types: map[string]Type{"v": Text}}},
		{cells: "007|0E8", want: "7|0E8", opts: Options{Types: map[string]Type{"*": Number, "k": Text}}},
	} {
		s := scenario{about: c.cells, opts: c.opts, input: "k;v\nx;" + strings.ReplaceAll(c.cells, "|", "\nx;")}
		for value := range strings.SplitSeq(c.want, "|") {
			s.want = append(s.want, `{"k":"x","v":`+value+`}`)
		}
		if c.note != "" {
			s.notes = list(c.note)
		}
		scenarios = append(scenarios, s)
	}
	check(t, "f.csv", scenarios)
}

func TestLateCellsDecideToo(t *testing.T) {
	input := "code,city\n" + strings.Repeat("12345,Cork\n", 20000) + "01234,Köln\n"
	for way, r := range map[string]io.Reader{"file": strings.NewReader(input), "pipe": io.MultiReader(strings.NewReader(input))} {
		got := read("f", r, Options{})
		if len(got.records) != 20001 || got.records[0] != `{"code":"12345","city":"Cork"}` || got.records[20000] != `{"code":"01234","city":"Köln"}` {
			t.Errorf("%s: got %d records, errors %q", way, len(got.records), got.errors)
		}
	}
}

func TestOddTables(t *testing.T) {
	const ok = `{"a":1,"b":"x"}`
	const polish, planks = "id,miasto\n1,Radom\n2,\xa3\xf3d\x9f\n", "id,item\n1,\"plank, 6\\\" wide\"\n2,pole\n"
	check(t, "f.csv", []scenario{
		{about: "quoting", input: "a,b\n\"x,\"\"y\"\"\r\nz\",5\" <disk>\\\x00\n", want: list(`{"a":"x,\"y\"\r\nz","b":"5\" <disk>\\\u0000"}`)},
		{about: "no quoting", input: "a\tb\n\"x\" y\t\"\n", opts: Options{NoQuotes: true}, want: list(`{"a":"\"x\" y","b":"\""}`)},
		{about: "header only", input: "a,b\n", notes: list("no rows")},
		{about: "row labels", input: ",a\nx,1\n", want: list(`{"column1":"x","a":1}`), notes: list("no name")},
		{about: "repeated names", input: "a,a,a_2\n1,2,3\n", want: list(`{"a":1,"a_2_":2,"a_2":3}`), notes: list("repeats")},
		{about: "one column of decimal commas", input: "p\n1,5\n2,25\n", want: list(`{"p":1.5}`, `{"p":2.25}`)},
		{about: "one column of prose", input: "p\nno\nyes, but\nyes\n", want: list(`{"p":"no"}`, `{"p":"yes, but"}`, `{"p":"yes"}`)},
		{about: "another column settles the mark", input: "a\tb\n1,250\t0,5\n", want: list(`{"a":1.250,"b":0.5}`)},
		{about: "thousands or decimals", input: "a,b\n\"1,250\",x\n", want: list(`{"a":1250,"b":"x"}`), notes: list("read as 1250")},
		{about: "total", input: "b,a\nx,1\nTotal,1\n", want: list(`{"b":"x","a":1}`, `{"b":"Total","a":1}`), notes: list("total")},
		{about: "units and total left out", input: "a,b\nkg,\n1,x\nTotal,1\n", opts: Options{SkipLines: []int{2, 4}}, want: list(ok)},
		{about: "serial dates", input: "date,b\n45296,x\n", want: list(`{"date":45296,"b":"x"}`), notes: list("count of days")},
		{about: "numbers in the header", input: "Ann,30\nBo,4\n", want: list(`{"Ann":"Bo","30":4}`), notes: list("--columns")},
		{about: "ragged", input: "a,b\n1,x\n2\n", opts: Options{Ragged: true}, want: list(ok, `{"a":2,"b":null}`)},

		{about: "Windows-1250", input: polish, opts: Options{Encoding: "windows-1250"}, want: list(`{"id":1,"miasto":"Radom"}`, `{"id":2,"miasto":"Łódź"}`)},
		{about: "a header that begins with #", input: "# a comment\n#,b\n1,x\n", want: list(`{"#":1,"b":"x"}`), notes: list("line 2")},
		{about: "one above a gap", input: "#,b,\nA,,\nB,4,\n", want: list(`{"#":"A","b":null}`, `{"#":"B","b":4}`)},
		{about: "a comment below a title", input: "Title\n# by Ann, today\na,b\n1,x\n", want: list(ok), notes: list("line 3")},
		{about: "one above words", input: "#name,city\nAnn,Cork\n", want: list(`{"#name":"Ann","city":"Cork"}`)},
		{about: "cells that begin with #", input: "# palette\nhex,name\n#fff,white\n", want: list(`{"hex":"#fff","name":"white"}`), notes: list("line 2")},
		{about: "a comment as wide as words", input: "# a,b\nname,city\nAnn,Cork\n", want: list(`{"name":"Ann","city":"Cork"}`), notes: list("line 2")},
		{about: "annotated", input: "#group,false,true\n#default,_result,\n,result,room\n,,lab\n", want: list(`{"result":null,"room":"lab"}`), notes: list("line 3")},
		{about: "backslashes", input: planks + `\N,a\,b\\\n\d\`, opts: Options{Backslash: true},
			want: list(`{"id":1,"item":"plank, 6\" wide"}`, `{"id":2,"item":"pole"}`, `{"id":null,"item":"a,b\\\n\\d\\"}`)},

		{about: "another code page", input: polish, errors: list("f.csv:3: the text is not UTF-8; name its encoding, as in --encoding")},
		{about: "another in the header", input: "a,\xf6\n1,2", errors: list("--encoding")},
		{about: "UTF-16 with no mark", input: encoded(t, utf16LE, "a,b\n1,2\n"), errors: list("--encoding")},
		{about: "backslashes unasked", input: planks, want: list(`{"id":2,"item":"pole"}`), errors: list("--backslash")},
		{about: "only comments", input: "#,b\n#1,x\n", errors: list("--header-line")},
		{about: "only numbers", input: "1,2\n3,4\n", errors: list("f.csv:1: this line holds numbers")},
		{about: "short and long rows", input: "a,b\n2\n1,x\nz,y,3\n1,x,,\n1,x", want: list(ok, ok, ok),
			errors: list("f.csv:2: the row has cells for only 1 of 2", "f.csv:4: the row has 3 cells")},
		{about: "unclosed quote", input: "a,b\n2,\"y\n1,x\n", want: list(ok), errors: list("f.csv:2: a quote opens")},
		{about: "quote closed by a later row", input: "a,b\n2,\"y\n1,\"x\"\n", want: list(ok), errors: list("f.csv:2: a quoted cell")},
		{about: "large row", input: "a,b\n2," + strings.Repeat("y", 99) + "\n1,x\n", opts: Options{MaxRecord: 50}, want: list(ok), errors: list("f.csv:2: the record is larger")},
		{about: "damaged UTF-8", input: "a,b\n1,é\n2,\xc3\n", opts: Options{Encoding: "UTF-8"}, want: list(`{"a":1,"b":"é"}`), errors: list("f.csv:3: the text is not UTF-8")},
		{about: "cell unfit for its chosen type", input: "a,b\nten,y\n1,x\n", opts: Options{Types: map[string]Type{"a": Number}}, want: list(ok), errors: list(`f.csv:2: column "a"`)},
		{about: "cell unfit for an early guess", input: "a,b\n1,x\n007,y\n1.5,x", opts: Options{GuessRows: 1}, want: list(ok, `{"a":1.5,"b":"x"}`), errors: list(`f.csv:3: column "a"`)},
		{about: "type for no column", input: "a,b\n1,x\n", opts: Options{Types: map[string]Type{"c": Text}}, errors: list("its columns are a, b")},
	})
}

func TestTableGivesTypedRows(t *testing.T) {
	table, err := OpenTable("t", strings.NewReader("id,price,zip,ok,none\n1,14,01234,true,\n2,9.8,,false,\n"), Options{})
	testkit.Must(t, err)
	defer table.Close()
	if got := fmt.Sprint(table.Columns()); got != "[{id integer} {price number} {zip text} {ok boolean} {none text}]" {
		t.Errorf("got columns %s", got)
	}
	for _, want := range [][]any{{int64(1), json.Number("14"), "01234", true, nil}, {int64(2), json.Number("9.8"), nil, false, nil}} {
		if got, err := table.Next(); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %#v, %v; want %#v", got, err, want)
		}
	}
	if _, err := table.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("got %v after the last row", err)
	}
}
