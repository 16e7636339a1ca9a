// Package version says which build of Coppice this is.
package version

import (
	"regexp"
	"runtime/debug"
	"strings"
)

const module = "github.com/coppice-mq/coppice"

// release is set by the linker for a release archive.
var release string

// String returns the version as Go's build information has it, or "devel" if it has none.
func String() string {
	if release != "" {
		return release
	}
	if info, known := debug.ReadBuildInfo(); known {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && strings.HasPrefix(m.Version, "v") {
				return m.Version
			}
		}
	}
	return "devel"
}

var semantic = regexp.MustCompile(`^v(\d+\.\d+\.\d+)`)

// Semantic returns MAJOR.MINOR.PATCH, which service discovery insists on.
func Semantic() string {
	if match := semantic.FindStringSubmatch(String()); match != nil {
		return match[1]
	}
	return "0.0.0"
}
