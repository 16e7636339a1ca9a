package mesh_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/mesh/meshtest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/badlink"
)

func start(t *testing.T, config mesh.Config) *meshtest.Site {
	t.Helper()
	m, err := mesh.New(config)
	testkit.Must(t, err)
	return meshtest.Run(t, m)
}

func awaitReason(t *testing.T, site *meshtest.Site, reason string) {
	t.Helper()
	testkit.Eventually(t, "the reason "+reason, func() bool { return strings.Contains(fmt.Sprint(site.Mesh.Links()), reason) })
}

func echo(site *meshtest.Site) {
	site.Mesh.Serve("echo", func(_ context.Context, msg mesh.Message) ([]byte, error) {
		if len(msg.Data) == 0 {
			return nil, errors.New("nothing from " + msg.From)
		}
		return msg.Data, nil
	})
}

func TestAChainRelaysMessagesRequestsAndAttributes(t *testing.T) {
	t.Parallel()
	a := meshtest.Start(t, "a")
	testkit.Must(t, a.Mesh.SetAttribute("key", []byte("value")))
	b := meshtest.Start(t, "b.example", a.URL)
	c := meshtest.Start(t, "c", b.URL)
	c.AwaitSites(t, "a", "b.example", "c")
	if got := c.Mesh.Topology().Attribute("a", "key"); string(got) != "value" {
		t.Errorf("attribute = %q", got)
	}

	got := make(chan string, 1000)
	a.Mesh.Handle("count", func(_ context.Context, msg mesh.Message) error {
		got <- msg.From + string(msg.Data)
		return nil
	})
	for i := range cap(got) {
		testkit.Must(t, c.Mesh.Send(t.Context(), "a", "count", mesh.Bulk, []byte(strconv.Itoa(i))))
	}
	for i := range cap(got) {
		if s := <-got; s != "c"+strconv.Itoa(i) {
			t.Fatalf("message %d is %q", i, s)
		}
	}

	echo(a)
	large := make([]byte, mesh.MaxMessage)
	rand.Read(large)
	for range 2 {
		if reply, err := c.Mesh.Request(t.Context(), "a", "echo", mesh.Bulk, large); err != nil || !bytes.Equal(reply, large) {
			t.Fatalf("the largest request came back as %d bytes, %v", len(reply), err)
		}
	}
	if _, err := c.Mesh.Request(t.Context(), "a", "echo", mesh.Control, nil); err == nil || err.Error() != "site a: nothing from c" {
		t.Errorf("a handler's error came back as %v", err)
	}
	if err := c.Mesh.Send(t.Context(), "a", "count", mesh.Bulk, append(large, 0)); !errors.Is(err, mesh.ErrTooLarge) {
		t.Errorf("an oversized message: %v", err)
	}
	if err := c.Mesh.Send(t.Context(), "z", "count", mesh.Bulk, nil); !errors.Is(err, mesh.ErrNoRoute) {
		t.Errorf("an unknown site: %v", err)
	}
}

func TestTheCheapestPathIsTakenAndReplacedWhenItDies(t *testing.T) {
	t.Parallel()
	a := meshtest.Start(t, "a")
	b, c := meshtest.Start(t, "b", a.URL), meshtest.Start(t, "c", a.URL)
	d := meshtest.Start(t, "d", badlink.New(t, b.URL).Delay(400*time.Millisecond).URL(), c.URL)
	through := func(site string) func(*mesh.Topology) bool {
		return func(view *mesh.Topology) bool { return slices.Equal(view.Path("d", "a"), []string{"d", site, "a"}) }
	}
	d.Await(t, "both links", func(view *mesh.Topology) bool { return len(view.Neighbours("d")) == 2 && through("c")(view) })

	asked := make(chan struct{})
	a.Mesh.Serve("hang", func(ctx context.Context, _ mesh.Message) ([]byte, error) {
		close(asked)
		<-ctx.Done()
		return nil, ctx.Err()
	})
	go func() { <-asked; c.Stop() }()
	if _, err := d.Mesh.Request(t.Context(), "a", "hang", mesh.Control, nil); !errors.Is(err, mesh.ErrInterrupted) {
		t.Fatalf("a request over a dying path: %v", err)
	}
	d.Await(t, "the other path", through("b"))
	if cost, _ := d.Mesh.Topology().Cost("d", "a"); cost < 400*time.Millisecond {
		t.Errorf("the slow path costs %v", cost)
	}
}

func TestTwoDialsToOneSiteKeepOneLink(t *testing.T) {
	t.Parallel()
	a := meshtest.Start(t, "a")
	b := meshtest.Start(t, "b", a.URL, a.URL)
	testkit.Eventually(t, "both dials to settle", func() bool {
		links := b.Mesh.Links()
		return len(links) == 2 && links[0].Up != links[1].Up && strings.Contains(fmt.Sprint(links), "linked already")
	})
	b.AwaitSites(t, "a", "b")
}

func TestADuplicateNameIsRefusedNearAndFar(t *testing.T) {
	t.Parallel()
	a := meshtest.Start(t, "a")
	b := meshtest.Start(t, "b", a.URL)
	c := meshtest.Start(t, "c", b.URL)
	a.AwaitSites(t, "a", "b", "c")
	c.AwaitSites(t, "a", "b", "c")
	first := c.Mesh.Topology().Instance("a")
	for _, twin := range []*meshtest.Site{meshtest.Start(t, "a", a.URL), meshtest.Start(t, "a", b.URL), meshtest.Start(t, "a", c.URL)} {
		awaitReason(t, twin, `two sites are named "a"`)
	}
	if got := c.Mesh.Topology().Instance("a"); got != first {
		t.Errorf("the name passed from %s to %s", first, got)
	}
}

