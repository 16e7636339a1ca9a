package records

import (
	"strings"
	"testing"
)

func TestXML(t *testing.T) {
	const document = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!-- c -->\n<job id=\"7\">\n <w>9.5</w>\n</job>"
	const jobs = `<jobs><job id="1"/><job id="2"><job/></job></jobs>`
	job := Options{Element: "job"}
	check(t, "f.xml", []scenario{
		{about: "a document keeps its bytes", input: document + "\n<!-- end -->\n", want: list(document)},
		{about: "several", input: document + "\n<a/><b>&amp;<![CDATA[</b>]]></b>\n" + document, want: list(document, "<a/>", "<b>&amp;<![CDATA[</b>]]></b>", document)},
		{about: "declared encoding", input: "<?xml version='1.0' encoding='ISO-8859-1'?>\n<a>K\xf6ln</a>", want: list("<a>Köln</a>")},
		{about: "UTF-16", input: "\xfe\xff" + encoded(t, utf16BE, `<?xml version="1.0" encoding="UTF-16"?><a>é</a>`), want: list("<a>é</a>")},
		{about: "UTF-8 that claims to be UTF-16", input: `<?xml version="1.0" encoding="utf-16"?><a>é</a>`, want: list("<a>é</a>")},
		{about: "version 1.1", input: "<?xml version='1.1' encoding='UTF-8'?>\n<a>1.1</a>", want: list("<?xml version='1.1' encoding='UTF-8'?>\n<a>1.1</a>")},
		{about: "a name with no prefix", input: "<all><job/><p:job/>\n<job/></all>", opts: job, want: list("<job/>", "<job/>")},
		{about: "a prefix first", input: "<all><p:job/><job/><p:job/></all>", opts: job, want: list("<p:job/>", "<job/>"), notes: list("had a prefix")},
		{about: "a name with one", input: "<all><job/> <p:job/></all>", opts: Options{Element: "p:job"}, want: list("<p:job/>")},
		{about: "a list", input: jobs, want: list(jobs), notes: list("--element job")},
		{about: "its elements", input: jobs, opts: job, want: list(`<job id="1"/>`, `<job id="2"><job/></job>`)},
		{about: "namespaces go with them", input: `<all xmlns="d" xmlns:p="a&amp;b" xmlns:q="old"><p:job xmlns:q="new"/></all>`, opts: job,
			want: list(`<p:job xmlns="d" xmlns:p="a&amp;b" xmlns:q="new"/>`)},

		{about: "no such element", input: "<a/>", opts: job, errors: list("no <job> element")},
		{about: "broken", input: "<a/>\n<a>\n<b></a>", want: list("<a/>"), errors: list("f.xml:3: broken XML")},
		{about: "broken lines", input: "<a>1\n<a>2</a>\n<a><b></a>\n<a\n<a>5</a>\n", want: list("<a>2</a>", "<a>5</a>"),
			errors: list("f.xml:1: broken XML", "f.xml:3: broken XML", "f.xml:4: broken XML")},
		{about: "cut list", input: "<jobs><job/>\n", opts: job, want: list("<job/>"), errors: list("f.xml:2: broken XML")},
		{about: "stray text", input: "<a/>\noops\n<b/>", want: list("<a/>", "<b/>"), errors: list("f.xml:2: broken XML")},
		{about: "external entity", input: `<!DOCTYPE a [<!ENTITY x SYSTEM "other.xml">]><a>&x;</a>`, errors: list("broken XML")},
		{about: "undeclared encoding", input: "<a>K\xf6ln</a>", errors: list("not UTF-8")},
		{about: "unknown encoding", input: `<?xml version="1.0" encoding="runes"?><a/>`, errors: list(`"runes"`)},
		{about: "too large", input: "<a>" + strings.Repeat("x", 100) + "</a>", opts: Options{MaxRecord: 50}, errors: list("--element")},
	})
}
