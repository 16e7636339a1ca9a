package broker

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"testing/iotest"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/odn"
)

func TestObjectsAreStoredOnceAndCollected(t *testing.T) {
	t.Parallel()
	ctx, a := testkit.Context(t), startObjectSite(t, "a")
	a.lists()
	for name := range a.broker.node.Store.JS.StreamNames(ctx).Name() {
		if strings.Contains(name, "OBJECT") {
			t.Fatalf("a site without objects has the stream %s", name)
		}
	}

	content := objectBytes(1, 2<<20)
	first, second := a.put("one", content), a.put("two", content)
	a.put("empty", nil)
	if stored := a.status().StoredBytes; first.Hash != second.Hash || stored > 2<<20+4096 {
		t.Fatalf("the same content has hashes %s and %s, and takes %d bytes", first.Hash, second.Hash, stored)
	}
	a.remove("one")
	a.restart()
	a.lists("empty 1 whole", "two 1 whole")
	a.reads("empty", nil)

	// A reader keeps its version through a deletion.
	open, err := a.OpenObject(ctx, client.ObjectName{Name: "two"})
	testkit.Must(t, err)
	a.remove("two")
	a.remove("empty")
	testkit.Must(t, iotest.TestReader(io.NewSectionReader(objectAt{open}, 1<<20, 100), content[1<<20:][:100]))
	var all bytes.Buffer
	if err := open.Export(&all); err != nil || !bytes.Equal(all.Bytes(), content) {
		t.Fatalf("read %d bytes of a deleted version: %v", all.Len(), err)
	}
	testkit.Must(t, open.Close())
	chunks, err := a.broker.node.Store.JS.Stream(ctx, "COPPICE_OBJECT_CHUNKS")
	testkit.Must(t, err)
	testkit.Eventually(t, "the chunks to be collected", func() bool {
		info, err := chunks.Info(ctx)
		return err == nil && info.State.Msgs == 0
	})
	if again := a.put("one", []byte("back")); again.Version != 3 {
		t.Fatalf("after a put and a deletion, the version is %d", again.Version)
	}
}

type objectAt struct{ io.ReadSeeker }

func (o objectAt) ReadAt(p []byte, offset int64) (int, error) {
	if _, err := o.Seek(offset, io.SeekStart); err != nil {
		return 0, err
	}
	return io.ReadFull(o, p)
}

func TestObjectNamesAreKeptApartOrRefused(t *testing.T) {
	t.Parallel()
	a, out := startObjectSite(t, "a"), filepath.Join(t.TempDir(), "out")
	b := startObjectSite(t, "b", a.url()).follow(client.Follow{Label: "x", To: out})
	names := []string{"\u00f6", "o\u0308", "Oak", "oak", "a/b.c *", ">", strings.Repeat("n", 150) + "/" + strings.Repeat("m", 149)}
	for _, name := range names {
		a.put(name, []byte(name), "x")
	}
	for _, name := range names {
		b.reads(name, []byte(name))
		objectFileHolds(t, filepath.Join(out, name), name)
	}
	for _, name := range []string{"../x", "a/../../x", "/etc/x", "", "a//b", "a/", ".", "a\x00b", "a\nb", "\xff", strings.Repeat("n", 300)} {
		if _, err := a.PutObject(testkit.Context(t), client.ObjectPut{Name: name}, strings.NewReader("x")); err == nil {
			t.Errorf("the name %q was taken", name)
		}
	}
	err := wire.Call(testkit.Context(t), connectStock(t, a.broker), wire.ObjectBegin, wire.ObjectPut{Name: "../x"}, nil)
	objectRefused(t, err, wire.CodeBadRequest, "lead out of a folder")
	if beside, _ := os.ReadDir(filepath.Dir(out)); len(beside) != 1 {
		t.Fatalf("something was written beside the folder: %v", beside)
	}
}

func objectFileHolds(t *testing.T, path, want string) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("%s to hold %.40q", path, want), func() bool {
		got, err := os.ReadFile(path)
		return err == nil && string(got) == want
	})
}

func objectFileGoes(t *testing.T, path string) {
	t.Helper()
	testkit.Eventually(t, path+" to go", func() bool {
		_, err := os.Lstat(path)
		return errors.Is(err, os.ErrNotExist)
	})
}

