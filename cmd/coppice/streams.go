package main

import (
	"context"
	"io"
	"os"
	"time"
)

// watchSource makes r stop when ctx ends, and call beforeRead (if not nil) before
// each read. It also returns r's size, or -1. Only a regular file stays seekable.
func watchSource(ctx context.Context, r io.Reader, beforeRead func() error) (io.Reader, int64) {
	if file, ok := r.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return struct {
				io.Reader
				io.Seeker
			}{&watchedReader{ctx, beforeRead, file}, file}, info.Size()
		}
	}
	return &watchedReader{ctx, beforeRead, abandonable{ctx, 0, r.Read}}, -1
}

type watchedReader struct {
	ctx        context.Context
	beforeRead func() error
	r          io.Reader
}

func (w *watchedReader) Read(p []byte) (int, error) {
	err := w.ctx.Err()
	if err == nil && w.beforeRead != nil {
		err = w.beforeRead()
	}
	if err != nil {
		return 0, err
	}
	return w.r.Read(p)
}

// abandonable gives up on a read or a write that is still blocked some time after
// ctx ends. Nothing can interrupt one on a standard stream, so it is left to end
// with the process.
type abandonable struct {
	ctx   context.Context
	grace time.Duration
	do    func([]byte) (int, error)
}

func (a abandonable) Write(p []byte) (int, error) { return a.Read(p) }

func (a abandonable) Read(p []byte) (int, error) {
	var n int
	done := make(chan error, 1)
	go func() {
		var err error
		n, err = a.do(p)
		done <- err
	}()
	select {
	case err := <-done:
		return n, err
	case <-a.ctx.Done():
	}
	select {
	case err := <-done:
		return n, err
	case <-time.After(a.grace):
		return 0, a.ctx.Err()
	}
}
