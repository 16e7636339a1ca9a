package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func grepCount(t *testing.T, args ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	if code := execute(t.Context(), &environment{stdout: &stdout, stderr: &stderr}, append([]string{"grep"}, args...)); code != exitOK || stderr.Len() > 0 {
		t.Errorf("%q: exit status %d: %s", args, code, stderr.String())
	}
	return fmt.Sprint(strings.Count(stdout.String(), "\n"))
}

// The counts were computed from the files by a program that shares nothing with Coppice.
func TestGrepFindsTheKnownCountsInPublicData(t *testing.T) {
	for _, c := range []struct{ files, filter, want string }{
		{"flights.jsonl", `origin == "SFO" && delay > 30`, "63"},
		{"flights.jsonl", `distance >= 2000 && delay < 0`, "488"},
		{"earthquakes.jsonl", `properties.mag >= 4.5`, "85"},
		{"earthquakes.jsonl", `properties.net == "ak" && geometry.coordinates[2] > 100`, "28"},
		{"birdstrikes.jsonl birdstrikes.csv", "`Wildlife Size` == \"Large\" && `Cost Total $` > 0", "62"},
		{"birdstrikes.jsonl birdstrikes.csv", "`Speed IAS in knots` < 100", "291"},
		{"birdstrikes.csv", "`Speed IAS in knots` == nil", "2836"},
		{"football.jsonl", `division == "Österreichische Bundesliga"`, "720"},
		{"football.jsonl", `home_score > away_score`, "3011"},
		{"penguins.jsonl", `Species == "Gentoo" && Sex == "FEMALE"`, "58"},
		{"penguins.jsonl", "`Body Mass (g)` < 3500", "71"},
		{"airports.jsonl airports.csv", `state == "CA"`, "205"},
		{"airports.jsonl airports.csv", `latitude > 60 && longitude < -150`, "110"},
		{"airports.csv", `iata in ["0E0", "0E8"]`, "2"},
		{"airports.csv", `state == "NA"`, "12"},
		{"github-webhooks.jsonl", `action == "created"`, "48"},
		{"github-webhooks.jsonl", `pull_request.state == "open" && sender.login == "Codertocat"`, "35"},
	} {
		for file := range strings.FieldsSeq(c.files) {
			if got := grepCount(t, c.filter, testkit.Data(t, "events/"+file)); got != c.want {
				t.Errorf("%s in %s: got %s, want %s", c.filter, file, got, c.want)
			}
		}
	}
}

func TestGrepAcceptsEveryValidJSONText(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(testkit.Data(t, "conformance/json_accept"), "*.json"))
	testkit.Must(t, err)
	if got := grepCount(t, append([]string{"--arrays", "keep", "true"}, paths...)...); got != "95" {
		t.Errorf("got %s records, want 95", got)
	}
}
