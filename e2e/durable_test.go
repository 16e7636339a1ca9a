package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// durableLines is {"n":from} and so on, up to but not including to, one a line.
func durableLines(from, to int) string {
	var lines strings.Builder
	for n := from; n < to; n++ {
		fmt.Fprintf(&lines, "{\"n\":%d}\n", n)
	}
	return lines.String()
}

func durableJS(t *testing.T, n *node) jetstream.JetStream {
	t.Helper()
	nc, err := nats.Connect(n.url, nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0), nats.ReconnectBufSize(-1))
	testkit.Must(t, err)
	t.Cleanup(nc.Close)
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(testkit.Patience))
	testkit.Must(t, err)
	return js
}

func durablePub(t *testing.T, n *node, from, to int) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "messages.jsonl")
	testkit.Must(t, os.WriteFile(path, []byte(durableLines(from, to)), 0o600))
	succeed(t, "-s", n.url, "pub", path)
}

func durableSub(t *testing.T, n *node, from, to int, args ...string) {
	t.Helper()
	args = slices.Concat([]string{"-s", n.url, "sub", "--count", fmt.Sprint(to - from)}, args)
	if got := succeed(t, args...); got != durableLines(from, to) {
		t.Fatalf("%v printed %.300q, want %d to %d", args, got, from, to-1)
	}
}

func durableFails(t *testing.T, code int, says string, args ...string) {
	t.Helper()
	p := start(t, args...)
	if got := p.wait(); got != code || !strings.Contains(p.stderr.String(), says) {
		t.Errorf("%v: exit status %d, want %d and %q", args, got, code, says)
	}
}

func durableStop(n *node) {
	n.t.Helper()
	n.signal(syscall.SIGTERM)
	if code := n.wait(); code != 0 {
		n.t.Fatalf("the broker stopped with exit status %d", code)
	}
}

func TestDurableCommands(t *testing.T) {
	t.Parallel()
	n := serve(t, "--retain", "1h")
	succeed(t, "-s", n.url, "interest", "add", "jobs", "n < 10")
	durablePub(t, n, 0, 15)
	durableSub(t, n, 0, 4, "n < 10", "--durable", "jobs")
	succeed(t, "-s", n.url, "interest", "update", "jobs", "n < 20")
	durableStop(n)
	n.restart()
	durablePub(t, n, 10, 30)

	var listed []client.DurableInfo
	testkit.Eventually(t, "the interest to hold the rest", func() bool {
		testkit.Must(t, json.Unmarshal([]byte(succeed(t, "-s", n.url, "interest", "ls", "--json")), &listed))
		return len(listed) == 1 && listed[0].Filter == "n < 20" && listed[0].Waiting == 16
	})
	durableFails(t, 1, "interest update", "-s", n.url, "sub", "n < 10", "--durable", "jobs")
	durableSub(t, n, 4, 20, "n < 20", "--durable", "jobs")
	durableSub(t, n, 25, 30, "n >= 25", "--since", "1h")
	durableSub(t, n, 25, 30, "n >= 25", "--since", "1h", "--durable", "late")

	if _, err := durableJS(t, n).Publish(testkit.Context(t), wire.Inbox, []byte(`{"broken`)); err == nil {
		t.Error("broken JSON was acknowledged")
	}
	testkit.Eventually(t, "the rejected message", func() bool { return strings.Contains(succeed(t, "-s", n.url, "rejected"), `{"broken`) })
	if status := succeed(t, "-s", n.url, "status"); !strings.Contains(status, "Retention: 1h") || !strings.Contains(status, "Durable interests: 2") {
		t.Errorf("status:\n%s", status)
	}
	succeed(t, "-s", n.url, "interest", "rm", "jobs")
	durableFails(t, 1, "no durable interest", "-s", n.url, "interest", "rm", "jobs")
	durableFails(t, 2, "bad filter", "-s", n.url, "interest", "add", "x", "n >")
}

