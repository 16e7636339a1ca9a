// Package testkit holds what the tests of many packages need: public data, outside tools, ports and waiting.
package testkit

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// Patience is how long a test waits for a condition before it fails. It is long so that a busy machine fails nothing.
const Patience = 90 * time.Second

// Context returns a context that ends with the test, or after Patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits until done reports true. what completes "waiting for".
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Must fails the test at once if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Missing skips the test for want of something, except in CI, where it fails.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Long reports whether COPPICE_LONG=1 asks for the long versions of the fault tests.
func Long() bool { return os.Getenv("COPPICE_LONG") == "1" }

// Load returns a size or a number of rounds, or an eighth of it under the race detector, which needs only each kind of step.
func Load(full int) int { return full / raceCost }

// Data returns the path of a file or folder of public data, such as "events/flights.jsonl". The data lies in the
// folder that COPPICE_DATA names, or else in shared/data beside the checkout.
func Data(t testing.TB, name string) string {
	t.Helper()
	folder := os.Getenv("COPPICE_DATA")
	if folder == "" {
		folder = filepath.Join(Root(t), "..", "shared", "data")
	}
	path := filepath.Join(folder, filepath.FromSlash(name))
	if _, err := os.Stat(path); err != nil {
		Missing(t, "the public data set %s is absent; set COPPICE_DATA to the folder that holds it", name)
	}
	return path
}

// Root returns the top folder of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	folder, err := os.Getwd()
	Must(t, err)
	for {
		if _, err := os.Stat(filepath.Join(folder, "LICENSE")); err == nil {
			return folder
		}
		if folder == filepath.Dir(folder) {
			t.Fatal("the test is not running inside the checkout")
		}
		folder = filepath.Dir(folder)
	}
}

// Tool returns the path of an outside program.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "%s is not on PATH; .ci/run shows how to install it", name)
	}
	return path
}

// Log returns a logger whose lines show when the test fails. Nothing may use it after the test's cleanups.
func Log(t testing.TB) *slog.Logger {
	return slog.New(slog.NewTextHandler(t.Output(), nil))
}
