package stream

import (
	"fmt"
	"strconv"
)

// NewestFormat is the latest format in which any part of this release keeps its state.
const NewestFormat = 2

// CheckFormat refuses a stream whose metadata says that a later release wrote it, whichever part it belongs to.
func CheckFormat(stream string, metadata map[string]string) error {
	if format, _ := strconv.Atoi(metadata[FormatKey]); format > NewestFormat { // a stranger's stream has none
		return fmt.Errorf("stream %s has format %d and this release reads up to %d: %w; it is untouched, so run that release again",
			stream, format, NewestFormat, ErrNewerFormat)
	}
	return nil
}
