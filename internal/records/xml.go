package records

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// xmlReader yields each document of the input, or each Options.Element. A
// record is UTF-8; bytes that were so already are unchanged.
type xmlReader struct {
	*input
	dec      *xml.Decoder
	declared string // the encoding that the first document declares
	taken    int64  // what the window has consumed, in the decoder's offsets
	ahead    int    // how much of the window the decoder has read
	scopes   []map[string]string
	found    int
}

var (
	declaredEncoding = regexp.MustCompile(`^<\?xml\s[^>]*encoding\s*=\s*["']([^"']+)["']`)
	errXMLTooLarge   = errors.New("too large")
)

func newXMLReader(in *input) (*xmlReader, error) {
	r := &xmlReader{input: in}
	if in.skipSpace(); in.hasPrefix("<?xml") {
		end := 0
		for end < windowSize && in.at(end) != '>' && in.at(end) != endOfInput {
			end++
		}
		if m := declaredEncoding.FindSubmatch(in.unread()[:end]); m != nil {
			r.declared = string(m[1])
		}
	}
	// A declaration that could be read as ASCII is not in UTF-16, whatever it says.
	if r.declared != "" && !in.encodingKnown && !strings.HasPrefix(strings.ToLower(r.declared), "utf-16") {
		enc := lookupEncoding(r.declared)
		if enc == nil {
			return nil, fmt.Errorf("%s declares the encoding %q, which is not known; name it with --encoding", in.name, r.declared)
		}
		line := in.line
		in.decode(enc)
		in.line = line
	}
	r.dec = xml.NewDecoder(r)
	r.dec.CharsetReader = func(label string, text io.Reader) (io.Reader, error) {
		if !strings.EqualFold(label, r.declared) {
			return nil, errors.New("the documents differ in encoding; keep them in separate files")
		}
		return text, nil
	}
	return r, nil
}

// ReadByte feeds the decoder without consuming, so that the record stays in the window.
func (r *xmlReader) ReadByte() (byte, error) {
	if r.ahead > r.opts.MaxRecord {
		return 0, errXMLTooLarge
	}
	if !r.has(r.ahead + 1) {
		return 0, r.err
	}
	r.ahead++
	return r.unread()[r.ahead-1], nil
}

// tokens consumes and returns the text of the tokens decoded since it was last called.
func (r *xmlReader) tokens() []byte {
	n := int(r.dec.InputOffset() - r.taken)
	r.taken += int64(n)
	r.ahead -= n
	return r.take(n)
}

func (r *xmlReader) next() (Record, error) {
	prolog := false // a document keeps its declaration and what follows it
	for {
		token, err := r.dec.Token()
		if err != nil {
			return Record{}, r.explain(err)
		}
		switch t := token.(type) {
		case xml.StartElement:
			if r.opts.Element == "" || t.Name.Local == r.opts.Element {
				return r.element(t)
			}
			if len(r.scopes) == maxDepth {
				return Record{}, r.stop(r.line, "the XML nests more than %d deep", maxDepth)
			}
			r.scopes = append(r.scopes, r.namespaces(t))
		case xml.EndElement:
			r.scopes = r.scopes[:len(r.scopes)-1]
		case xml.ProcInst:
			stale := t.Target == "xml" && (r.transcoded || r.declared != "" && !strings.EqualFold(r.declared, "utf-8"))
			prolog = prolog || !stale && r.opts.Element == ""
		case xml.CharData:
			if text := bytes.Trim(t, " \t\r\n"+byteOrderMark); len(r.scopes) == 0 && len(text) > 0 {
				line := r.line + countLines(r.unread()[:r.pastSpace(0, r.ahead)])
				r.tokens()
				return Record{}, r.bad(line, "broken XML: the text %s is outside any element", excerpt(text))
			}
		}
		if !prolog {
			r.tokens()
		}
	}
}

