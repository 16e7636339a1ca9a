package mirror

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/folders"
)

// A version is a tree with its content, which fails once it has been asked for failAfter files.
type version struct {
	*Tree
	*bytes.Reader
	failAfter int
}

func (v *version) MoveTo(position int64) {
	v.failAfter--
	_, _ = v.Seek(position, io.SeekStart)
}

func (v *version) Read(p []byte) (int, error) {
	if v.failAfter == 0 {
		return 0, errors.New("the content is cut off")
	}
	return v.Reader.Read(p)
}

func versionOf(t *testing.T, folder fs.FS) *version {
	t.Helper()
	scan, err := object.ScanFolder(folder, nil)
	testkit.Must(t, err)
	var content []byte
	for _, f := range scan.Files {
		if f.Regular() {
			data, err := fs.ReadFile(folder, f.Path)
			testkit.Must(t, err)
			content = append(content, data...)
		}
	}
	listing, err := (&object.Listing{Folder: true, Attributes: scan.Top, Files: scan.Files}).WithHashes(bytes.NewReader(content))
	testkit.Must(t, err)
	return &version{Tree: NewTree(listing), Reader: bytes.NewReader(content)}
}

var long = time.Date(2001, 2, 3, 4, 5, 6, 7, time.UTC)

func file(content string, mode fs.FileMode) *fstest.MapFile {
	return &fstest.MapFile{Data: []byte(content), Mode: mode, ModTime: long}
}

// A copyAt keeps what a caller of Sync must.
type copyAt struct {
	t    *testing.T
	job  Job
	path string
}

func newCopy(t *testing.T) *copyAt {
	root, err := os.OpenRoot(t.TempDir())
	testkit.Must(t, err)
	t.Cleanup(func() {
		root.Close()
		for name, e := range folders.Take(root.Name()) {
			if e.Mode.IsDir() {
				_ = os.Chmod(filepath.Join(root.Name(), name), 0o700)
			}
		}
	})
	return &copyAt{t, Job{Root: root, Name: "doc"}, filepath.Join(root.Name(), "doc")}
}

func (c *copyAt) try(v *version) (Report, error) {
	var now []*Tree
	c.job.Want, c.job.Content = nil, nil
	if v != nil {
		c.job.Want, c.job.Content, now = v.Tree, v, []*Tree{v.Tree}
		if !slices.Contains(c.job.Written, v.Tree) {
			c.job.Written = append(c.job.Written, v.Tree)
		}
	}
	report, err := Sync(c.t.Context(), c.job)
	c.job.Conflicts = report.Conflicts
	if err == nil {
		c.job.Written = now
	}
	return report, err
}

func (c *copyAt) sync(v *version) Report {
	c.t.Helper()
	report, err := c.try(v)
	testkit.Must(c.t, err)
	return report
}

func (c *copyAt) at(name string) string { return filepath.Join(c.path, name) }

// holds compares all files and links, each spelled NAME=CONTENT, with a conflict copy's mark as "!".
func (c *copyAt) holds(want string) {
	c.t.Helper()
	var got []string
	for name, e := range folders.Take(c.path) {
		parts := strings.Split(name, "/")
		for i, part := range parts {
			parts[i] = conflictMark.ReplaceAllString(part, "!$2")
		}
		if !e.Mode.IsDir() {
			got = append(got, strings.Join(parts, "/")+"="+e.Content)
		}
	}
	slices.Sort(got)
	if strings.Join(got, " ") != want {
		c.t.Fatalf("it holds %s\nwant     %s", strings.Join(got, " "), want)
	}
}

func TestOnlyWhatChangedIsWritten(t *testing.T) {
	c := newCopy(t)
	source := fstest.MapFS{"same": file("1", 0o644), "edited": file("2", 0o644), "locked": file("3", 0o644), "gone/deep": file("4", 0o644)}
	c.sync(versionOf(t, source))
	before, _ := os.Stat(c.at("locked"))
	folder, _ := os.Stat(c.path)
	source["edited"], source["locked"] = file("5", 0o644), file("3", 0o400)
	delete(source, "gone/deep")
	next := versionOf(t, source)
	if wrote := c.sync(next).Wrote + c.sync(next).Wrote; wrote != 1 {
		t.Errorf("%d files were written", wrote)
	}
	c.holds("edited=5 locked=3 same=1")
	after, _ := os.Stat(c.at("locked"))
	folderAfter, _ := os.Stat(c.path)
	if !os.SameFile(before, after) || after.Mode() != 0o400 || !os.SameFile(folder, folderAfter) {
		t.Errorf("a file whose mode changed, or the folder, was made anew: %v", after.Mode())
	}
	c.sync(nil)
	if left := folders.Take(c.job.Root.Name()); len(left) != 1 {
		t.Errorf("%v is left", left)
	}
}

