package broker

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/folders"
	"github.com/coppice-mq/coppice/internal/wire"
)

func (s *objectSite) putFolder(name string, folder fs.FS, labels ...string) client.ObjectInfo {
	s.t.Helper()
	info, err := s.PutFolder(testkit.Context(s.t), client.ObjectPut{Name: name, Labels: labels}, folder)
	testkit.Must(s.t, err)
	return info
}

// mirrors waits until a copy has all that its source has.
func (s *objectSite) mirrors(source, copied string) {
	s.t.Helper()
	s.settlesOn("", func() string { return folders.Take(copied).Lacks(folders.Take(source)) })
}

func TestObjectFoldersKeepModesTimesAndLinks(t *testing.T) {
	t.Parallel()
	ctx, source, out := testkit.Context(t), t.TempDir(), t.TempDir()
	folders.Write(t, filepath.Join(source, "private/key"), "secret", 0o600)
	folders.Write(t, filepath.Join(source, "run"), "#!/bin/sh", 0o755)
	folders.Write(t, filepath.Join(source, "large"), string(objectBytes(1, 700<<10)), 0o666)
	folders.Write(t, filepath.Join(source, "empty"), "", 0o444)
	testkit.Must(t, errors.Join(
		os.Chmod(filepath.Join(source, "private"), 0o700), os.Chmod(source, 0o750), os.Mkdir(filepath.Join(source, "none"), 0o711),
		os.Symlink("private/key", filepath.Join(source, "link")), os.Symlink("/nowhere", filepath.Join(source, "dangling")),
		os.Chtimes(filepath.Join(source, "run"), time.Time{}, time.Unix(0, 0)),
	))
	a := startObjectSite(t, "a")
	b := startObjectSite(t, "b", a.url()).follow(client.Follow{Label: "x", To: out})
	a.putFolder("doc", os.DirFS(source), "x")
	b.mirrors(source, filepath.Join(out, "doc"))

	save := func(name, to string) {
		o, err := b.OpenObject(ctx, client.ObjectName{Name: name})
		testkit.Must(t, err)
		testkit.Must(t, errors.Join(o.Save(to), o.Close()))
	}
	save("doc", filepath.Join(out, "saved"))
	b.mirrors(source, filepath.Join(out, "saved"))
	testkit.Must(t, os.Mkdir(filepath.Join(out, "empty"), 0o755))
	save("doc", filepath.Join(out, "empty"))
	if lack := folders.Take(filepath.Join(out, "empty")).Undated().Lacks(folders.Take(source).Undated()); lack != "" {
		t.Error(lack)
	}
	save("doc/private/key", filepath.Join(out, "saved-key"))
	b.mirrors(filepath.Join(source, "private/key"), filepath.Join(out, "saved-key"))
	_, err := b.get("doc/link")
	objectRefused(t, err, wire.CodeConflict, `a link to "private/key"`)

	key, err := os.Open(filepath.Join(source, "private/key"))
	testkit.Must(t, err)
	defer key.Close()
	_, err = a.PutObject(ctx, client.ObjectPut{Name: "key", Labels: []string{"x"}}, key)
	testkit.Must(t, err)
	b.mirrors(key.Name(), filepath.Join(out, "key"))
}

func TestAnObjectMirrorRemovesOnlyWhatItWrote(t *testing.T) {
	t.Parallel()
	source, out := t.TempDir(), t.TempDir()
	folders.Write(t, filepath.Join(source, "sub/theirs"), "1", 0o644)
	a := startObjectSite(t, "a")
	b := startObjectSite(t, "b", a.url()).follow(client.Follow{Label: "x", To: out}).follow(client.Follow{Label: "other", To: out})
	testkit.Must(t, os.Mkdir(filepath.Join(out, "above"), 0o755))
	for _, name := range []string{"next", "removed", "unlabelled", "above/made/doc"} {
		a.putFolder(name, os.DirFS(source), "x")
		b.mirrors(source, filepath.Join(out, name))
	}
	names := []string{"next", "removed", "unlabelled"}
	for _, name := range names {
		folders.Write(t, filepath.Join(out, name, "sub/mine"), "mine", 0o600)
	}
	b.restart()
	testkit.Must(t, os.Rename(filepath.Join(source, "sub"), filepath.Join(source, "moved")))
	a.putFolder("next", os.DirFS(source))
	a.remove("removed")
	a.remove("above/made/doc")
	a.relabel("unlabelled", nil, []string{"x"})
	for _, name := range names {
		objectFileGoes(t, filepath.Join(out, name, "sub/theirs"))
		objectFileHolds(t, filepath.Join(out, name, "sub/mine"), "mine")
	}
	objectFileGoes(t, filepath.Join(out, "above/made"))
	b.mirrors(source, filepath.Join(out, "next"))

	// An object comes back to the folder that the user's file has kept.
	a.putFolder("removed", os.DirFS(source), "x")
	b.mirrors(source, filepath.Join(out, "removed"))

	// The end of a follow takes nothing away, also while another goes to the same folder.
	before := folders.Take(out)
	_, err := b.Unfollow(testkit.Context(t), client.Follow{Label: "x"})
	testkit.Must(t, err)
	testkit.Eventually(t, "the site to hold nothing", func() bool { return b.status().StoredBytes == 0 })
	if lack := folders.Take(out).Lacks(before); lack != "" || !before["above"].Mode.IsDir() || len(b.status().Problems) > 0 {
		t.Fatal(lack, before, b.status().Problems)
	}
}

func TestAnObjectMirrorIsRepairedAndKeepsEdits(t *testing.T) {
	t.Parallel()
	source, out := t.TempDir(), filepath.Join(t.TempDir(), "out")
	for _, name := range []string{"edited.txt", "deleted", "opened", "sub/x"} {
		folders.Write(t, filepath.Join(source, name), name, 0o600)
	}
	a := startObjectSite(t, "a").follow(client.Follow{Name: "doc", To: out})
	copied := filepath.Join(out, "doc")
	a.putFolder("doc", os.DirFS(source))
	a.mirrors(source, copied)

	folders.Write(t, filepath.Join(copied, "edited.txt"), "my edit", 0o600)
	testkit.Must(t, errors.Join(
		os.Remove(filepath.Join(copied, "deleted")), os.RemoveAll(filepath.Join(copied, "sub")), os.Chmod(filepath.Join(copied, "opened"), 0o666),
	))
	a.mirrors(source, copied)
	testkit.Eventually(t, "the conflict to be shown", func() bool { return a.status().ConflictCount == 1 })
	a.restart()
	testkit.Eventually(t, "the conflict to be shown again", func() bool { return a.status().ConflictCount == 1 })
	conflict := a.status().Conflicts[0]
	if !strings.HasPrefix(conflict, filepath.Join(copied, "edited.conflict-")) || filepath.Ext(conflict) != ".txt" {
		t.Fatalf("the conflict copy is %s", conflict)
	}
	objectFileHolds(t, conflict, "my edit")

	testkit.Must(t, os.Rename(out, out+"-moved"))
	a.mirrors(source, copied)
	testkit.Eventually(t, "the conflict to go", func() bool { return a.status().ConflictCount == 0 })
}