func TestARestartedSiteGetsItsNameBack(t *testing.T) {
	t.Parallel()
	a := start(t, mesh.Config{Site: "a", Timeout: time.Second})
	proxy := badlink.New(t, a.URL)
	b := meshtest.Start(t, "b", proxy.URL())
	a.AwaitSites(t, "a", "b")
	proxy.Stall()
	b.Stop()
	again := meshtest.Start(t, "b", proxy.URL())
	again.AwaitSites(t, "a", "b")
	awaitReason(t, a, "nothing heard")
}

func TestARedialReplacesAStaleLink(t *testing.T) {
	t.Parallel()
	a := start(t, mesh.Config{Site: "a", Timeout: time.Hour})
	proxy := badlink.New(t, a.URL)
	b := start(t, mesh.Config{Site: "b", Timeout: time.Hour, Peers: []mesh.Peer{{URL: proxy.URL()}}})
	a.AwaitSites(t, "a", "b")
	stale, session := a.Mesh.Link("b"), a.Mesh.Topology().Session("b")
	proxy.CutDialler()
	<-stale.Done()
	if !strings.Contains(stale.Err().Error(), "replaced") {
		t.Errorf("the stale link ended with %v", stale.Err())
	}
	echo(b)
	// A link has ended a moment before it leaves the topology.
	a.Await(t, "a path over the new link", func(view *mesh.Topology) bool { return !slices.Contains([]string{"", session}, view.Session("b")) })
	_, err := a.Mesh.Request(t.Context(), "b", "echo", mesh.Control, []byte("x"))
	testkit.Must(t, err)
}

func TestACappedLinkSendsFeedsBeforeObjects(t *testing.T) {
	t.Parallel()
	const limit = 200_000
	a := meshtest.Start(t, "a")
	// The cap is known only at the dialler, by the peer's name, and holds both ways.
	b := start(t, mesh.Config{Site: "b", Peers: []mesh.Peer{{URL: a.URL}}, Shape: func(string) mesh.Shape { return mesh.Shape{Cap: limit} }})
	a.AwaitSites(t, "a", "b")
	sizes := make(chan int, 2)
	b.Mesh.Handle("sink", func(_ context.Context, msg mesh.Message) error {
		sizes <- len(msg.Data)
		return nil
	})
	began := time.Now()
	testkit.Must(t, a.Mesh.Send(t.Context(), "b", "sink", mesh.Bulk, make([]byte, 2*limit)))
	testkit.Must(t, a.Mesh.Send(t.Context(), "b", "sink", mesh.Feed, make([]byte, 10)))
	if first, second := <-sizes, <-sizes; first != 10 || second != 2*limit {
		t.Errorf("%d bytes came before %d", first, second)
	}
	if took := time.Since(began); took < 1800*time.Millisecond {
		t.Errorf("two seconds of data crossed in %v", took)
	}
}

func TestABlockedClassSlowsItsSenderAndNoOther(t *testing.T) {
	t.Parallel()
	a := meshtest.Start(t, "a")
	b := meshtest.Start(t, "b", a.URL)
	b.AwaitSites(t, "a", "b")
	echo(a)
	release := make(chan struct{})
	var handled, sent atomic.Int32
	a.Mesh.Handle("stuck", func(ctx context.Context, _ mesh.Message) error {
		select {
		case <-release:
		case <-ctx.Done():
		}
		handled.Add(1)
		return nil
	})
	const total = 30
	go func() {
		for range total {
			if b.Mesh.Send(t.Context(), "a", "stuck", mesh.Bulk, make([]byte, 1<<20)) == nil {
				sent.Add(1)
			}
		}
	}()
	testkit.Eventually(t, "the peer to fill", func() bool { return sent.Load() >= 10 })
	_, err := b.Mesh.Request(t.Context(), "a", "echo", mesh.Feed, []byte("x"))
	testkit.Must(t, err)
	if n := sent.Load(); n > 12 {
		t.Errorf("%d MiB were taken while the handler was stuck", n)
	}
	close(release)
	testkit.Eventually(t, "everything to arrive", func() bool { return handled.Load() == total })
}

func TestProgressOverALongLinkThatKeepsBeingCut(t *testing.T) {
	t.Parallel()
	a := meshtest.Start(t, "a")
	a.Mesh.Serve("piece", func(context.Context, mesh.Message) ([]byte, error) { return make([]byte, 60<<10), nil })
	b := meshtest.Start(t, "b", badlink.New(t, a.URL).Delay(300*time.Millisecond).CutEvery(100<<10).URL())
	cuts := 0
	for pieces := 0; pieces < 3; {
		b.AwaitSites(t, "a", "b")
		switch _, err := b.Mesh.Request(t.Context(), "a", "piece", mesh.Bulk, nil); {
		case err == nil:
			pieces++
		case errors.Is(err, mesh.ErrInterrupted), errors.Is(err, mesh.ErrNoRoute):
			cuts++
		default:
			t.Fatal(err)
		}
	}
	if cuts < 2 {
		t.Errorf("the link was cut %d times", cuts)
	}
}
