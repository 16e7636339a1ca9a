package filter

import (
	"errors"
	"fmt"
	"strings"

	"github.com/coppice-mq/coppice/filter/internal/xmldoc"
)

func (r *reader) readXML(text, charset string) error {
	nodes, err := xmldoc.Parse(text, charset, r.limits.Nesting)
	switch {
	case errors.Is(err, xmldoc.ErrTooDeep):
		return r.tooDeep("XML")
	case err != nil && strings.HasSuffix(strings.TrimRight(text, "\x00\r\n"), ">") && strings.HasSuffix(text, "\x00"):
		return errors.New("broken XML: a NUL follows the document; leave the string's terminator out of the payload's length")
	case err != nil:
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
