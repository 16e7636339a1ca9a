package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func init() {
	register("objects-folder", "a folder of 10,000 small files, and one change to it, beside rsync", inObjectLab(objectsFolder))
}

const (
	objectFolders   = 100
	objectFilesEach = 100
	objectFileBytes = 4 << 10
)

func objectSmallFile(folder string, i, j int) string {
	return filepath.Join(folder, fmt.Sprintf("folder-%02d", i), fmt.Sprintf("file-%02d.txt", j))
}

func objectWriteSmall(path string, content io.Reader) error {
	data := make([]byte, objectFileBytes)
	_, err := io.ReadFull(content, data)
	return errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, data, 0o600))
}

// objectsFolder times each from the command at the sender until the files are on the receiver's disk. For Coppice that is a
// put, the link between two brokers, and a followed folder.
func objectsFolder(ctx context.Context, lab *objectLab) error {
	source, content := filepath.Join(lab.folder, "doc"), objectContent(1, 1<<30)
	for i := range objectFolders * objectFilesEach {
		if err := objectWriteSmall(objectSmallFile(source, i/objectFilesEach, i%objectFilesEach), content); err != nil {
			return err
		}
	}
	module, err := lab.rsyncDaemon(ctx)
	if err != nil {
		return err
	}
	seconds := func(work func() error) (float64, error) {
		if err := objectRun(ctx, "sync"); err != nil {
			return 0, err
		}
		began := time.Now()
		err := work()
		return time.Since(began).Seconds(), err
	}

	// Each round of the whole folder starts afresh, and the changes go to the copies that the last one left.
	var rsyncCopy, out string
	var pair *objectLab
	var home *objectBroker
	rsync := func() error {
		// Without --modify-window it would miss a second change within one second.
		return objectRun(ctx, "rsync", "-a", "--fsync", "--modify-window=-1", source+"/", module+"/"+rsyncCopy)
	}
	put := func(last string) error {
		if err := objectRun(ctx, lab.binary, "object", "put", "-s", home.url, source); err != nil {
			return err
		}
		return objectAwaitCopy(ctx, source, filepath.Join(out, "doc"), last)
	}
	rounds := 0
	whole, err := inTurns(3, func() (float64, error) {
		rounds++
		rsyncCopy = fmt.Sprint("rsync", rounds)
		return seconds(rsync)
	}, func() (float64, error) {
		if pair != nil {
			pair.close()
		}
		if pair, err = lab.scope(); err != nil {
			return 0, err
		}
		lab.undo, out = append(lab.undo, pair.close), filepath.Join(pair.folder, "out")
		if home, err = pair.mirrorPair(ctx, out); err != nil {
			return 0, err
		}
		return seconds(func() error { return put(".") })
	})
	if err != nil {
		return err
	}

	var changed string
	one, err := inTurns(9, func() (float64, error) {
		rounds++
		changed = objectSmallFile("", rounds*37%objectFolders, rounds)
		if err := objectWriteSmall(filepath.Join(source, changed), content); err != nil {
			return 0, err
		}
		time.Sleep(200 * time.Millisecond) // for what the other still does after its file has arrived
		return seconds(rsync)
	}, func() (float64, error) { return seconds(func() error { return put(changed) }) })
	if err != nil {
		return err
	}
	if err := errors.Join(
		objectRun(ctx, "diff", "-r", source, filepath.Join(out, "doc")), objectRun(ctx, "diff", "-r", source, filepath.Join(lab.folder, rsyncCopy)),
	); err != nil {
		return err
	}
	fmt.Printf("10,000 files of 4 KiB, in seconds: rsync --fsync %.2f, Coppice %.2f; one changed: %.3f and %.3f\n", whole[0], whole[1], one[0], one[1])
	atLeast("the whole folder: Coppice's rate over rsync --fsync's", whole[0]/whole[1], 0.7)
	atMost("one changed file: Coppice's time over rsync --fsync's", one[1]/one[0], 2)
	return nil
}

// mirrorPair returns a home, whose object "doc" a linked site follows to a folder.
func (l *objectLab) mirrorPair(ctx context.Context, out string) (*objectBroker, error) {
	home, err := l.serve(ctx, "home")
	if err != nil {
		return nil, err
	}
	far, err := l.serve(ctx, "far", "--peer", home.url)
	if err != nil {
		return nil, err
	}
	if _, err := far.Follow(ctx, client.Follow{Name: "doc", To: out}); err != nil {
		return nil, err
	}
	return home, objectRetry(ctx, func() error {
		status, err := operator.ReportObjects(ctx, home)
		if err == nil && len(status.Groups) == 0 {
			err = errors.New("the home has not heard of the follow")
		}
		return err
	})
}

// objectAwaitCopy returns once an entry of a copy has its source's time. A file gets that as it appears, and a folder last of all.
func objectAwaitCopy(ctx context.Context, source, copied, name string) error {
	want, err := os.Stat(filepath.Join(source, name))
	for err == nil {
		if got, _ := os.Stat(filepath.Join(copied, name)); got != nil && got.ModTime().Equal(want.ModTime()) {
			return nil
		}
		time.Sleep(time.Millisecond)
		err = ctx.Err()
	}
	return err
}
