package broker

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/folders"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn"
)

// A spiedFolder notes the files that are opened, and calls opened with each.
type spiedFolder struct {
	fs.ReadLinkFS
	names  []string
	opened func(name string, file fs.File) fs.File
}

func spyOn(folder string) *spiedFolder {
	return &spiedFolder{ReadLinkFS: os.DirFS(folder).(fs.ReadLinkFS)}
}

func (s *spiedFolder) Open(name string) (fs.File, error) {
	file, err := s.ReadLinkFS.Open(name)
	if info, _ := s.Lstat(name); err == nil && !info.IsDir() {
		s.names = append(s.names, name)
		if s.opened != nil {
			file = s.opened(name, file)
		}
	}
	return file, err
}

func TestAnObjectPutReadsOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	config := withPasswords(map[string]User{"admin": {Roles: []string{"admin"}}, "ada": {Roles: []string{"publisher"}}})
	b, source, out := startBroker(t, config), t.TempDir(), t.TempDir()
	ada := &objectSite{t: t, Client: connectClient(t, b, passwordOf("ada")...)}
	admin := &objectSite{t: t, Client: connectClient(t, b, passwordOf("admin")...)}
	admin.follow(client.Follow{Name: "doc", To: out})
	at := func(name string) string { return filepath.Join(source, name) }
	for i := range 100 {
		folders.Write(t, at(fmt.Sprintf("d%d/f%02d", i%3, i)), string(objectBytes(byte(i), 10<<10)), 0o644)
	}
	folders.Write(t, at("d1/large"), string(objectBytes(200, 1<<20)), 0o644)
	puts := func(version uint64, reads ...string) client.ObjectInfo {
		t.Helper()
		spy := spyOn(source)
		info := ada.putFolder("doc", spy)
		if info.Version != version || version > 1 && !slices.Equal(spy.names, reads) {
			t.Fatalf("version %d read %q, want version %d and %q", info.Version, spy.names, version, reads)
		}
		return info
	}
	puts(1)

	// The size and the time stay, and only the content tells.
	was, err := os.Stat(at("d1/f49"))
	testkit.Must(t, err)
	folders.Write(t, at("d1/f49"), string(objectBytes(201, 10<<10)), 0o644)
	testkit.Must(t, os.Chtimes(at("d1/f49"), was.ModTime(), was.ModTime()))
	puts(2, "d1/f49")
	testkit.Must(t, os.Remove(at("d0/f00")))
	folders.Write(t, at("d2/new"), "new", 0o600)
	last := puts(3, "d2/new")
	admin.mirrors(source, filepath.Join(out, "doc"))
	if afresh := ada.putFolder("afresh", os.DirFS(source)); afresh.Hash != last.Hash {
		t.Error("the same folder gives another listing when all of it is read")
	}

	// A file that was only touched is read once, and one that came and went changes nothing.
	testkit.Must(t, errors.Join(os.Chmod(at("d1/large"), 0o644), os.WriteFile(at("tmp"), nil, 0o600), os.Remove(at("tmp"))))
	if !puts(3, "d1/large").Unchanged || !puts(3).Unchanged {
		t.Error("the put does not say that nothing has changed")
	}
	if info := ada.putFolder("doc", os.DirFS(source), "x"); info.Version != 4 || info.Unchanged {
		t.Errorf("a new label gave %+v", info)
	}
}

// A growingFile gains a byte whenever it is read.
type growingFile struct {
	fs.File
	path string
}

func (g growingFile) Read(p []byte) (int, error) {
	n, err := g.File.Read(p)
	if info, _ := g.Stat(); n > 1 {
		err = errors.Join(err, os.Truncate(g.path, info.Size()+1))
	}
	return n, err
}

func TestAnObjectIsNeverPutTorn(t *testing.T) {
	t.Parallel()
	a := startObjectSite(t, "a")
	for _, size := range []int{100, 300 << 10} {
		path := filepath.Join(t.TempDir(), "busy")
		folders.Write(t, path, string(objectBytes(1, size)), 0o644)
		spy := spyOn(filepath.Dir(path))
		spy.opened = func(_ string, file fs.File) fs.File { return growingFile{file, path} }
		if _, err := a.PutFolder(testkit.Context(t), client.ObjectPut{Name: "doc"}, spy); err == nil || !strings.Contains(err.Error(), "busy changed while") {
			t.Errorf("a file of %d bytes that kept changing gave %v", size, err)
		}
	}
	a.lists()
}

