package thin

import "github.com/coppice-mq/coppice/filter"

// AppendKey adds one field's value to a key. Equal values give equal bytes, and no two lists of values give the same.
func AppendKey(key []byte, value filter.Value) []byte {
	spelling := value.String()
	if kind := value.Kind(); kind == filter.Array || kind == filter.Object {
		spelling = value.Text()
	}
	return append(append(key, spelling...), 0) // every spelling escapes this byte
}
