package mql

import (
	"flag"
	"testing"
)

// TestMain seeds the property tests; -rapid.seed=0 draws a fresh seed.
func TestMain(m *testing.M) {
	if flag.Set("rapid.seed", "1") != nil || flag.Set("rapid.nofailfile", "true") != nil {
		panic("rapid has changed its flags")
	}
	m.Run()
}
