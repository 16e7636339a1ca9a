package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/badlink"
	"github.com/coppice-mq/coppice/internal/testkit/folders"
)

// object runs `coppice object` against the node, and returns its standard output.
func (n *node) object(args ...string) string {
	n.t.Helper()
	return succeed(n.t, append([]string{"object", "-s", n.url}, args...)...)
}

func (n *node) objectFails(code int, says string, args ...string) {
	n.t.Helper()
	p := start(n.t, append([]string{"object", "-s", n.url}, args...)...)
	if got := p.wait(); got != code || !strings.Contains(p.stderr.String(), says) || p.stdout.String() != "" {
		n.t.Fatalf("%q: exit status %d and %q, want %d and %q", args, got, p.stderr.String(), code, says)
	}
}

func objectWrite(t *testing.T, path string, content []byte) string {
	t.Helper()
	testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	testkit.Must(t, os.WriteFile(path, content, 0o600))
	return path
}

func objectHolds(path string, want []byte) bool {
	got, err := os.ReadFile(path)
	return err == nil && bytes.Equal(got, want)
}

func TestObjectCommands(t *testing.T) {
	t.Parallel()
	work := t.TempDir()
	a := serve(t, "--site", "a")
	b := serve(t, "--site", "b", "--peer", a.url)
	objectWrite(t, filepath.Join(work, "charts", "south", "cork.txt"), []byte("harbour"))
	heard := start(t, "sub", "-s", b.url, "--space", "objects", `name == "charts" && state == "whole"`, "--count", "1")
	heard.says("subscribed")

	b.object("follow", "--label", "example.org/maps", "--to", filepath.Join(work, "mirror"))
	a.object("put", filepath.Join(work, "charts")+"/", "--label", "example.org/maps/coast", "--author", "ada@example.org")
	b.object("get", "charts", "--wait", "-o", filepath.Join(work, "copy"))
	if !objectHolds(filepath.Join(work, "copy/south/cork.txt"), []byte("harbour")) || b.object("get", "charts/south/cork.txt") != "harbour" {
		t.Fatal("the copy differs")
	}
	testkit.Eventually(t, "the mirror", func() bool {
		return objectHolds(filepath.Join(work, "mirror/charts/south/cork.txt"), []byte("harbour"))
	})
	if heard.wait() != 0 || !strings.Contains(heard.stdout.String(), `"author":"ada@example.org"`) {
		t.Fatalf("heard %s", heard.stdout.String())
	}
	b.object("label", "charts", "b.org/liked")
	testkit.Eventually(t, "the author to see reads, a replica and a label", func() bool {
		var listed []client.ObjectInfo
		testkit.Must(t, json.Unmarshal([]byte(a.object("ls", "--json")), &listed))
		return listed[0].Reads == 2 && listed[0].Replicas == 1 && len(listed[0].Labels) == 2
	})
	for command, shows := range map[string]string{"status": "a>b", "ls": "charts/", "labels": "example.org/maps", "authors": "ada@example.org"} {
		if got := b.object(command); !strings.Contains(got, shows) {
			t.Errorf("%s does not show %s:\n%s", command, shows, got)
		}
	}
	if got := succeed(t, "status", "-s", b.url); !strings.Contains(got, "1 object, 0 pending") {
		t.Errorf("status says\n%s", got)
	}

	link, target := filepath.Join(work, "link"), objectWrite(t, filepath.Join(work, "target"), []byte("longer than the object"))
	testkit.Must(t, errors.Join(os.Symlink(target, link), os.Chmod(target, 0o644)))
	b.object("get", "charts/south/cork.txt", "-o", link)
	if _, err := os.Readlink(link); err != nil || !objectHolds(target, []byte("harbour")) {
		t.Fatalf("a link was replaced, and not written through: %v", err)
	}

	if mode := folders.Take(target)["."].Mode; mode != 0o600 {
		t.Fatalf("a private file was written to one with the mode %v", mode)
	}

	b.objectFails(1, "at its home", "rm", "charts")
	b.objectFails(1, "has no object", "get", "absent")
	b.objectFails(1, "no such file", "put", filepath.Join(work, "absent"))
	b.objectFails(2, "--label, --author or --name", "follow")
	b.objectFails(2, "--name", "put", "-")
	a.object("rm", "charts")
	testkit.Eventually(t, "the mirror to empty", func() bool {
		left, err := os.ReadDir(filepath.Join(work, "mirror"))
		return err == nil && len(left) == 0
	})
	b.object("unfollow", "--label", "example.org/maps")
	b.objectFails(1, "no such follow", "unfollow", "--label", "example.org/maps")
}

func TestObjectResumesAcrossCutsAndAKill(t *testing.T) {
	t.Parallel()
	const size = 64 << 20
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(content)
	work := t.TempDir()
	a := serve(t, "--site", "a")
	a.object("put", objectWrite(t, filepath.Join(work, "big"), content), "--label", "x")

	// The link is slow enough for the kill to fall in the middle.
	link := badlink.New(t, a.url).Bandwidth(40 << 20).CutEvery(10 << 20)
	b := serve(t, "--site", "b", "--peer", link.URL())
	b.object("follow", "--label", "x")
	testkit.Eventually(t, "a third of the object", func() bool { return link.Bytes() > size/3 })
	b.restart()
	b.object("get", "big", "--wait", "-o", filepath.Join(work, "copy"))
	if !objectHolds(filepath.Join(work, "copy"), content) {
		t.Fatal("the copy differs")
	}
	// Starting over even once would add a third. What is in flight at six cuts and a kill is far less.
	t.Logf("the link carried %.3f times the object", float64(link.Bytes())/size)
	if link.Bytes() > size*13/10 {
		t.Fatal("more was sent again than can have been in flight")
	}
}

func TestAcknowledgedObjectsSurviveKills(t *testing.T) {
	t.Parallel()
	kills := 3
	if testkit.Long() {
		kills = 50
	}
	contentOf := func(name string, version uint64) string {
		return strings.Repeat(fmt.Sprintf("%s, version %d. ", name, version), 20000)
	}
	ctx, n := testkit.Context(t), serve(t)
	var acknowledged [3]uint64
	for range kills {
		c := n.connect()
		var writers sync.WaitGroup
		stored := make(chan struct{}, 1000)
		for i := range acknowledged {
			writers.Go(func() {
				for name := fmt.Sprint("doc", i); len(stored) < cap(stored)/2; stored <- struct{}{} {
					info, err := c.PutObject(ctx, client.ObjectPut{Name: name}, strings.NewReader(contentOf(name, acknowledged[i]+1)))
					if err != nil {
						return
					}
					acknowledged[i] = info.Version
				}
			})
		}
		testkit.Eventually(t, "some puts", func() bool { return len(stored) >= 9 })
		n.kill()
		c.Close()
		writers.Wait()
		n.restart()

		c = n.connect()
		for i, least := range acknowledged {
			name := fmt.Sprint("doc", i)
			o, err := c.OpenObject(ctx, client.ObjectName{Name: name})
			if err != nil && least == 0 {
				continue
			}
			testkit.Must(t, err)
			var got strings.Builder
			testkit.Must(t, o.Export(&got))
			if acknowledged[i] = o.Info().Version; acknowledged[i] < least || got.String() != contentOf(name, acknowledged[i]) {
				t.Fatalf("version %d of %s was acknowledged, and %d reads %.40q", least, name, acknowledged[i], got.String())
			}
			testkit.Must(t, o.Close())
		}
		c.Close()
	}
}
