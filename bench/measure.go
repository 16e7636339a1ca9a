package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// inTurns measures each contender once a round, so that a change in the machine's load falls on all of them, and
// returns the median of each.
func inTurns(rounds int, contenders ...func() (float64, error)) ([]float64, error) {
	results := make([][]float64, len(contenders))
	for range rounds {
		for i, measure := range contenders {
			result, err := measure()
			if err != nil {
				return nil, err
			}
			results[i] = append(results[i], result)
		}
	}
	medians := make([]float64, len(contenders))
	for i, all := range results {
		slices.Sort(all)
		medians[i] = all[len(all)/2]
	}
	return medians, nil
}

// atLeast prints a result beside the least that it should be.
func atLeast(what string, got, target float64) { verdict(what, got, ">=", target, got >= target) }

// atMost prints a result beside the most that it should be.
func atMost(what string, got, target float64) { verdict(what, got, "<=", target, got <= target) }

func verdict(what string, got float64, relation string, target float64, met bool) {
	word := "MISSED"
	if met {
		word = "met"
	}
	fmt.Printf("%-70s %10.2f  (target %s %g: %s)\n", what, got, relation, target, word)
}

// dataPath finds a file of public data, such as "events/flights.jsonl", as the tests do.
func dataPath(name string) (string, error) {
	folder := os.Getenv("COPPICE_DATA")
	if folder == "" {
		folder = filepath.Join("..", "..", "shared", "data")
	}
	path := filepath.Join(folder, filepath.FromSlash(name))
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("the public data set %s is absent; set COPPICE_DATA to the folder that holds it: %w", name, err)
	}
	return path, nil
}
