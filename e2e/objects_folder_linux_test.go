package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/folders"
)

// objectConverges waits until a copy has all that want describes.
func objectConverges(t *testing.T, copied string, want folders.Snapshot) {
	t.Helper()
	var lack string
	defer func() {
		if lack != "" {
			t.Logf("in %s, %s", copied, lack)
		}
	}()
	testkit.Eventually(t, "the copy to converge", func() bool {
		got := folders.Take(copied)
		if want["."].Modified.IsZero() {
			got = got.Undated()
		}
		lack = got.Lacks(want)
		return lack == ""
	})
}

// Both ends edit, rename, delete and change the kinds of entries, and both brokers are killed at any moment.
func TestAMirrorConvergesThroughEditsAndKills(t *testing.T) {
	t.Parallel()
	seeds, rounds := uint64(1), 16
	if testkit.Long() {
		seeds, rounds = 10, 40
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random, out, outside := rand.New(rand.NewPCG(seed, 0)), t.TempDir(), t.TempDir()
			home := &folders.Editor{Folder: t.TempDir(), Random: rand.New(rand.NewPCG(seed, 1)), Mark: "home", Outside: outside}
			user := &folders.Editor{Folder: filepath.Join(out, "doc"), Random: rand.New(rand.NewPCG(seed, 2)), Mark: "user", Outside: outside, Careful: true}
			a := serve(t, "--site", "a")
			b := serve(t, "--site", "b", "--peer", a.url)
			b.object("follow", "--name", "doc", "--to", out)
			for round := range rounds {
				for range 8 {
					home.Change()
				}
				// These make each version take a while to write, and show how far it has come. The user leaves them alone.
				const bulk = 40
				for i := range bulk {
					folders.Write(t, filepath.Join(home.Folder, "bulk", fmt.Sprintf("%02d", i)), fmt.Sprint("round ", round), 0o644)
				}
				c := a.connect()
				_, err := c.PutFolder(testkit.Context(t), client.ObjectPut{Name: "doc"}, os.DirFS(home.Folder))
				testkit.Must(t, err)
				c.Close()
				if random.IntN(6) == 0 {
					a.restart()
				}
				reached := filepath.Join(user.Folder, "bulk", fmt.Sprintf("%02d", random.IntN(bulk)))
				for began := time.Now(); !objectHolds(reached, fmt.Append(nil, "round ", round)); time.Sleep(200 * time.Microsecond) {
					if time.Since(began) > testkit.Patience {
						t.Fatalf("%s is never written", reached)
					}
				}
				killed := random.IntN(3) > 0
				if killed {
					b.kill()
				}
				for range 4 {
					user.Change()
				}
				if killed {
					b.restart()
				}
			}
			want := folders.Take(home.Folder)
			objectConverges(t, user.Folder, want)
			testkit.Eventually(t, "nothing half done to be left", func() bool {
				for name := range folders.Take(user.Folder) {
					if object.Temporary(filepath.Base(name)) && !strings.HasPrefix(name, "moved-") && want[filepath.Dir(name)].Mode.IsDir() {
						return false
					}
				}
				return true
			})
			got := folders.Take(user.Folder)
			user.Check(t, got)
			if bulk := got.Find("round "); len(bulk) != 40 {
				t.Errorf("the broker took files of its own for the user's: %q", bulk)
			}
			a.object("rm", "doc")
			testkit.Eventually(t, "the object's files to go", func() bool { return folders.Take(user.Folder).Find("round ") == nil })
			testkit.Eventually(t, "the mirror to let go", func() bool { return strings.Contains(b.object("status"), " 0 B stored") })
			user.Check(t, folders.Take(user.Folder))
			if got := folders.Take(outside); len(got) != 1 {
				t.Errorf("outside there is %v", got)
			}
		})
	}
}

