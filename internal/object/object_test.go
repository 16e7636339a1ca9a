package object

import (
	"bytes"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func cut(t *testing.T, content []byte, into map[Ref][]byte) (refs []Ref) {
	t.Helper()
	testkit.Must(t, Split(bytes.NewReader(content), func(data []byte) error {
		refs = append(refs, RefOf(data))
		into[RefOf(data)] = data
		return RefOf(data).Check()
	}))
	return refs
}

func TestAnInsertionChangesFewChunksAndAnyRangeReadsBack(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	content, chunks := make([]byte, 4<<20), map[Ref][]byte{}
	_, _ = source.Read(content)
	cut(t, content, chunks)
	before := len(chunks)
	content = slices.Insert(content, 1<<20, []byte("inserted")...)
	refs := cut(t, content, chunks)
	if before < 8 || len(chunks) > before+2 {
		t.Fatalf("%d chunks became %d", before, len(chunks))
	}

	r := NewReader(refs, func(ref Ref) ([]byte, error) { return chunks[ref], nil })
	defer r.Close()
	rng := rand.New(source)
	for range 50 {
		from := rng.IntN(len(content) + 1)
		size := rng.IntN(2 << 20)
		r.MoveTo(int64(from))
		if got, err := io.ReadAll(io.LimitReader(r, int64(size))); err != nil || !bytes.Equal(got, content[from:min(from+size, len(content))]) {
			t.Fatalf("%d bytes from %d differ: %v", size, from, err)
		}
	}
}

func TestAScanListsAllThatCannotTravel(t *testing.T) {
	folder := fstest.MapFS{
		"Icon\r": {}, "a/Icon\r": {}, "bad\n/inside": {}, "pipe": {Mode: fs.ModeNamedPipe}, "fine": {},
		"link": {Mode: fs.ModeSymlink, Data: []byte("caf\xe9")}, strings.Repeat("long/", 205) + "x": {},
	}
	scan, err := ScanFolder(folder, nil)
	testkit.Must(t, err)
	for _, says := range []string{`"Icon\r" holds a control`, `"a/Icon\r"`, `"bad\n"`, `"pipe" is a socket`, `"link" is a link whose target`, "shorten it"} {
		if !strings.Contains(scan.Refused.Error(), says) {
			t.Errorf("it does not say %s", says)
		}
	}
	if len(scan.Refused) != 6 {
		t.Errorf("%v", scan.Refused)
	}
	scan, err = ScanFolder(folder, Excludes{"Icon?", "bad*", "pipe", "/link", "long/"})
	if err != nil || scan.Refused != nil || len(scan.Files) != 2 {
		t.Errorf("without them it has %v, and refuses %v (%v)", scan.Files, scan.Refused, err)
	}
}

func TestExcludes(t *testing.T) {
	for _, c := range []struct {
		glob, path   string
		folder, want bool
	}{
		{"*.tmp", "a/b/c.tmp", false, true}, {"*.tmp", "c.tmp.txt", false, false}, {".git", "x/.git", true, true},
		{"build/", "build", false, false}, {"build/", "x/build", true, true}, {"a/b", "x/a/b", false, false},
		{"./a/b", "a/b", false, true}, {"/top", "top", false, true}, {"/top", "x/top", false, false},
		{"**/cache/*.o", "x/y/cache/z.o", false, true}, {"caf?", "caf\xe9", false, true}, {"caf\xe9", "caf\xe9", false, true},
		{"[id].js", "[id].js", false, true}, {"none", "x/" + PartPrefix + "1", false, true},
	} {
		if got := (Excludes{c.glob}).Match(c.path, c.folder); got != c.want {
			t.Errorf("%q on %q gives %t", c.glob, c.path, got)
		}
	}
	for _, glob := range []string{"", "/", "[a", "{a,b"} {
		if (Excludes{glob}).Check() == nil {
			t.Errorf("%q is taken", glob)
		}
	}
}

func TestAListingThatCouldDoHarmIsRefused(t *testing.T) {
	for _, files := range []string{
		`{"path":"a","mode":"4755"}`, `{"path":"a","mode":"-1"}`, `{"path":"a","link":"x"},{"path":"a/b"}`,
		`{"path":"a/b"},{"path":"a","link":"x"}`, `{"path":"a","link":"x","folder":true}`, `{"path":"a","link":"x\u0000"}`, `{"path":"a","hash":"ab"}`,
	} {
		text := []byte(`{"folder":true,"files":[` + files + `]}`)
		if _, err := LoadListing([]Ref{RefOf(text)}, func(Ref) ([]byte, error) { return text, nil }); err == nil {
			t.Errorf("%s is taken", files)
		}
	}
}
