package records

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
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
	exact    bool   // an element has been written just as Options.Element is
	oneLiner string // how the last record opened, if it took one line
}

var (
	openingTag     = regexp.MustCompile(`^<[^\s/>]+`)
	majorVersion   = regexp.MustCompile(`<\?xml\s+version\s*=\s*["']1\.$`)
	errXMLTooLarge = errors.New("too large")
)

func newXMLReader(in *input) *xmlReader {
	in.skipSpace()
	r := &xmlReader{input: in, declared: in.declaredEncoding()}
	r.startDecoder()
	return r
}

func (r *xmlReader) startDecoder() {
	r.dec, r.taken, r.ahead = xml.NewDecoder(r), 0, 0
	r.dec.CharsetReader = func(label string, text io.Reader) (io.Reader, error) {
		if !strings.EqualFold(label, r.declared) {
			return nil, errors.New("the documents differ in encoding; keep them in separate files")
		}
		return text, nil
	}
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
	// The standard asks a reader of XML 1.0 to take any 1.x for that, which encoding/xml does not.
	if before := r.unread()[max(r.ahead-40, 0) : r.ahead-1]; bytes.HasSuffix(before, []byte("1.")) && majorVersion.Match(before) {
		return '0', nil
	}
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
			if r.opts.Element == "" || r.isRecord(t) {
				return r.element(t)
			}
			if len(r.scopes) == maxDepth {
				return Record{}, r.stop(r.line, "the XML nests more than %d deep", maxDepth)
			}
			r.scopes = append(r.scopes, r.namespaces(t))
		case xml.EndElement:
			r.scopes = r.scopes[:len(r.scopes)-1]
		case xml.ProcInst:
			stale := t.Target == "xml" && r.declared != "" && !strings.EqualFold(r.declared, "utf-8")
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

// isRecord takes a name with no prefix to mean the elements with none. Until one of those has come, any prefix will do.
func (r *xmlReader) isRecord(start xml.StartElement) bool {
	if string(openingTag.Find(r.unread()[:r.ahead])) != "<"+r.opts.Element {
		return !r.exact && start.Name.Local == r.opts.Element
	}
	if !r.exact && r.found > 0 {
		r.note("before line %d, each <%s> had a prefix; from there on only those with none are records", r.line, r.opts.Element)
	}
	r.exact = true
	return true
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
	data := r.tokens()
	if r.oneLiner = ""; r.line == line {
		r.oneLiner = string(openingTag.Find(data))
	}
	return Record{r.withInheritedNamespaces(data, start), line}, nil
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

// explain turns the decoder's error into one for the user.
func (r *xmlReader) explain(err error) error {
	var syntax *xml.SyntaxError
	line, reason := r.line+countLines(r.unread()[:r.ahead]), err.Error()
	switch {
	case errors.Is(err, errXMLTooLarge):
		line, reason = r.line, fmt.Sprintf("the record does not end within the limit of %d bytes (--max-record); "+
			"if it wraps a list of records, name their element with --element", r.opts.MaxRecord)
	case r.failed() && !r.has(r.ahead+1):
		return r.end()
	case errors.Is(err, io.EOF) && r.found == 0 && r.opts.Element != "":
		return fmt.Errorf("%s has no <%s> element; check the spelling of --element", r.name, r.opts.Element)
	case errors.Is(err, io.EOF):
		return io.EOF
	case errors.As(err, &syntax) && syntax.Msg == "invalid UTF-8":
		reason = notUTF8
	case errors.As(err, &syntax):
		reason = "broken XML: " + syntax.Msg
	}
	if r.opts.Element != "" || !r.hasDocumentPerLine() {
		return r.stop(line, "%s", reason)
	}
	line = r.line
	r.skipLine()
	r.startDecoder()
	return r.bad(line, "%s", reason)
}

// hasDocumentPerLine reports whether the line after a broken document begins
// another: it opens with the tag of the last good one, if that took one line, or
// else with the broken one's.
func (r *xmlReader) hasDocumentPerLine() bool {
	end := r.lineEnd(0, r.opts.MaxRecord)
	next := r.pastSpace(end, end+2)
	nextEnd := r.lineEnd(next, next+windowSize)
	tag := openingTag.Find(r.unread()[next:nextEnd])
	if r.oneLiner != "" {
		return string(tag) == r.oneLiner
	}
	return tag != nil && bytes.Equal(tag, openingTag.Find(r.unread()[:end]))
}
