// Package xmldoc reads an XML document into the shape that filters see: names
// without their namespace, attributes as "@name", and same-named siblings side
// by side. It never expands a declared entity or fetches anything.
package xmldoc

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"
)

// ErrTooDeep is returned for elements that nest too far.
var ErrTooDeep = errors.New("nested too deep")

// A Node is an element, an attribute or the document.
type Node struct {
	Text    string // the character data directly inside it
	Leaf    bool   // it has no child elements
	Nil     bool   // it says xsi:nil="true"
	Members []Member
}

// A Member is the children of one name: Count nodes, from Start.
type Member struct {
	Name         string
	Start, Count int
	// Alias marks a second way to reach something: a name with its prefix, or
	// the "#text" of a leaf.
	Alias bool
}

type child struct {
	name  string
	alias bool
	// local is the name without its prefix, if it has one.
	local string
	node  Node
}

// open is an element whose end tag is yet to come.
type open struct {
	name     xml.Name
	text     []byte
	children []child
	prefixed bool // some child is
	node     Node
}

type builder struct {
	nodes []Node
	stack []open // the document, then each open element
}

// Parse returns a document's nodes, the last being the document itself. If
// charset is not empty, it overrides the encoding that the text declares.
func Parse(text, charset string, nesting int) ([]Node, error) {
	text, err := toUTF8(text, charset)
	if err != nil {
		return nil, err
	}
	decoder := xml.NewDecoder(strings.NewReader(asVersion10(text)))
	decoder.CharsetReader = func(_ string, converted io.Reader) (io.Reader, error) { return converted, nil }
	b := builder{stack: make([]open, 1, 8)}
	for {
		token, err := decoder.RawToken()
		if errors.Is(err, io.EOF) {
			return b.finish()
		}
		if err != nil {
			return nil, explain(err)
		}
		if err := b.add(token, nesting); err != nil {
			line, _ := decoder.InputPos()
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func explain(err error) error {
	syntax, ok := errors.AsType[*xml.SyntaxError](err)
	if !ok {
		return fmt.Errorf("%.200s", err.Error())
	}
	fix := ""
	if strings.Contains(syntax.Msg, "entity") {
		fix = "; write & as &amp; and other characters as themselves, since declared entities are never expanded"
	} else if strings.Contains(syntax.Msg, "UTF-8") {
		fix = `; send UTF-8, or declare the encoding, as in <?xml version="1.0" encoding="ISO-8859-1"?>`
	}
	return fmt.Errorf("line %d: %.200s%s", syntax.Line, syntax.Msg, fix)
}

func (b *builder) add(token xml.Token, nesting int) error {
	top, outside := &b.stack[len(b.stack)-1], len(b.stack) == 1
	switch t := token.(type) {
	case xml.StartElement:
		if len(b.stack) > nesting {
			return ErrTooDeep
		}
		if outside && len(top.children) > 0 {
			return fmt.Errorf("<%.60s> is a second root element; send one document a message", qualified(t.Name))
		}
		top.node.Leaf = false
		b.stack = append(b.stack, start(t))
	case xml.EndElement:
		if outside || t.Name != top.name {
			return fmt.Errorf("</%.60s> does not close the open element", qualified(t.Name))
		}
		node := b.close(top)
		b.stack = b.stack[:len(b.stack)-1]
		b.stack[len(b.stack)-1].adopt("", t.Name, node)
	case xml.CharData:
		if outside && !isBlank(string(t)) {
			return errors.New("there is text outside the root element")
		}
		top.text = append(top.text, t...)
	}
	return nil
}

func start(t xml.StartElement) open {
	o := open{name: t.Name, node: Node{Leaf: true}}
	for _, a := range t.Attr {
		if a.Name.Space == "xmlns" || a.Name == (xml.Name{Local: "xmlns"}) {
			continue
		}
		if a.Name.Space != "" && a.Name.Local == "nil" && (a.Value == "true" || a.Value == "1") {
			o.node.Nil = true
		}
		o.adopt("@", a.Name, Node{Text: a.Value, Leaf: true})
	}
	return o
}

func (o *open) adopt(mark string, name xml.Name, node Node) {
	c := child{name: mark + qualified(name), node: node}
	if name.Space != "" {
		c.local, o.prefixed = mark+name.Local, true
	}
	o.children = append(o.children, c)
}

// addLocalNames lets children be named without their prefix, unless some are written so: <title> is not <media:title>.
func (o *open) addLocalNames() {
	written := map[string]bool{}
	for _, c := range o.children {
		written[c.name] = true
	}
	children := make([]child, 0, 2*len(o.children))
	for _, c := range o.children {
		if c.alias = c.local != "" && !written[c.local]; c.alias {
			children = append(children, child{name: c.local, node: c.node})
		}
		children = append(children, c)
	}
	o.children = children
}

// close lays an element's children out by name, in order of first appearance.
func (b *builder) close(o *open) Node {
	node := o.node
	if o.prefixed {
		o.addLocalNames()
	}
	if node.Text = string(o.text); !isBlank(node.Text) {
		o.children = append(o.children, child{name: "#text", alias: node.Leaf, node: Node{Text: node.Text, Leaf: true}})
	}
	index := map[string]int{}
	for _, c := range o.children {
		if _, ok := index[c.name]; !ok {
			index[c.name] = len(node.Members)
			node.Members = append(node.Members, Member{Name: c.name, Alias: c.alias})
		}
		node.Members[index[c.name]].Count++
	}
	for i := range node.Members {
		m := &node.Members[i]
		m.Start = len(b.nodes)
		b.nodes, m.Count = append(b.nodes, make([]Node, m.Count)...), 0
	}
	for _, c := range o.children {
		m := &node.Members[index[c.name]]
		b.nodes[m.Start+m.Count] = c.node
		m.Count++
	}
	return node
}

func (b *builder) finish() ([]Node, error) {
	if last := len(b.stack) - 1; last > 0 {
		return nil, fmt.Errorf("it ends before </%.60s>; send the whole document", qualified(b.stack[last].name))
	}
	if len(b.stack[0].children) == 0 {
		return nil, errors.New("it has no root element")
	}
	document := b.close(&b.stack[0])
	return append(b.nodes, document), nil
}

func qualified(name xml.Name) string {
	if name.Space == "" {
		return name.Local
	}
	return name.Space + ":" + name.Local
}

func isBlank(s string) bool { return strings.Trim(s, " \t\r\n") == "" }