func TestObjectUploadsThatAreNotWholeLeaveNothing(t *testing.T) {
	t.Parallel()
	ctx, a := testkit.Context(t), startObjectSiteWith(t, Config{Objects: odn.Config{Quota: 2 << 20}})
	cut := io.MultiReader(bytes.NewReader(objectBytes(1, 1<<20)), iotest.ErrReader(io.ErrUnexpectedEOF))
	if _, err := a.PutObject(ctx, client.ObjectPut{Name: "cut"}, cut); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("a source that was cut short gave %v", err)
	}
	_, err := a.PutObject(ctx, client.ObjectPut{Name: "large"}, bytes.NewReader(objectBytes(2, 3<<20)))
	objectRefused(t, err, wire.CodeLimit, "objects.quota")

	nc := connectStock(t, a.broker)
	for listing, says := range map[string]string{
		`{"folder":true,"files":[{"path":"../x","size":0}]}`:                          "lead out of a folder",
		`{"chunks":[{"hash":"` + strings.Repeat("ab", 32) + `","size":5}]}`:           "never written",
		`{"folder":true,"files":[{"path":"a","size":0},{"path":"a/b","size":0}]}`:     "beneath the file",
		`{"chunks":[{"hash":"` + strings.Repeat("ab", 32) + `","size":-1}]} not JSON`: "not valid",
	} {
		var lease wire.ObjectBegun
		testkit.Must(t, wire.Call(ctx, nc, wire.ObjectBegin, wire.ObjectPut{Name: "bad"}, &lease))
		_, err := nc.RequestWithContext(ctx, wire.ObjectWrite, []byte(lease.Lease+"\n"+listing))
		testkit.Must(t, err)
		err = wire.Call(ctx, nc, wire.ObjectCommit, wire.ObjectListed{Lease: lease.Lease, Chunks: []object.Ref{object.RefOf([]byte(listing))}}, nil)
		objectRefused(t, err, wire.CodeBadRequest, says)
		testkit.Must(t, wire.Call(ctx, nc, wire.ObjectRelease, wire.ObjectDone{Lease: lease.Lease}, nil))
	}
	a.lists()
	testkit.Eventually(t, "the uploads to be collected", func() bool { return a.status().StoredBytes == 0 })
}

func TestObjectsFollowedToAFolder(t *testing.T) {
	t.Parallel()
	ctx, out, outside := testkit.Context(t), t.TempDir(), t.TempDir()
	testkit.Must(t, os.WriteFile(filepath.Join(out, "mine"), []byte("not yours"), 0o600))
	testkit.Must(t, os.Symlink(outside, filepath.Join(out, "link")))
	a := startObjectSite(t, "a")
	b := startObjectSite(t, "b", a.url()).follow(client.Follow{Label: "x", To: out})

	putFolder := func(folder fstest.MapFS) {
		_, err := a.PutFolder(ctx, client.ObjectPut{Name: "maps/charts", Labels: []string{"x"}}, folder)
		testkit.Must(t, err)
	}
	putFolder(fstest.MapFS{"old": {Data: []byte("1")}, "deep/run": {Data: []byte("2"), Mode: 0o755}, "none": {Mode: os.ModeDir}})
	objectFileHolds(t, filepath.Join(out, "maps/charts/deep/run"), "2")
	if run, err := os.Stat(filepath.Join(out, "maps/charts/deep/run")); err != nil || run.Mode()&0o100 == 0 {
		t.Fatalf("a program is no longer one: %v", err)
	}
	testkit.Eventually(t, "the empty folder", func() bool {
		_, err := os.ReadDir(filepath.Join(out, "maps/charts/none"))
		return err == nil
	})
	b.reads("maps/charts/deep/run", []byte("2"))

	b.restart()
	putFolder(fstest.MapFS{"new": {Data: []byte("3")}})
	objectFileHolds(t, filepath.Join(out, "maps/charts/new"), "3")
	objectFileGoes(t, filepath.Join(out, "maps/charts/old"))
	a.remove("maps/charts")
	objectFileGoes(t, filepath.Join(out, "maps"))

	a.put("mine", []byte("theirs"), "x")
	b.hasProblem("was not written by the broker")
	objectFileHolds(t, filepath.Join(out, "mine"), "not yours")
	a.put("link/escape", []byte("x"), "x")
	b.hasProblem("escapes")
	if escaped, _ := os.ReadDir(outside); len(escaped) > 0 {
		t.Fatalf("%v was written through a link", escaped)
	}

	b.put("same", []byte("from b"), "x")
	objectFileHolds(t, filepath.Join(out, "same"), "from b")
	a.put("same", []byte("from a"), "x")
	objectFileHolds(t, filepath.Join(out, "same@a"), "from a")
	_, err := b.get("same")
	objectRefused(t, err, wire.CodeConflict, "site a and by site b")

	// A caller that cannot show that it may write in a folder cannot have the broker do so.
	request := operator.FollowRequest{Follow: client.Follow{Label: "x", To: outside}, Proof: wire.FollowProofPrefix + "none"}
	objectRefused(t, wire.Call(ctx, connectStock(t, b.broker), wire.ObjectFollow, request, nil), wire.CodeBadRequest, "cannot write in")
}

