package main

import (
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// pipeOf returns a function that waits until the pipe's reader has read all that was written, or nil if out is no pipe.
// That reports false if the time ran out, and fails if the reader has gone.
func pipeOf(out io.Writer) func(most time.Duration) (bool, error) {
	file, is := out.(*os.File)
	if !is {
		return nil
	}
	if info, err := file.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return nil
	}
	signal.Ignore(syscall.SIGPIPE)                // so that what was read is still acknowledged
	pipe := []unix.PollFd{{Fd: int32(file.Fd())}} //nolint:gosec // a descriptor fits
	return func(most time.Duration) (bool, error) {
		for began := time.Now(); time.Since(began) < most; {
			closed := pipe[0].Revents&unix.POLLERR != 0
			if unread, err := unix.IoctlGetInt(int(pipe[0].Fd), unix.TIOCINQ); err != nil || unread == 0 {
				return true, err
			} else if closed {
				return false, syscall.EPIPE
			}
			pause := unix.NsecToTimespec(int64(10*time.Microsecond + time.Since(began)/4))
			_, _ = unix.Ppoll(pipe, &pause, nil) // it ends early if the reader goes, or for a signal
		}
		return false, nil
	}
}
