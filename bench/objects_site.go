package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

// An objectLab is a scratch folder with the binary in it, and the processes started from there.
type objectLab struct {
	folder, binary string
	undo           []func()
}

// newObjectLab builds the binary, unless COPPICE_BINARY names one.
func newObjectLab(ctx context.Context) (*objectLab, error) {
	folder, err := os.MkdirTemp("", "coppice-bench-")
	if err != nil {
		return nil, err
	}
	lab := &objectLab{folder: folder, binary: os.Getenv("COPPICE_BINARY"), undo: []func(){func() { os.RemoveAll(folder) }}}
	if lab.binary == "" {
		lab.binary = filepath.Join(folder, "coppice")
		if err := objectRun(ctx, "go", "build", "-C", "..", "-o", lab.binary, "./cmd/coppice"); err != nil {
			lab.close()
			return nil, err
		}
	}
	return lab, nil
}

// scope returns a lab whose processes and files can be cleared away before the rest.
func (l *objectLab) scope() (*objectLab, error) {
	folder, err := os.MkdirTemp(l.folder, "")
	return &objectLab{folder: folder, binary: l.binary, undo: []func(){func() { os.RemoveAll(folder) }}}, err
}

func (l *objectLab) close() {
	for ; len(l.undo) > 0; l.undo = l.undo[:len(l.undo)-1] {
		l.undo[len(l.undo)-1]()
	}
}

func objectRun(ctx context.Context, command ...string) error {
	if out, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, out)
	}
	return nil
}

// background starts a process that ends with the lab.
func (l *objectLab) background(ctx context.Context, command ...string) (*os.Process, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	l.undo = append(l.undo, func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd.Process, nil
}

func objectFreeAddress(ctx context.Context) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// objectRetry tries for half a minute, while a process starts.
func objectRetry(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if err := try(); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

// An objectBroker is a real process with its default settings, which sync every write to disk.
type objectBroker struct {
	*client.Client
	url     string
	process *os.Process
}

func (l *objectLab) serve(ctx context.Context, site string, args ...string) (*objectBroker, error) {
	address, err := objectFreeAddress(ctx)
	if err != nil {
		return nil, err
	}
	b := &objectBroker{url: "nats://" + address}
	command := []string{l.binary, "serve", "--site", site, "--listen", address, "--data", filepath.Join(l.folder, site)}
	if b.process, err = l.background(ctx, append(command, args...)...); err != nil {
		return nil, err
	}
	err = objectRetry(ctx, func() (err error) {
		if b.Client, err = client.Connect(b.url); err != nil {
			return err
		}
		if _, err = operator.ReportObjects(ctx, b); err != nil {
			b.Close()
		}
		return err
	})
	if err == nil {
		l.undo = append(l.undo, b.Close)
	}
	return b, err
}

// objectContent neither compresses nor repeats, and is the same each time.
func objectContent(seed byte, size int64) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{seed}), size)
}

func (b *objectBroker) put(ctx context.Context, content io.Reader) error {
	_, err := b.PutObject(ctx, client.ObjectPut{Name: "doc", Labels: []string{"bench"}}, content)
	return err
}

func (b *objectBroker) follow(ctx context.Context) error {
	_, err := b.Follow(ctx, client.Follow{Label: "bench"})
	return err
}

// await returns once a version is whole here. It asks more often than AwaitObject does, for the sake of timing.
func (b *objectBroker) await(ctx context.Context, version uint64) error {
	for ; ; time.Sleep(10 * time.Millisecond) {
		for info, err := range b.Objects(ctx, client.ObjectQuery{}) {
			if err != nil || info.Readable == version {
				return err
			}
		}
	}
}

// objectPeakMiB is the most memory that a process has had resident.
func objectPeakMiB(process *os.Process) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
	_, rest, found := strings.Cut(string(status), "VmHWM:")
	if !found {
		return 0, errors.Join(err, errors.New("peak memory is read from /proc, which needs Linux"))
	}
	kiB, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	return kiB / 1024, err
}
