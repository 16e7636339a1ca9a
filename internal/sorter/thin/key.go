package thin

import (
	"bytes"

	"github.com/coppice-mq/coppice/filter"
)

// AppendKey adds one field's value to a key. Equal values give equal bytes, and no two lists of values give the same.
func AppendKey(key []byte, value filter.Value) []byte {
	spelling := value.String()
	if kind := value.Kind(); kind == filter.Array || kind == filter.Object {
		spelling = value.Text()
	}
	return append(append(key, spelling...), 0) // every spelling escapes this byte
}

var missing = AppendKey(nil, filter.Value{})

// Lacks returns the place of the first field that a key's message lacked, or -1, and whether it lacked them all.
func Lacks(key []byte) (first int, all bool) {
	before, _, lacks := bytes.Cut(key, missing)
	if !lacks {
		return -1, false
	}
	return bytes.Count(before, []byte{0}), bytes.Count(key, missing)*len(missing) == len(key)
}
