package mirror

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/folders"
)

// The user edits the copy while it is being written, and half of the passes are cut short.
func TestACopyConvergesAndLosesNothingOfTheUsers(t *testing.T) {
	seeds := 10
	if testkit.Long() {
		seeds = 500
	}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			c, outside, random := newCopy(t), t.TempDir(), rand.New(rand.NewPCG(seed, 0))
			home := &folders.Editor{Folder: t.TempDir(), Random: rand.New(rand.NewPCG(seed, 1)), Mark: "home", Outside: outside}
			user := &folders.Editor{Folder: c.path, Random: rand.New(rand.NewPCG(seed, 2)), Mark: "user", Outside: outside, Careful: true}
			for round := range 20 {
				for range 1 + random.IntN(8) {
					home.Change()
				}
				v := versionOf(t, os.DirFS(home.Folder))
				v.failAfter = random.IntN(6) - 2
				var editing sync.WaitGroup
				editing.Go(func() {
					for range round % 5 {
						user.Change()
					}
				})
				_, _ = c.try(v) // the user may get in its way
				editing.Wait()
				if round%4 == 3 {
					v.failAfter = 0
					c.sync(v)
					if lack := folders.Take(c.path).Lacks(folders.Take(home.Folder)); lack != "" {
						t.Fatal(lack)
					}
				}
			}
			c.sync(nil)
			user.Check(t, folders.Take(c.path))
			if got := folders.Take(outside); len(got) != 1 {
				t.Errorf("outside there is %v", got)
			}
		})
	}
}

func TestACopyThatNobodyTouchesIsExact(t *testing.T) {
	c, random := newCopy(t), rand.New(rand.NewPCG(1, 0))
	home := &folders.Editor{Folder: t.TempDir(), Random: random, Mark: "home", Outside: t.TempDir()}
	for range 150 {
		for range 5 {
			home.Change()
		}
		v := versionOf(t, os.DirFS(home.Folder))
		v.failAfter = random.IntN(4) - 1
		if _, err := c.try(v); err != nil && strings.Contains(err.Error(), "cut off") {
			continue
		}
		got, want := folders.Take(c.path), folders.Take(home.Folder)
		if lack := got.Lacks(want) + want.Lacks(got); lack != "" {
			t.Fatal(lack)
		}
	}
}

func TestAFileThatIsOpenForWritingIsKept(t *testing.T) {
	c := newCopy(t)
	c.sync(versionOf(t, fstest.MapFS{"log": file("1", 0o644)}))
	open, err := os.OpenFile(c.at("log"), os.O_WRONLY|os.O_APPEND, 0)
	testkit.Must(t, err)
	defer open.Close()
	c.sync(versionOf(t, fstest.MapFS{"log": file("2", 0o644)}))
	_, err = open.WriteString("u")
	testkit.Must(t, err)
	c.holds("log!=1u log=2")
}