func TestNothingReplacesAnObjectOnlyWhenAskedTo(t *testing.T) {
	t.Parallel()
	ctx, a := testkit.Context(t), startObjectSite(t, "a")
	a.put("backup", []byte("good"))
	a.putFolder("folder", fstest.MapFS{"marker": {}})
	for _, name := range []string{"backup", "folder"} {
		_, err := a.PutObject(ctx, client.ObjectPut{Name: name}, strings.NewReader(""))
		objectRefused(t, err, wire.CodeConflict, "--allow-empty")
		_, err = a.PutFolder(ctx, client.ObjectPut{Name: name}, fstest.MapFS{"hollow": {Mode: fs.ModeDir}})
		objectRefused(t, err, wire.CodeConflict, "--allow-empty")
		if _, public := errors.AsType[*client.Error](err); !public {
			t.Errorf("the refusal is a %T", err)
		}
	}
	a.lists("backup 1 whole", "folder 1 whole")
	_, err := a.PutObject(ctx, client.ObjectPut{Name: "backup", AllowEmpty: true}, strings.NewReader(""))
	testkit.Must(t, err)
	a.reads("backup", nil)
}

// keeps checks the versions that the site lists.
func (s *objectSite) keeps(name string, want ...uint64) {
	s.t.Helper()
	versions, err := s.ObjectVersions(testkit.Context(s.t), client.ObjectName{Name: name})
	testkit.Must(s.t, err)
	var got []uint64
	for _, v := range versions {
		got = append(got, v.Version)
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("site %s keeps the versions %v of %s, want %v", s.config.Site, got, name, want)
	}
}

func TestOldObjectVersionsAreReadAndRestored(t *testing.T) {
	t.Parallel()
	ctx, a, doc := testkit.Context(t), startObjectSite(t, "a"), client.ObjectName{Name: "doc"}
	b := startObjectSite(t, "b", a.url()).followLabel("x")
	for i := range byte(7) {
		a.put("doc", objectBytes(i+1, 1000), "y")
	}
	a.relabel("doc", []string{"x"}, nil)
	a.restart()
	a.keeps("doc", 8, 7, 6, 5, 4, 3, 2)
	old, err := a.OpenObjectVersion(ctx, doc, 2)
	testkit.Must(t, err)
	if got, err := io.ReadAll(old); err != nil || !bytes.Equal(got, objectBytes(2, 1000)) || old.Info().State != "old" {
		t.Fatalf("version 2 is %+v: %v", old.Info(), err)
	}
	testkit.Must(t, old.Close())
	_, err = a.OpenObjectVersion(ctx, doc, 1)
	objectRefused(t, err, wire.CodeNotFound, "is not kept")

	_, err = a.RestoreObject(ctx, doc, 2)
	testkit.Must(t, err)
	a.keeps("doc", 9, 8, 7, 6, 5, 4, 3)
	b.lists("doc 9 whole")
	b.reads("doc", objectBytes(2, 1000))
	b.keeps("doc", 9)
	_, err = b.OpenObjectVersion(ctx, doc, 8)
	objectRefused(t, err, wire.CodeNotFound, "at its home")
	_, err = b.RestoreObject(ctx, doc, 8)
	objectRefused(t, err, wire.CodeForbidden, "at its home")

	a.config.Objects.KeepVersions = new(1)
	a.restart()
	a.keeps("doc", 9, 8, 7)
	a.remove("doc")
	testkit.Eventually(t, "every version to be collected", func() bool { return a.status().StoredBytes == 0 })
}

func TestOldObjectVersionsGiveWayToTheQuota(t *testing.T) {
	t.Parallel()
	const quota = 3<<20 + 100<<10
	b := startObjectSite(t, "b")
	a := startObjectSiteWith(t, Config{Site: "a", Peers: []string{b.url()}, Objects: odn.Config{Quota: quota}}).followLabel("x")
	for i := range byte(5) {
		a.put("doc", objectBytes(i, 1<<20))
	}
	a.keeps("doc", 5, 4, 3)

	// Nothing is dropped for what cannot fit in any case.
	_, err := a.PutFolder(testkit.Context(t), client.ObjectPut{Name: "huge"}, fstest.MapFS{"x": {Data: objectBytes(9, 3<<20)}})
	objectRefused(t, err, wire.CodeLimit, "objects.quota")
	b.put("huge", objectBytes(9, 3<<20), "x")
	a.waitsFor("no space")
	a.keeps("doc", 5, 4, 3)

	b.put("huge", objectBytes(8, 1<<20))
	a.lists("doc 5 whole", "huge 2 whole")
	a.keeps("doc", 5, 4)
	if held := a.metric("held_bytes"); held > quota {
		t.Fatalf("%.0f bytes are held", held)
	}
}
