package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit/badlink"
)

func init() {
	register("objects-link", "bytes on a link for five followers, and for an insertion", inObjectLab(objectsFanOut, objectsInsertion))
	register("objects-speed", "an object over a clean link, beside rsync", inObjectLab(objectsSpeed))
	register("objects-memory", "brokers' memory for an object of 2 GiB, beside one of 200 MiB", inObjectLab(objectsMemory))
}

// inObjectLab runs each step in a scope of its own.
func inObjectLab(steps ...func(context.Context, *objectLab) error) func(context.Context) error {
	return func(ctx context.Context) error {
		lab, err := newObjectLab(ctx)
		if err != nil {
			return err
		}
		defer lab.close()
		for _, step := range steps {
			if _, err := lab.measure(func(scope *objectLab) (float64, error) { return 0, step(ctx, scope) }); err != nil {
				return err
			}
		}
		return nil
	}
}

func (l *objectLab) measure(step func(*objectLab) (float64, error)) (float64, error) {
	scope, err := l.scope()
	if err != nil {
		return 0, err
	}
	defer scope.close()
	return step(scope)
}

// objectTB lets the tests' proxy run in a lab.
type objectTB struct {
	testing.TB
	lab *objectLab
}

func (objectTB) Helper()                 {}
func (objectTB) Fatal(args ...any)       { panic(fmt.Sprint(args...)) }
func (tb objectTB) Cleanup(clean func()) { tb.lab.undo = append(tb.lab.undo, clean) }

func objectsFanOut(ctx context.Context, lab *objectLab) error {
	const size = 8 << 20
	home, err := lab.serve(ctx, "home")
	if err != nil {
		return err
	}
	link := badlink.New(objectTB{lab: lab}, home.url).Delay(200 * time.Millisecond).Bandwidth(2_000_000)
	gate, err := lab.serve(ctx, "gate", "--peer", link.URL())
	if err != nil {
		return err
	}
	followers := make([]*objectBroker, 5)
	for i := range followers {
		if followers[i], err = lab.serve(ctx, fmt.Sprint("follower", i), "--peer", gate.url); err != nil {
			return err
		}
		if err := followers[i].follow(ctx); err != nil {
			return err
		}
	}
	err = home.put(ctx, objectContent(1, size))
	for _, f := range followers {
		err = errors.Join(err, f.await(ctx, 1))
	}
	if err == nil {
		atMost("five followers behind a slow link: all its bytes over 8 MiB", float64(link.Bytes())/size, 1.1)
	}
	return err
}

func objectsInsertion(ctx context.Context, lab *objectLab) error {
	const size = 100 << 20
	home, err := lab.serve(ctx, "home")
	if err != nil {
		return err
	}
	link := badlink.New(objectTB{lab: lab}, home.url)
	far, err := lab.serve(ctx, "far", "--peer", link.URL())
	if err != nil {
		return err
	}
	if err := errors.Join(far.follow(ctx), home.put(ctx, objectContent(1, size))); err != nil {
		return err
	}
	if err := far.await(ctx, 1); err != nil {
		return err
	}
	before := link.Bytes()
	if err := home.put(ctx, io.MultiReader(objectContent(2, 1<<10), objectContent(1, size))); err != nil {
		return err
	}
	if err = far.await(ctx, 2); err == nil {
		atMost("1 KiB inserted at the front of 100 MiB: MiB on the link", float64(link.Bytes()-before)/(1<<20), 2)
	}
	return err
}

// objectPair is a home that has an object, and a site that is linked to it and does not follow it yet.
func (l *objectLab) objectPair(ctx context.Context, size int64) (home, far *objectBroker, err error) {
	if home, err = l.serve(ctx, "home"); err != nil {
		return nil, nil, err
	}
	if far, err = l.serve(ctx, "far", "--peer", home.url); err != nil {
		return nil, nil, err
	}
	return home, far, home.put(ctx, objectContent(1, size))
}