// With COPPICE_LONG=1 it is the whole tree.
func TestGoSourceCrossesThreeSites(t *testing.T) {
	t.Parallel()
	root, err := exec.Command("go", "env", "GOROOT").Output()
	testkit.Must(t, err)
	source, err := filepath.EvalSymlinks(filepath.Join(strings.TrimSpace(string(root)), "src"))
	testkit.Must(t, err)
	if !testkit.Long() {
		source = filepath.Join(source, "go")
	}
	a := serve(t, "--site", "a")
	b := serve(t, "--site", "b", "--peer", a.url)
	c := serve(t, "--site", "c", "--peer", b.url)
	outs := []string{t.TempDir(), t.TempDir()}
	t.Cleanup(func() { // a toolchain in the module cache is read-only
		b.kill()
		c.kill()
		_ = exec.Command("chmod", append([]string{"-R", "u+w"}, outs...)...).Run()
	})
	b.object("follow", "--name", "go", "--to", outs[0])
	c.object("follow", "--name", "go", "--to", outs[1])
	a.object("put", source, "--name", "go")
	want := folders.Take(source)
	for _, out := range outs {
		copied := filepath.Join(out, "go")
		testkit.Eventually(t, "the folder to be finished", func() bool {
			info, err := os.Stat(copied)
			return err == nil && info.ModTime().Equal(want["."].Modified)
		})
		if lack := folders.Take(copied).Lacks(want); lack != "" {
			t.Error(lack)
		}
		if differences, err := exec.Command("diff", "-r", source, copied).CombinedOutput(); err != nil {
			t.Errorf("diff -r: %v: %.1000s", err, differences)
		}
	}
}

func TestPutWatchKeepsAFolderPublished(t *testing.T) {
	t.Parallel()
	source, out := filepath.Join(t.TempDir(), "notes"), t.TempDir()
	at := func(name string) string { return filepath.Join(source, name) }
	folders.Write(t, at("first"), "1", 0o644)
	a := serve(t)
	a.object("follow", "--name", "notes", "--to", out)
	watch := start(t, "object", "-s", a.url, "put", source, "--watch", "--exclude", "*.swp")
	watch.says("watching")
	converges := func() {
		t.Helper()
		want := folders.Take(source).Undated()
		delete(want, "left.swp")
		objectConverges(t, filepath.Join(out, "notes"), want)
	}

	folders.Write(t, at("left.swp"), "x", 0o644)
	folders.Write(t, at("new/deep/file"), "2", 0o600)
	converges()
	testkit.Must(t, os.Rename(at("new"), at("moved")))
	converges()
	folders.Write(t, at("moved/deep/file"), "3", 0o600)
	converges()

	folders.Write(t, at("Icon\r"), "", 0o644)
	watch.says("cannot travel")
	testkit.Must(t, os.Rename(at("Icon\r"), at("Icon")))
	converges()

	a.kill()
	folders.Write(t, at("first"), "while the broker is down", 0o644)
	a.restart()
	converges()
	watch.signal(syscall.SIGINT)
	if _, err := os.Stat(filepath.Join(out, "notes/left.swp")); err == nil || watch.wait() != 0 {
		t.Errorf("the excluded file gives %v, and the command ends with %d", err, watch.wait())
	}
}

func TestObjectPutRefusesAndVersionsRestore(t *testing.T) {
	t.Parallel()
	a, source := serve(t), t.TempDir()
	for _, name := range []string{"fine", "Icon\r", "sub/caf\xe9/\xe9t\xe9"} {
		folders.Write(t, filepath.Join(source, name), "x", 0o644)
	}
	testkit.Must(t, syscall.Mkfifo(filepath.Join(source, "pipe"), 0o600))
	a.objectFails(1, `"Icon\r" holds a control character
  "pipe" is a socket, a pipe or a device
  "sub/caf\xe9" is not valid UTF-8
  "sub/caf\xe9/\xe9t\xe9" is not valid UTF-8`, "put", source)
	a.objectFails(2, "not a glob", "put", source, "--exclude", "[")
	a.object("put", source, "--name", "doc", "--exclude", "Icon?", "--exclude", "caf?", "--exclude", "pipe")

	a.object("put", filepath.Join(source, "fine"), "--name", "backup.sql")
	a.objectFails(1, "--allow-empty", "put", "-", "--name", "backup.sql")
	a.object("put", "-", "--name", "backup.sql", "--allow-empty")
	if got := a.object("versions", "backup.sql"); strings.Count(got, "\n") != 3 || a.object("get", "backup.sql", "--version", "1") != "x" {
		t.Fatalf("the versions are\n%s", got)
	}
	a.objectFails(2, "--version", "restore", "backup.sql")
	a.object("restore", "backup.sql", "--version", "1")
	if got := a.object("get", "backup.sql"); got != "x" {
		t.Fatalf("it reads %q", got)
	}
}