// element reads to the end of the element that has just begun.
func (r *xmlReader) element(start xml.StartElement) (Record, error) {
	r.found++
	line := r.line
	var list listShape
	for depth := 1; depth > 0; {
		token, err := r.dec.Token()
		if err != nil {
			return Record{}, r.explain(err)
		}
		switch t := token.(type) {
		case xml.StartElement:
			list.see(depth, t)
			depth++
		case xml.EndElement:
			depth--
		}
	}
	if r.found == 1 && r.opts.Element == "" && list.isList() {
		r.note("all of <%s> is one record; --element %s makes a record of each <%[2]s> in it", start.Name.Local, list.item)
	}
	return Record{r.withInheritedNamespaces(r.tokens(), start), line}, nil
}

// listShape notices a document that is only a wrapper around like records.
type listShape struct {
	item              string
	items             int
	mixed, structured bool
}

func (l *listShape) see(depth int, e xml.StartElement) {
	l.structured = l.structured || depth > 1 || len(e.Attr) > 0
	if depth == 1 {
		l.mixed = l.mixed || l.items > 0 && e.Name.Local != l.item
		l.item = e.Name.Local
		l.items++
	}
}

func (l *listShape) isList() bool { return l.items > 1 && l.structured && !l.mixed }

// namespaces returns the declarations in force inside e, by attribute name.
func (r *xmlReader) namespaces(e xml.StartElement) map[string]string {
	scope := map[string]string{}
	if len(r.scopes) > 0 {
		maps.Copy(scope, r.scopes[len(r.scopes)-1])
	}
	for _, a := range e.Attr {
		if name := declarationName(a); name != "" {
			scope[name] = a.Value
		}
	}
	return scope
}

func declarationName(a xml.Attr) string {
	switch {
	case a.Name.Space == "xmlns":
		return "xmlns:" + a.Name.Local
	case a.Name == xml.Name{Local: "xmlns"}:
		return "xmlns"
	}
	return ""
}

// withInheritedNamespaces repeats on an element the declarations of those around
// it, without which it would mean something else on its own.
func (r *xmlReader) withInheritedNamespaces(data []byte, e xml.StartElement) []byte {
	if len(r.scopes) == 0 || len(r.scopes[len(r.scopes)-1]) == 0 {
		return data
	}
	inherited := maps.Clone(r.scopes[len(r.scopes)-1])
	for _, a := range e.Attr {
		delete(inherited, declarationName(a))
	}
	nameEnd := bytes.IndexAny(data, " \t\r\n/>")
	out := bytes.NewBuffer(bytes.Clone(data[:nameEnd]))
	for _, name := range slices.Sorted(maps.Keys(inherited)) {
		out.WriteString(" " + name + `="`)
		_ = xml.EscapeText(out, []byte(inherited[name])) // a buffer does not fail
		out.WriteByte('"')
	}
	return append(out.Bytes(), data[nameEnd:]...)
}

func (r *xmlReader) explain(err error) error {
	line := r.line + countLines(r.unread()[:r.ahead])
	var syntax *xml.SyntaxError
	switch {
	case errors.Is(err, errXMLTooLarge):
		return r.stop(r.line, "the record is larger than the limit of %d bytes; "+
			"if it wraps a list of records, name their element with --element", r.opts.MaxRecord)
	case r.failed() && !r.has(r.ahead+1):
		return r.end()
	case errors.Is(err, io.EOF) && r.found == 0 && r.opts.Element != "":
		return fmt.Errorf("%s has no <%s> element; give --element its name without a prefix", r.name, r.opts.Element)
	case errors.Is(err, io.EOF):
		return io.EOF
	case errors.As(err, &syntax) && syntax.Msg == "invalid UTF-8":
		return r.stop(line, notUTF8)
	case errors.As(err, &syntax):
		return r.stop(line, "broken XML: %s", syntax.Msg)
	}
	return r.stop(line, "%v", err)
}
