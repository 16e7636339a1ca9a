package filter

import (
	"errors"
	"fmt"
	"mime"
	"strings"

	"golang.org/x/text/encoding/unicode"

	"github.com/coppice-mq/coppice/filter/internal/jsonscan"
	"github.com/coppice-mq/coppice/filter/internal/xmldoc"
)

type format uint8

const (
	undeclared format = iota // the first byte decides
	vague                    // the first byte decides, and what does not parse is opaque
	opaque
	formatJSON
	formatXML
)

func declaredFormat(contentType string) format {
	mediaType, _, _ := strings.Cut(contentType, ";")
	mediaType = trimBlanks(mediaType)
	subtype := mediaType[strings.LastIndexAny(mediaType, "/+")+1:]
	switch {
	case mediaType == "":
		return undeclared
	case strings.EqualFold(subtype, "json"):
		return formatJSON
	case strings.EqualFold(subtype, "xml"):
		return formatXML
	// HTTP clients put these on any text that they are given.
	case strings.EqualFold(mediaType, "text/plain") || strings.EqualFold(mediaType, "application/x-www-form-urlencoded"):
		return vague
	}
	return opaque
}

func (r *reader) readPayload(payload, contentType string) error {
	declared := undeclared
	if contentType != "" {
		declared = declaredFormat(contentType)
	}
	if declared == opaque || payload == "" {
		return nil
	}
	text, marked := cutByteOrderMark(payload)
	first := ""
	if start := jsonscan.Space(text, 0); declared <= vague && start < len(text) {
		first = text[start : start+1]
	}
	before := len(r.found)
	var err error
	switch {
	case declared == formatJSON || first == "{" || first == "[":
		err = r.readJSON(text)
	case declared == formatXML || first == "<":
		err = r.readXML(text, pick(marked, "utf-8", charsetOf(contentType)))
	}
	if err != nil && declared == vague {
		r.withdraw(r.found[before:])
		return nil
	}
	return err
}

// cutByteOrderMark returns the payload as UTF-8 if it starts with a mark.
func cutByteOrderMark(payload string) (text string, marked bool) {
	if payload[0] < 0xef {
		return payload, false
	}
	if strings.HasPrefix(payload, "\xff\xfe") || strings.HasPrefix(payload, "\xfe\xff") {
		text, err := unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM).NewDecoder().String(payload)
		return pick(err == nil, text, payload), err == nil
	}
	return strings.CutPrefix(payload, "\ufeff")
}

func charsetOf(contentType string) string {
	if !strings.Contains(contentType, ";") {
		return ""
	}
	_, parameters, _ := mime.ParseMediaType(contentType)
	return parameters["charset"]
}

func (r *reader) tooDeep(language string) error {
	return fmt.Errorf("the %s is nested deeper than the limit of %d; flatten it, or raise limits.nesting", language, r.limits.Nesting)
}

func (r *reader) readXML(text, charset string) error {
	nodes, err := xmldoc.Parse(text, charset, r.limits.Nesting)
	if errors.Is(err, xmldoc.ErrTooDeep) {
		return r.tooDeep("XML")
	} else if err != nil {
		return fmt.Errorf("broken XML: %s", printable(err.Error()))
	}
	r.xml = nodes
	r.fill(r.fields.roots[inPayload], r.elements(len(nodes)-1, 1))
	return nil
}

// fill sets a place, and those beneath it, from XML.
func (r *reader) fill(p *place, v Value) {
	r.set(p, v)
	for members := r.members(v); p.sketch != 0 && r.next(&members); {
		if child := p.child(members.key); child != nil {
			r.fill(child, members.value)
		}
	}
	for i, items := 0, r.items(v); p.indexes != nil && r.next(&items); i++ {
		if child := p.indexes[i]; child != nil {
			r.fill(child, items.value)
		}
	}
}

// elements returns the value of count sibling elements of one name.
func (r *reader) elements(start, count int) Value {
	v := Value{kind: Array, xml: true, bits: uint64(start)<<32 | uint64(count)}
	switch node := &r.xml[start]; {
	case count > 1:
	case node.Nil:
		v.kind = Null
	case node.Leaf:
		v.kind, v.text = Text, node.Text
	default:
		v.kind = Object
	}
	return v
}
