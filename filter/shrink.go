package filter

import (
	"maps"
	"slices"
)

// shrinkingMap is a map that gives its memory back as it empties, which a Go
// map never does. The zero value is ready to use.
type shrinkingMap[K comparable, V any] struct {
	m    map[K]V
	peak int
}

func (s *shrinkingMap[K, V]) len() int { return len(s.m) }

func (s *shrinkingMap[K, V]) get(key K) V { return s.m[key] }

func (s *shrinkingMap[K, V]) put(key K, value V) {
	if s.m == nil {
		s.m = map[K]V{}
	}
	s.m[key] = value
	s.peak = max(s.peak, len(s.m))
}

// delete waits until few entries remain before it copies them, so that the
// copy is brief.
func (s *shrinkingMap[K, V]) delete(key K) {
	delete(s.m, key)
	switch n := len(s.m); {
	case n == 0:
		*s = shrinkingMap[K, V]{}
	case n <= s.peak/16:
		smaller := make(map[K]V, n)
		maps.Copy(smaller, s.m)
		s.m, s.peak = smaller, n
	}
}

// dropLast shortens s by one, and gives memory back once it is mostly unused.
func dropLast[T any](s []T) []T {
	clear(s[len(s)-1:])
	if s = s[:len(s)-1]; len(s) <= cap(s)/8 {
		return slices.Clone(s)
	}
	return s
}
