package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestEverySectionThatFailedSaysWhy(t *testing.T) {
	if len(statusPrinters) == 0 {
		t.Fatal("no section is registered")
	}
	for name := range statusPrinters {
		var out strings.Builder
		testkit.Must(t, printStatusSection(&environment{stdout: &out}, name, json.RawMessage(`{"error":"the store is closed"}`)))
		if want := "\nNo status of " + name + ": the store is closed\n"; out.String() != want {
			t.Errorf("got %q, want %q", out.String(), want)
		}
	}
}