func TestBackupRestoresIntoANewFolder(t *testing.T) {
	t.Parallel()
	n := serve(t, "--retain", "1h")
	succeed(t, "-s", n.url, "interest", "add", "jobs", "n >= 0")
	durablePub(t, n, 0, 300)
	durableSub(t, n, 0, 100, "n >= 0", "--durable", "jobs")
	file := filepath.Join(t.TempDir(), "backup.zip")
	succeed(t, "-s", n.url, "backup", file)
	before := durableStreams(t, n)
	durableFails(t, 1, "left as it is", "restore", file, "--data", n.data)
	n.kill()

	whole, err := os.ReadFile(file)
	testkit.Must(t, err)
	flipped := bytes.Clone(whole)
	flipped[bytes.Index(whole, []byte("streams/COPPICE_INBOX"))+200] ^= 1
	for says, damaged := range map[string][]byte{"cut short": whole[:len(whole)/2], "damaged": flipped} {
		path, folder := filepath.Join(t.TempDir(), "bad.zip"), filepath.Join(t.TempDir(), "data")
		testkit.Must(t, os.WriteFile(path, damaged, 0o600))
		durableFails(t, 1, says, "restore", path, "--data", folder)
		if _, err := os.Stat(folder); err == nil {
			t.Errorf("a backup that is %s left a folder", says)
		}
	}

	testkit.Must(t, os.RemoveAll(n.data))
	succeed(t, "restore", file, "--data", n.data)
	n.restart()
	if after := durableStreams(t, n); !slices.Equal(before, after) {
		t.Errorf("the streams were %v, and are %v", before, after)
	}
	durablePub(t, n, 300, 310)
	durableSub(t, n, 100, 310, "n >= 0", "--durable", "jobs")
	n.restart()
	durableSub(t, n, 0, 310, "true", "--since", "1h")
}

func durableStreams(t *testing.T, n *node) (names []string) {
	t.Helper()
	for name := range durableJS(t, n).StreamNames(testkit.Context(t)).Name() {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

// durableFingerprint maps each file beneath a folder to its hash.
func durableFingerprint(t *testing.T, folder string) map[string][32]byte {
	t.Helper()
	hashes := map[string][32]byte{}
	testkit.Must(t, filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		hashes[path] = sha256.Sum256(data)
		return err
	}))
	return hashes
}

func TestDamagedOrNewerStoreIsLeftUntouched(t *testing.T) {
	t.Parallel()
	n := serve(t, "--retain", "1h")
	durablePub(t, n, 0, 100)
	durableStop(n)
	refused := func(says string) {
		t.Helper()
		before := durableFingerprint(t, n.data)
		durableFails(t, 1, says, n.args...)
		if !maps.Equal(before, durableFingerprint(t, n.data)) {
			t.Errorf("the broker changed a store that is %s", says)
		}
	}
	folder := filepath.Join(n.data, "jetstream", "$G", "streams", wire.InboxStream)
	for _, c := range []struct {
		file   string
		damage func([]byte) []byte
	}{
		{"msgs/1.blk", func(b []byte) []byte { b[len(b)/2] ^= 1; return b }},
		{"msgs/1.blk", func(b []byte) []byte { b[len(b)-10] ^= 1; return b }},
		{"msgs/1.blk", func(b []byte) []byte { return b[:len(b)/2] }},
		{"msgs/1.blk", func(b []byte) []byte { return make([]byte, len(b)) }},
		{"meta.inf", func(b []byte) []byte { return b[:len(b)/2] }},
	} {
		path := filepath.Join(folder, filepath.FromSlash(c.file))
		sound, err := os.ReadFile(path)
		testkit.Must(t, err)
		testkit.Must(t, os.WriteFile(path, c.damage(bytes.Clone(sound)), 0o600))
		refused("damaged")
		testkit.Must(t, os.WriteFile(path, sound, 0o600))
	}

	// Half a record at the end is what a crash leaves, and is no damage.
	path := filepath.Join(folder, "msgs", "1.blk")
	sound, err := os.ReadFile(path)
	testkit.Must(t, err)
	testkit.Must(t, os.WriteFile(path, append(sound, sound[:30]...), 0o600))
	n.restart()
	durableSub(t, n, 0, 100, "true", "--since", "1h")

	_, err = durableJS(t, n).CreateStream(testkit.Context(t), jetstream.StreamConfig{
		Name: "COPPICE_FUTURE", Metadata: map[string]string{stream.FormatKey: fmt.Sprint(stream.NewestFormat + 1)},
	})
	testkit.Must(t, err)
	durableStop(n)
	refused("newer release")
}

