package border

import (
	"bytes"
	"strings"
)

// intersect returns the pattern of the subjects that match both of two, or false if there are none.
func intersect(a, b string) (string, bool) {
	both := ""
	for {
		x, restOfA, moreOfA := strings.Cut(a, ".")
		y, restOfB, moreOfB := strings.Cut(b, ".")
		switch {
		case a == ">":
			return both + b, true
		case b == ">":
			return both + a, true
		case moreOfA != moreOfB || x != y && x != "*" && y != "*":
			return "", false
		case x == "*":
			x = y
		}
		if !moreOfA {
			return both + x, true
		}
		both, a, b = both+x+".", restOfA, restOfB
	}
}

// covered reports whether a published subject matches one of some patterns.
func covered(subject []byte, patterns []string) bool {
	for _, pattern := range patterns {
		if matches(subject, pattern) {
			return true
		}
	}
	return false
}

func matches(subject []byte, pattern string) bool {
	for pattern != ">" {
		token, rest, more := bytes.Cut(subject, []byte("."))
		want, restWanted, moreWanted := strings.Cut(pattern, ".")
		if more != moreWanted || want != "*" && want != string(token) {
			return false
		}
		if !more {
			break
		}
		subject, pattern = rest, restWanted
	}
	return true
}
