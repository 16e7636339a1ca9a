//go:build !linux

package main

import (
	"io"
	"time"
)

// pipeOf returns nil, since only Linux tells the writer of a pipe how much is unread.
func pipeOf(io.Writer) func(time.Duration) (bool, error) { return nil }
