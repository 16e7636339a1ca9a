package records

import (
	"bytes"
	"encoding/xml"
	"maps"
	"slices"
)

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
