package wire

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

// A Size is a number of bytes, written as 4096, "64KiB" or "1.5GB".
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	bytes, err := humanize.ParseBytes(string(text))
	if err != nil || bytes > math.MaxInt64 {
		return fmt.Errorf("%q is not a size; write it like 4096, 64KiB or 1.5GB", text)
	}
	*s = Size(bytes)
	return nil
}

func (s Size) String() string { return humanize.IBytes(uint64(max(s, 0))) }
