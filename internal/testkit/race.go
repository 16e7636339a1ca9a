//go:build race

package testkit

// raceCost is about how many times longer work takes under the race detector, above all work on many bytes.
const raceCost = 8
