package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/object/remote"
)

const (
	// A put follows a change once there has been no other for objectCalm, or after objectMostDelay at the latest.
	objectCalm      = 200 * time.Millisecond
	objectMostDelay = 5 * time.Second
	// objectRescan is how often a put is made with no event, since a network file system has none for what others write.
	// objectBlindRescan takes its place when the system refuses to watch some folder.
	objectRescan      = time.Minute
	objectBlindRescan = 5 * time.Second
)

// A watchedPath is a file or folder whose changes are heard. It starts to watch each folder just before a put lists it,
// so no change falls between the two.
type watchedPath struct {
	path     string
	excludes object.Excludes
	watcher  *fsnotify.Watcher
	changed  chan struct{}
	// blind is why some folder is not watched.
	blind error
}

// watch takes a folder by its name within the path.
func (w *watchedPath) watch(name string) {
	folder := filepath.Join(w.path, name)
	if err := w.watcher.Add(folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
		w.blind = fmt.Errorf("cannot watch %s: %w", folder, err)
	}
}

func (w *watchedPath) listen(ctx context.Context) {
	for {
		select {
		case event := <-w.watcher.Events:
			name, err := filepath.Rel(w.path, event.Name)
			if err == nil && filepath.IsLocal(name) && (name == "." || !w.excludes.Match(filepath.ToSlash(name), false)) {
				loop.Ring(w.changed)
			}
		case <-w.watcher.Errors: // events were lost
			loop.Ring(w.changed)
		case <-ctx.Done():
			return
		}
	}
}

// await returns after a change has died down, or after most.
func (w *watchedPath) await(ctx context.Context, most time.Duration) {
	changing := loop.Sleep(ctx, most, w.changed)
	for first := time.Now(); changing && time.Since(first) < objectMostDelay; {
		changing = loop.Sleep(ctx, objectCalm, w.changed)
	}
}

// watchObject puts a path again whenever it has changed. Once the first put has worked, it outlasts any failure.
func (env *environment) watchObject(ctx context.Context, c *client.Client, put client.ObjectPut, path string) error {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	target, err := filepath.EvalSymlinks(absolute)
	if err != nil {
		return err
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %s: %w", path, err)
	}
	defer watcher.Close()
	w := &watchedPath{path: target, excludes: put.Exclude, watcher: watcher, changed: make(chan struct{}, 1)}
	defer loop.Background(w.listen)()
	// The folder above tells when the path itself is replaced, as an editor does to a file.
	w.watch("..")

	retry := loop.Backoff{First: time.Second, Last: 15 * time.Second}
	stored, said, rescan := false, "", objectRescan
	for {
		info, err := env.putObject(ctx, c, put, absolute, w.watch)
		if w.blind != nil && rescan != objectBlindRescan {
			rescan = objectBlindRescan
			env.notef("%v; looking for changes every %v instead", w.blind, rescan)
		}
		pause := rescan
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && !stored && !errors.Is(err, remote.ErrChanged):
			return err
		case err != nil:
			pause = retry.Next()
			if err.Error() != said {
				said = err.Error()
				env.notef("%s is not stored as it is now, and will be tried again: %v", path, err)
			}
		case !info.Unchanged || !stored || said != "":
			if err := env.reportPut(info); err != nil {
				return err
			}
			if !stored {
				env.notef("watching %s", path)
			}
			stored, said = true, ""
			retry.Reset()
		}
		w.await(ctx, pause)
	}
}