func TestObjectsOverHTTP(t *testing.T) {
	t.Parallel()
	a := startObjectSiteWith(t, Config{HTTP: "127.0.0.1:0"})
	content, page := objectBytes(1, 1<<20), "<script>alert(1)</script>"
	tag := `"` + a.put("a b/data?", content).Hash + `"`
	_, err := a.PutFolder(testkit.Context(t), client.ObjectPut{Name: "site"}, fstest.MapFS{"a": {Data: content}, "index.html": {Data: []byte(page)}})
	testkit.Must(t, err)

	get := func(path string, header ...string) (int, http.Header, []byte) {
		request, err := http.NewRequestWithContext(testkit.Context(t), http.MethodGet, a.broker.HTTPURL()+"/objects/"+path, nil)
		testkit.Must(t, err)
		for pair := range slices.Chunk(header, 2) {
			request.Header.Set(pair[0], pair[1])
		}
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		testkit.Must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		testkit.Must(t, err)
		return response.StatusCode, response.Header, body
	}
	a.put("twice", []byte("first"))
	a.put("twice", []byte("second"))
	_, header, archive := get("site")
	folderTag := header.Get("ETag")
	for _, c := range []struct {
		path   string
		header []string
		code   int
		body   []byte
	}{
		{"a%20b/data%3F", nil, http.StatusOK, content},
		{"a%20b/data%3F", []string{"Range", "bytes=300000-700000"}, http.StatusPartialContent, content[300000:700001]},
		{"a%20b/data%3F", []string{"Range", "bytes=-10", "If-Range", tag}, http.StatusPartialContent, content[len(content)-10:]},
		{"a%20b/data%3F", []string{"Range", "bytes=-10", "If-Range", `"older"`}, http.StatusOK, content},
		{"a%20b/data%3F", []string{"If-None-Match", tag}, http.StatusNotModified, []byte{}},
		{"a%20b/data%3F", []string{"Range", "bytes=2000000-"}, http.StatusRequestedRangeNotSatisfiable, nil},
		{"site/index.html", []string{"Range", "bytes=1-6"}, http.StatusPartialContent, []byte("script")},
		{"site", []string{"If-None-Match", `"x", ` + folderTag}, http.StatusNotModified, []byte{}},
		{"site", []string{"If-None-Match", "W/" + folderTag}, http.StatusNotModified, []byte{}},
		{"site", []string{"If-None-Match", "*"}, http.StatusNotModified, []byte{}},
		{"site", []string{"If-None-Match", `"x", "y"`}, http.StatusOK, archive},
		{"site", []string{"If-Match", `"x"`}, http.StatusPreconditionFailed, []byte{}},
		{"site", []string{"If-Match", `"x", ` + folderTag}, http.StatusOK, archive},
		{"site", []string{"If-Match", "*", "Range", "bytes=1-2"}, http.StatusOK, archive},
		{"twice?version=1", nil, http.StatusOK, []byte("first")},
		{"twice?version=7", nil, http.StatusNotFound, nil},
		{"twice?version=x", nil, http.StatusBadRequest, nil},
		{"site/absent", nil, http.StatusNotFound, nil},
		{"site?site=other", nil, http.StatusNotFound, nil},
	} {
		if code, _, body := get(c.path, c.header...); code != c.code || c.body != nil && !bytes.Equal(body, c.body) {
			t.Errorf("%s with %q: status %d and %d bytes, want %d and %d", c.path, c.header, code, len(body), c.code, len(c.body))
		}
	}
	_, header, body := get("site/index.html")
	if string(body) != page || header.Get("Content-Type") != "application/octet-stream" || header.Get("X-Content-Type-Options") != "nosniff" ||
		!strings.HasPrefix(header.Get("Content-Security-Policy"), "sandbox") || !strings.HasPrefix(header.Get("Content-Disposition"), "attachment") {
		t.Errorf("a page could run in a browser: %v", header)
	}
	_, _, body = get("site")
	if first, err := tar.NewReader(bytes.NewReader(body)).Next(); err != nil || first.Name != "a" || first.Size != 1<<20 {
		t.Errorf("the folder's archive starts with %v: %v", first, err)
	}
}

func TestObjectListsArePaged(t *testing.T) {
	t.Parallel()
	a := startObjectSite(t, "a")
	var labels, want []string
	for i := range 64 {
		labels = append(labels, fmt.Sprintf("x/%0200d", i))
	}
	for i := range 72 {
		want = append(want, a.put(fmt.Sprintf("n%02d", i), nil, labels...).Name+" 1 whole")
	}
	a.lists(want...)
	startObjectSite(t, "b", a.url()).followLabel("x").lists(want...)
}
