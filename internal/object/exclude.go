package object

import (
	"fmt"
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Excludes are globs for what a folder is put without. One with no slash matches a name at any depth, and any other a
// path from the top of the folder. One that ends in a slash matches only folders.
type Excludes []string

// Check refuses a glob that is malformed.
func (x Excludes) Check() error {
	for _, glob := range x {
		if strings.Trim(glob, "/") == "" || !doublestar.ValidatePattern(glob) {
			return fmt.Errorf(`%.80q is not a glob; write it like '*.tmp' or 'build/**', with a \ before a [ or { that is meant as it is`, glob)
		}
	}
	return nil
}

// Match reports whether the entry at a path within the folder is left out.
func (x Excludes) Match(name string, folder bool) bool {
	base := path.Base(name)
	for _, glob := range x {
		glob, onlyFolders := strings.CutSuffix(glob, "/")
		against := base
		if strings.Contains(glob, "/") {
			glob, against = strings.TrimPrefix(strings.TrimPrefix(glob, "./"), "/"), name
		}
		if (folder || !onlyFolders) && (glob == against || doublestar.MatchUnvalidated(glob, against)) {
			return true
		}
	}
	return Temporary(base)
}