func TestTheUsersFilesStay(t *testing.T) {
	c := newCopy(t)
	c.sync(versionOf(t, fstest.MapFS{
		"a.txt": file("1", 0o644), "dropped": file("2", 0o644), "sub/x": file("3", 0o644), "sly": file("4", 0o644), "kind/y": file("5", 0o644),
	}))
	for _, name := range []string{"a.txt", "dropped", "sub/mine", "new", "kind/mine"} {
		folders.Write(t, c.at(name), "u", 0o600)
	}
	// This edit leaves the size, the mode and the time as they were.
	testkit.Must(t, errors.Join(os.WriteFile(c.at("sly"), []byte("u"), 0), os.Chtimes(c.at("sly"), long, long)))
	next := versionOf(t, fstest.MapFS{"a.txt": file("6", 0o644), "new": file("7", 0o644), "sly": file("8", 0o644), "kind": file("9", 0o644)})
	if report := c.sync(next); len(report.Kept) != 4 || len(report.Conflicts) != 4 {
		t.Errorf("%+v", report)
	}
	c.holds("a!.txt=u a.txt=6 dropped=u kind!/mine=u kind=9 new!=u new=7 sly!=u sly=8 sub/mine=u")
	c.job.Conflicts = nil
	if report := c.sync(next); len(report.Kept) != 0 || len(report.Conflicts) != 4 {
		t.Errorf("with no memory of them, it finds %+v", report)
	}
	c.sync(nil)
	c.holds("a!.txt=u dropped=u kind!/mine=u new!=u sly!=u sub/mine=u")
}

func TestALinkIsNeverWrittenThrough(t *testing.T) {
	c, outside := newCopy(t), t.TempDir()
	folders.Write(t, filepath.Join(outside, "x"), "1", 0o666)
	before := folders.Take(outside)
	source := fstest.MapFS{
		"out/x": file("1", 0o600), "in/x": file("1", 0o600), "file": file("1", 0o600), "other/x": file("1", 0o644), "gone/x": file("1", 0o644),
		"later": file(outside, fs.ModeSymlink),
	}
	c.sync(versionOf(t, source))
	for name, target := range map[string]string{"out": outside, "gone": outside, "in": "other", "file": filepath.Join(outside, "x")} {
		testkit.Must(t, errors.Join(os.RemoveAll(c.at(name)), os.Symlink(target, c.at(name))))
	}
	delete(source, "later")
	delete(source, "gone/x")
	source["later/x"], source["in/x"] = file("2", 0o600), file("2", 0o600)
	c.sync(versionOf(t, source))
	c.holds(strings.ReplaceAll("file!=@/x file=1 gone=@ in!=other in/x=2 later/x=2 other/x=1 out!=@ out/x=1", "@", outside))

	c.job.Name = "doc/gone/inner"
	if _, err := c.try(versionOf(t, source)); !errors.Is(err, ErrNoFolder) {
		t.Errorf("a link above the object gave %v", err)
	}
	if after := folders.Take(outside); after.Lacks(before) != "" || len(after) != len(before) {
		t.Errorf("outside there is %v", after)
	}
}

func TestReadOnlyFoldersAndUnreadableFilesAreKeptInStep(t *testing.T) {
	c := newCopy(t)
	for _, content := range []string{"1", "2"} {
		c.sync(versionOf(t, fstest.MapFS{
			".": file("", fs.ModeDir|0o555), "sub": file("", fs.ModeDir|0o500), "sub/x": file(content, 0o200),
			"sub/" + content: file("", 0o444), "run": file(content, fs.ModeSetuid|fs.ModeSetgid|0o755),
		}))
		got := folders.Take(c.path)
		if len(got) != 5 || got["."].Mode != fs.ModeDir|0o555 || got["sub"].Mode != fs.ModeDir|0o500 || got["sub"].Modified != long ||
			got["sub/x"].Mode != 0o200 || got["run"].Mode != 0o755 {
			t.Fatalf("it holds %v", got)
		}
	}
	c.sync(nil)
	c.holds("")
}

