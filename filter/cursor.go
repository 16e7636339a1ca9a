package filter

import (
	"github.com/coppice-mq/coppice/filter/internal/jsonscan"
)

// cursor goes through the items or members of a value that has been validated.
// The zero cursor is empty.
type cursor struct {
	key   string
	value Value
	alias bool // the member is another name for one already seen

	json    string // the array or object, if it is JSON
	owner   int    // if it is XML, the element whose members these are, or -1 for items
	at, end int

	binary binaryCursor // if it is neither
}

// isList reports whether v has items. XML cannot tell one element from an
// array of one, so a lone element is both.
func (v Value) isList() bool { return v.kind == Array || v.xml && v.kind != Null }

func (r *reader) items(v Value) cursor {
	switch {
	case !v.isList():
		return cursor{}
	case v.isBinary():
		return r.binaryCursor(v)
	case v.xml:
		start := int(v.bits >> 32)
		return cursor{owner: -1, at: start, end: start + int(uint32(v.bits))}
	}
	return jsonCursor(v.text)
}

func (r *reader) members(v Value) cursor {
	switch {
	case v.xml && v.kind != Array:
		owner := int(v.bits >> 32)
		return cursor{owner: owner, end: len(r.xml[owner].Members)}
	case v.kind == Object && v.isBinary():
		return r.binaryCursor(v)
	case v.kind == Object:
		return jsonCursor(v.text)
	}
	return cursor{}
}

func jsonCursor(text string) cursor {
	return cursor{json: text, at: jsonscan.Space(text, 1), end: len(text) - 1}
}

// next moves c to its next key and value, if there is one.
func (r *reader) next(c *cursor) bool {
	switch {
	case c.at >= c.end:
		return false
	case c.json != "":
		if c.json[0] == '{' {
			c.key, c.at = r.jsonString(c.json, c.at)
			c.at = jsonscan.Space(c.json, jsonscan.Space(c.json, c.at)+1)
		}
		c.at = r.jsonWhole(c.json, c.at, deepestNesting, &c.value)
		c.at = jsonscan.Space(c.json, jsonscan.Space(c.json, c.at)+1)
		return true
	case c.binary.of.in == inProtobuf:
		return r.nextInProtobuf(c)
	case c.binary.of.in != inText:
		return r.nextInBinary(c)
	case c.owner < 0:
		c.value = r.elements(c.at, 1)
	default:
		m := r.xml[c.owner].Members[c.at]
		c.key, c.alias, c.value = m.Name, m.Alias, r.elements(m.Start, m.Count)
	}
	c.at++
	return true
}