// objectsSpeed times each from the command at the receiver until the copy is whole there. rsync is timed as it comes,
// and also syncing the copy to disk, as a broker does.
func objectsSpeed(ctx context.Context, lab *objectLab) error {
	const size = 256 << 20
	if err := objectFile(filepath.Join(lab.folder, "doc"), size); err != nil {
		return err
	}
	module, err := lab.rsyncDaemon(ctx)
	if err != nil {
		return err
	}
	timed := func(work func() error) (float64, error) {
		began := time.Now()
		err := work()
		return size / (1 << 20) / time.Since(began).Seconds(), err
	}
	rsync := func(flags ...string) func() (float64, error) {
		return func() (float64, error) {
			return lab.measure(func(scope *objectLab) (float64, error) {
				return timed(func() error {
					return objectRun(ctx, append([]string{"rsync", module + "/doc", scope.folder}, flags...)...)
				})
			})
		}
	}
	rates, err := inTurns(3, rsync(), rsync("--fsync"), func() (float64, error) {
		return lab.measure(func(scope *objectLab) (float64, error) {
			_, far, err := scope.objectPair(ctx, size)
			if err != nil {
				return 0, err
			}
			return timed(func() error { return errors.Join(far.follow(ctx), far.await(ctx, 1)) })
		})
	})
	if err != nil {
		return err
	}
	fmt.Printf("256 MiB over loopback, in MiB/s: rsync %.0f, rsync --fsync %.0f, Coppice %.0f\n", rates[0], rates[1], rates[2])
	atLeast("Coppice over rsync --fsync", rates[2]/rates[1], 0.7)
	return nil
}

// rsyncDaemon serves the lab's folder over TCP, and returns its URL.
func (l *objectLab) rsyncDaemon(ctx context.Context) (string, error) {
	address, err := objectFreeAddress(ctx)
	if err != nil {
		return "", err
	}
	host, port, _ := net.SplitHostPort(address)
	config := filepath.Join(l.folder, "rsyncd.conf")
	text := fmt.Sprintf("address = %s\nport = %s\nuse chroot = no\nlog file = %s\n[bench]\nread only = no\npath = %s\n", host, port, os.DevNull, l.folder)
	if os.Getuid() == 0 {
		text += "uid = 0\ngid = 0\n"
	}
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		return "", err
	}
	if _, err := l.background(ctx, "rsync", "--daemon", "--no-detach", "--config", config); err != nil {
		return "", err
	}
	url := "rsync://" + address + "/bench"
	return url, objectRetry(ctx, func() error { return objectRun(ctx, "rsync", "--list-only", url) })
}

func objectFile(path string, size int64) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, objectContent(1, size))
	return errors.Join(err, file.Sync(), file.Close())
}

// objectsMemory puts an object at one site, copies it to another and reads it there.
func objectsMemory(ctx context.Context, lab *objectLab) error {
	var peaks [2][2]float64
	for i, size := range []int64{200 << 20, 2 << 30} {
		_, err := lab.measure(func(scope *objectLab) (float64, error) {
			home, far, err := scope.objectPair(ctx, size)
			if err != nil {
				return 0, err
			}
			if err := errors.Join(far.follow(ctx), far.await(ctx, 1)); err != nil {
				return 0, err
			}
			o, err := far.OpenObject(ctx, client.ObjectName{Name: "doc"})
			if err != nil {
				return 0, err
			}
			err = errors.Join(o.Export(io.Discard), o.Close())
			for j, b := range []*objectBroker{home, far} {
				peak, problem := objectPeakMiB(b.process)
				peaks[i][j], err = peak, errors.Join(err, problem)
			}
			return 0, err
		})
		if err != nil {
			return err
		}
		fmt.Printf("%4d MiB: the home peaks at %.0f MiB, the follower at %.0f MiB\n", size>>20, peaks[i][0], peaks[i][1])
	}
	atMost("the home's peak memory, 2 GiB over 200 MiB", peaks[1][0]/peaks[0][0], 1.5)
	atMost("the follower's peak memory, 2 GiB over 200 MiB", peaks[1][1]/peaks[0][1], 1.5)
	return nil
}
