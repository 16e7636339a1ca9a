package object

import (
	"fmt"
	"io/fs"
	"runtime"
	"strconv"
	"time"
)

// Attributes are what is kept of a file or folder beside its content. Each may be absent.
type Attributes struct {
	// Executable counts only where there is no Mode.
	Executable bool      `json:"executable,omitempty"`
	Mode       Mode      `json:"mode,omitzero"`
	Modified   time.Time `json:"modified,omitzero"`
	// Hash is of a file's content.
	Hash Hash `json:"hash,omitzero"`
}

// AttributesOf takes those that a file system really has. It leaves out the hash.
func AttributesOf(info fs.FileInfo) Attributes {
	perm := info.Mode().Perm()
	a := Attributes{Executable: info.Mode().IsRegular() && perm&0o100 != 0}
	if modified := info.ModTime().UTC(); modified.Year() > 1 && modified.Year() <= 9999 { // all that JSON can spell
		a.Modified = modified
	}
	// Windows makes its modes up, and so does a file system in memory for what its author gave none.
	madeUp := runtime.GOOS == "windows" || a.Modified.IsZero() && (perm == 0 || info.IsDir() && perm == 0o555)
	if !madeUp && info.Mode()&fs.ModeSymlink == 0 {
		a.Mode = ModeOf(perm)
	}
	return a
}

// Mode is the nine permission bits, or none. It cannot hold setuid, setgid or the sticky bit. JSON spells it in octal.
type Mode uint16

const modeKnown Mode = 1 << 15

// ModeOf keeps the permission bits of mode.
func ModeOf(mode fs.FileMode) Mode { return modeKnown | Mode(mode.Perm()) }

// Perm returns the bits, or false if there are none.
func (m Mode) Perm() (fs.FileMode, bool) { return fs.FileMode(m).Perm(), m&modeKnown != 0 }

// MarshalText implements encoding.TextMarshaler.
func (m Mode) MarshalText() ([]byte, error) {
	return []byte{'0' + byte(m>>6&7), '0' + byte(m>>3&7), '0' + byte(m&7)}, nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Mode) UnmarshalText(text []byte) error {
	bits, err := strconv.ParseUint(string(text), 8, 9)
	if err != nil {
		return fmt.Errorf("%.20q is not a mode from 000 to 777", text)
	}
	*m = ModeOf(fs.FileMode(bits))
	return nil
}
