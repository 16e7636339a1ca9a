//go:build unix

package reflection

import (
	"syscall"
	"time"
)

// processTime returns the CPU time that this process has used, or 0 if the system does not say.
func processTime() time.Duration {
	var used syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &used) != nil {
		return 0
	}
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}