// Each of these is what a kill leaves between two steps of replacing a file.
func TestAReplacementThatWasCutShortIsFinished(t *testing.T) {
	for _, state := range []struct{ name, part, aside, want string }{
		{"old", "ne", "", "x=new"},
		{"old", "", "new", "x=new"},
		{"edit", "", "new", "x!=edit x=new"},
		{"new", "", "old", "x=new"},
		{"new", "", "edit", "x!=edit x=new"},
		{"", "new", "edit", "x!=edit x=new"},
	} {
		for _, alone := range []bool{false, true} {
			c := newCopy(t)
			versionWith := func(content string) *version {
				v := versionOf(t, fstest.MapFS{"x": file(content, 0o644)})
				if alone {
					c.job.Name, v.Tree = "doc/x", &Tree{v.top.children[0]}
				}
				return v
			}
			c.sync(versionWith("old"))
			testkit.Must(t, os.Remove(c.at("x")))
			for name, content := range map[string]string{"x": state.name, new(pass).partName("x"): state.part, asideName("x"): state.aside} {
				if content != "" {
					folders.Write(t, c.at(name), content, 0o644)
				}
			}
			c.sync(versionWith("new"))
			c.holds(state.want)
		}
	}
}

func TestNamesThatTheFileSystemTakesForOneDoNotOverwriteEachOther(t *testing.T) {
	for _, twin := range []string{"\u00d6ak", "o\u0308ak"} {
		c := newCopy(t)
		source := fstest.MapFS{"\u00f6ak": file("1", 0o644)}
		c.sync(versionOf(t, source))
		// Such a file system finds the one file under both names, as any does for a hard link.
		if err := os.Link(c.at("\u00f6ak"), c.at(twin)); !errors.Is(err, fs.ErrExist) {
			testkit.Must(t, err)
		}
		source[twin] = file("2", 0o644)
		next := versionOf(t, source)
		for range 2 {
			report, err := c.try(next)
			if err == nil || !strings.Contains(err.Error(), twin+": this file system takes it for") || report.Wrote+len(report.Kept) > 0 {
				t.Errorf("it did %+v, and said %v", report, err)
			}
		}
	}
}

func TestContentThatIsNotAsListedIsNotPutInPlace(t *testing.T) {
	c := newCopy(t)
	c.sync(versionOf(t, fstest.MapFS{"x": file("1", 0o644)}))
	next := versionOf(t, fstest.MapFS{"x": file("2", 0o644)})
	next.Reader = bytes.NewReader([]byte("3"))
	if _, err := c.try(next); err == nil || !strings.Contains(err.Error(), "does not have the hash") {
		t.Errorf("it said %v", err)
	}
	c.holds("x=1")
}

func TestSaveReplacesFilesAndRemovesNothing(t *testing.T) {
	c, outside := newCopy(t), t.TempDir()
	source := fstest.MapFS{"key": file("1", 0o600), "sub/x": file("2", 0o644), "y": file("3", 0o644), "bare": {Data: []byte("4")}}
	cut := versionOf(t, source)
	cut.failAfter = 3
	if _, err := Save(c.job.Root, "doc", cut.Tree, cut); err == nil || len(folders.Take(c.job.Root.Name())) != 1 {
		t.Fatalf("a new folder that was cut short gave %v, and left %v", err, folders.Take(c.job.Root.Name()))
	}
	for _, name := range []string{"key", "mine", "y/mine"} {
		folders.Write(t, c.at(name), "u", 0o644)
	}
	folders.Write(t, c.at("bare"), "u", 0o600)
	testkit.Must(t, os.Symlink(outside, c.at("sub")))
	inside, err := os.OpenRoot(c.path)
	testkit.Must(t, err)
	defer inside.Close()
	whole := versionOf(t, source)
	if kept, err := Save(inside, ".", whole.Tree, whole); err != nil || len(kept) != 2 {
		t.Fatalf("it kept %v: %v", kept, err)
	}
	c.holds("bare=4 key=1 mine=u sub!=" + outside + " sub/x=2 y!/mine=u y=3")
	if got := folders.Take(c.path); got["key"].Mode != 0o600 || got["key"].Modified != long || got["bare"].Mode != 0o600 {
		t.Errorf("it holds %v", got)
	}
}

func TestAConflictCopyOfALongNameFits(t *testing.T) {
	for _, name := range []string{strings.Repeat("\u00e9", 125) + ".txt", "a." + strings.Repeat("b", 250), ".profile"} {
		if got := conflictName(name, long, 12); object.CheckName(got) != nil || !conflictMark.MatchString(got) || got[0] != name[0] {
			t.Errorf("%s becomes %s", name, got)
		}
	}
}
