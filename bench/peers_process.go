package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// A yard holds the processes, connections and files of one run, and clears them away.
type yard struct {
	folder  string
	closers []func()
}

func newYard() (*yard, error) {
	folder, err := os.MkdirTemp("", "coppice-bench-")
	return &yard{folder: folder}, err
}

func (y *yard) onClose(closer func()) { y.closers = append(y.closers, closer) }

func (y *yard) close() {
	for i := len(y.closers) - 1; i >= 0; i-- {
		y.closers[i]()
	}
	os.RemoveAll(y.folder)
}

func (y *yard) path(name string) string { return filepath.Join(y.folder, name) }

// A daemon is a program that runs until its yard closes.
type daemon struct {
	pid   int
	log   string
	ended chan struct{}
}

// start runs a program, with the variables in env added to its environment.
func (y *yard) start(env []string, program string, args ...string) (*daemon, error) {
	log, err := os.CreateTemp(y.folder, "log-")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	running, stop := context.WithCancel(context.Background())
	cmd := exec.CommandContext(running, program, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = y.folder, append(os.Environ(), env...), log, log
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 3*time.Second
	if err := cmd.Start(); err != nil {
		stop()
		return nil, err
	}
	d := &daemon{pid: cmd.Process.Pid, log: log.Name(), ended: make(chan struct{})}
	go func() {
		defer close(d.ended)
		_ = cmd.Wait() // await reports an early end, with the log
	}()
	y.onClose(func() { stop(); <-d.ended })
	return d, nil
}

// await tries until ready succeeds.
func (d *daemon) await(ctx context.Context, ready func() error) error {
	late := time.After(time.Minute)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(5 * time.Millisecond):
			continue
		case <-ctx.Done():
			return ctx.Err()
		case <-d.ended:
		case <-late:
		}
		log, _ := os.ReadFile(d.log) // the cause below stands without it
		return fmt.Errorf("it did not become ready: %w; its log ends:\n%s", err, log[max(0, len(log)-3000):])
	}
}

// listening waits until the daemon takes connections on a port.
func (d *daemon) listening(ctx context.Context, port string) error {
	return d.await(ctx, func() error {
		conn, err := net.Dial("tcp", loopback(port))
		if err == nil {
			conn.Close()
		}
		return err
	})
}

func loopback(port string) string { return "127.0.0.1:" + port }

// freePorts returns different ports that nothing listens to on loopback.
func freePorts(count int) (ports []string, err error) {
	for range count {
		listener, err := net.Listen("tcp", loopback("0"))
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, fmt.Sprint(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

// build compiles a program of Coppice's module into bin, unless it is current there, and returns its path.
func build(ctx context.Context, name, pkg string) (string, error) {
	path, err := filepath.Abs(filepath.Join("bin", name))
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", path, pkg)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s (run this from the bench folder): %w\n%s", name, err, output)
	}
	return path, nil
}
