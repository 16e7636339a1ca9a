package history

import (
	"maps"
	"slices"
	"strings"
)

// A Mirror is a followed folder in which a user has been at work. Files are contents by their paths.
type Mirror struct {
	Site string
	// Object has the files of the latest version, and Added those that the user made.
	Object, Added map[string]string
	// Edits are the texts that the user appended to the object's files.
	Edits []string
	Found map[string]string
}

func (m Mirror) check(found *findings) {
	for _, path := range slices.Sorted(maps.Keys(m.Object)) {
		if m.Found[path] != m.Object[path] {
			found.owe(RightOrRefused, "the mirror at %s has %.40q as %s, and not %.40q", m.Site, m.Found[path], path, m.Object[path])
		}
	}
	for _, path := range slices.Sorted(maps.Keys(m.Added)) {
		if m.Found[path] != m.Added[path] {
			found.owe(NoSilentLoss, "the mirror at %s has lost the user's own %s", m.Site, path)
		}
	}
	contents := slices.Collect(maps.Values(m.Found))
	for _, edit := range m.Edits {
		if !slices.ContainsFunc(contents, func(content string) bool { return strings.Contains(content, edit) }) {
			found.owe(NoSilentLoss, "the mirror at %s has lost the edit %q", m.Site, edit)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(m.Found)) {
		edited := slices.ContainsFunc(m.Edits, func(edit string) bool { return strings.Contains(m.Found[path], edit) })
		if m.Object[path] == "" && m.Added[path] == "" && !edited {
			found.owe(RightOrRefused, "the mirror at %s has %s, which is neither the object's nor the user's", m.Site, path)
		}
	}
}
