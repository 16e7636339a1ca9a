package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/folders"
)

// The atlas is a folder that the cluster puts, and that a site which is often killed keeps as files.
const (
	atlas, atlasHome, mirrorSite = "atlas", "hub", "east"
	atlasPages                   = 8
)

// A faultMirror is the followed folder, and what has been done to it in this round.
type faultMirror struct {
	history.Mirror
	t      *testing.T
	folder string
}

func atlasPage(i int) string { return fmt.Sprintf("part-%d/page-%d.txt", i%4, i) }

func (r *faultRun) startMirror() {
	r.mirror = &faultMirror{t: r.t, folder: r.t.TempDir(), Mirror: history.Mirror{Site: mirrorSite, Added: map[string]string{}}}
	_, err := r.admins[mirrorSite].Follow(testkit.Context(r.t), client.Follow{Name: atlas, To: r.mirror.folder})
	testkit.Must(r.t, err)
	testkit.Eventually(r.t, "the atlas to be put", func() bool { return r.putPages(r.dice(atlas)) })
	testkit.Eventually(r.t, "the atlas to arrive", func() bool { return len(r.mirror.files()) == len(r.mirror.Object) })
}

// putPages puts a version in which some pages are new, and some are gone, at times with their folder.
func (r *faultRun) putPages(random *rand.Rand) (acknowledged bool) {
	pages, object := fstest.MapFS{}, map[string]string{}
	for i := range atlasPages {
		if i == 0 || random.IntN(4) > 0 {
			content := fmt.Sprintf("page %d, edition %d\n", i, random.IntN(3))
			pages[atlasPage(i)], object[atlasPage(i)] = &fstest.MapFile{Data: []byte(content), Mode: 0o644, ModTime: time.Unix(1e9, 0)}, content
			pages[filepath.Dir(atlasPage(i))] = &fstest.MapFile{Mode: os.ModeDir | 0o755}
		}
	}
	pages["."] = &fstest.MapFile{Mode: os.ModeDir | 0o755}
	ctx, cancel := context.WithTimeout(r.t.Context(), 10*time.Second)
	defer cancel()
	_, err := r.admins[atlasHome].PutFolder(ctx, client.ObjectPut{Name: atlas}, pages)
	r.mirror.Object = object
	return err == nil
}

// putAtlas ends with a put that is acknowledged, so that the latest version is known.
func (r *faultRun) putAtlas(ctx context.Context) {
	random := r.dice(atlas)
	for loop.Rest(ctx, 700*time.Millisecond) {
		r.putPages(random)
	}
	if !await(testkit.Patience, func() bool { return r.putPages(random) }) {
		r.t.Error("the atlas cannot be put")
	}
}

// editMirror adds files among the object's, appends to its pages and deletes some, also while the broker is down. What
// fails, because a page or its folder has just gone, counts as not done. It deletes no page that it edits.
func (r *faultRun) editMirror(ctx context.Context) {
	m, random := r.mirror, r.dice("the mirror's user")
	for turn := 0; loop.Rest(ctx, 150*time.Millisecond); turn++ {
		text, page := fmt.Sprintf("note %d of round %d\n", turn, r.round), random.IntN(atlasPages)
		switch {
		case random.IntN(3) == 0:
			path := fmt.Sprintf("part-%d/mine-%d.txt", page%4, turn)
			if page%4 < 2 && m.write(path, text, os.O_CREATE|os.O_EXCL) {
				m.Added[path] = text
			}
		case page%4 == 3:
			_ = os.Remove(m.path(atlasPage(page)))
		case m.write(atlasPage(page), text, os.O_APPEND):
			m.Edits = append(m.Edits, text)
		}
	}
}

func (m *faultMirror) path(name string) string { return filepath.Join(m.folder, atlas, name) }

func (m *faultMirror) write(name, text string, flags int) bool {
	file, err := os.OpenFile(m.path(name), os.O_WRONLY|flags, 0o600)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = file.WriteString(text)
	return err == nil
}

func (m *faultMirror) files() map[string]string {
	files := map[string]string{}
	for path, entry := range folders.Take(m.path("")) {
		if !entry.Mode.IsDir() {
			files[path] = entry.Content
		}
	}
	return files
}

func (r *faultRun) auditMirror() {
	r.mirror.Found = r.mirror.files()
	r.record(func(h *history.Round) { h.Mirrors = []history.Mirror{r.mirror.Mirror} })
}

// tidy deletes the user's files and the conflict copies, so that a long run's folder stays small.
func (m *faultMirror) tidy() {
	for path, content := range m.files() {
		if strings.Contains(content, "note ") {
			testkit.Must(m.t, os.RemoveAll(m.path(path)))
		}
	}
	m.Added, m.Edits = map[string]string{}, nil
}
