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

func TestAFolderThatChangesOrHoldsALinkIsRefused(t *testing.T) {
	for _, changed := range []string{"longer", "s"} {
		folder := fstest.MapFS{"a": {Data: []byte("same")}, "b": {}}
		files, err := ListFolder(folder)
		testkit.Must(t, err)
		folder["a"].Data = []byte(changed)
		if _, err := io.ReadAll(Concatenate(folder, files)); err == nil || !strings.Contains(err.Error(), "a changed while") {
			t.Errorf("a file that became %q gave %v", changed, err)
		}
	}
	if _, err := ListFolder(fstest.MapFS{"link": {Mode: fs.ModeSymlink}}); err == nil || !strings.Contains(err.Error(), "link is a link") {
		t.Errorf("a link gave %v", err)
	}
}