// durableSmallDisk returns a folder on a disk of its own.
func durableSmallDisk(t *testing.T, size string) string {
	t.Helper()
	folder := t.TempDir()
	if out, err := exec.Command("mount", "-t", "tmpfs", "-o", "size="+size, "tmpfs", folder).CombinedOutput(); err != nil {
		t.Skipf("cannot mount a small disk, which takes root: %v: %s", err, out)
	}
	t.Cleanup(func() {
		if out, err := exec.Command("umount", folder).CombinedOutput(); err != nil {
			t.Errorf("unmount the small disk: %v: %s", err, out)
		}
	})
	return folder
}

// durableFill takes all the room on a disk, and returns the function that gives it back.
func durableFill(t *testing.T, disk string) (release func()) {
	t.Helper()
	file, err := os.CreateTemp(disk, "filler")
	testkit.Must(t, err)
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	return func() { testkit.Must(t, os.Remove(file.Name())) }
}

func TestFullDiskRefusesPublishesAndRecovers(t *testing.T) {
	t.Parallel()
	disk := durableSmallDisk(t, "48m")
	n := serve(t, "--retain", "1h", "--data", filepath.Join(disk, "data"))
	succeed(t, "-s", n.url, "interest", "add", "jobs", "n >= 0")
	js, ctx := durableJS(t, n), testkit.Context(t)
	takes := func() {
		t.Helper()
		testkit.Eventually(t, "publishing to resume", func() bool {
			_, err := js.Conn().Request(wire.Inbox, nil, time.Second)
			if err != nil {
				return false
			}
			_, err = js.Publish(ctx, wire.Inbox, nil)
			return err == nil
		})
	}
	durablePub(t, n, 0, 10)
	durableSub(t, n, 0, 5, "n >= 0", "--durable", "jobs")

	release := durableFill(t, disk)
	n.says("refusing publishes")
	testkit.Eventually(t, "a refusal", func() bool {
		answer, err := js.Conn().Request(wire.Inbox, nil, time.Second)
		return err == nil && bytes.Contains(answer.Data, []byte("disk is full"))
	})
	durableFails(t, 1, "disk is full", "-s", n.url, "pub", `{"n":99}`)
	release()
	takes()
	durablePub(t, n, 10, 20)

	// This time a write meets the full disk before the broker can know.
	n.signal(syscall.SIGSTOP)
	release = durableFill(t, disk)
	for range 20 {
		testkit.Must(t, js.Conn().Publish(wire.Inbox, make([]byte, 100<<10)))
	}
	n.signal(syscall.SIGCONT)
	testkit.Eventually(t, "a refusal", func() bool {
		answer, err := js.Conn().Request(wire.Inbox, nil, 100*time.Millisecond)
		return err == nil && bytes.Contains(answer.Data, []byte("not stored"))
	})
	release()
	takes()
	durablePub(t, n, 20, 30)
	durableSub(t, n, 5, 30, "n >= 0", "--durable", "jobs")

	// A broker can also start on a full disk.
	durableStop(n)
	release = durableFill(t, disk)
	n.restart()
	durableFails(t, 1, "disk is full", "-s", n.url, "pub", `{"n":99}`)
	release()
	takes()
	durablePub(t, n, 30, 40)
	durableSub(t, n, 30, 40, "n >= 0", "--durable", "jobs")
	durableSub(t, n, 0, 40, "n >= 0", "--since", "1h")
}
