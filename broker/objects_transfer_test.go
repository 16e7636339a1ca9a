package broker

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/badlink"
	"github.com/coppice-mq/coppice/odn"
)

func TestObjectReplacedDuringItsTransferIsReadWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	const size = 4 << 20
	a := startObjectSite(t, "a")
	link := badlink.New(t, a.url())
	b := startObjectSite(t, "b", link.URL()).followLabel("x")
	versions := [][]byte{objectBytes(1, size), objectBytes(2, size), objectBytes(3, size)}
	a.put("doc", versions[0], "x")
	b.reads("doc", versions[0])

	// Taking the second version's last chunks from its home holds its transfer short of the end.
	link.Cut()
	a.put("doc", versions[1])
	objectSpoilChunk(t, a, versions[1][size-64:])
	link.Restore()
	testkit.Eventually(t, "the transfer to be nearly done", func() bool {
		doc := b.list()[0]
		return doc.Version == 2 && doc.Received >= size*8/10
	})
	if got, err := b.get("doc"); err != nil || !bytes.Equal(got, versions[0]) {
		t.Fatalf("while the second version is pending, the first is not read: %v", err)
	}
	a.put("doc", versions[2])
	testkit.Eventually(t, "the third version", func() bool {
		got, err := b.get("doc")
		if err != nil || !bytes.Equal(got, versions[0]) && !bytes.Equal(got, versions[2]) {
			t.Fatalf("read %d bytes that are no whole version: %v", len(got), err)
		}
		return bytes.Equal(got, versions[2])
	})
	testkit.Eventually(t, "the other versions to be collected", func() bool { return b.status().StoredBytes < size+4096 })
}

// objectSpoilChunk changes one bit of the stored chunk that ends with tail.
func objectSpoilChunk(t *testing.T, s *objectSite, tail []byte) {
	t.Helper()
	ctx, js := testkit.Context(t), s.broker.node.Store.JS
	stream, err := js.Stream(ctx, "COPPICE_OBJECT_CHUNKS")
	testkit.Must(t, err)
	for sequence := stream.CachedInfo().State.LastSeq; sequence > 0; sequence-- {
		var msg *jetstream.RawStreamMsg
		if msg, err = stream.GetMsg(ctx, sequence); err == nil && bytes.HasSuffix(msg.Data, tail) {
			msg.Data[0] ^= 1
			_, err = js.Publish(ctx, msg.Subject, msg.Data)
			testkit.Must(t, err)
			return
		}
	}
	t.Fatal("no chunk ends so")
}

func TestCorruptObjectChunkIsFetchedAgain(t *testing.T) {
	t.Parallel()
	a := startObjectSite(t, "a")
	b := startObjectSite(t, "b", a.url()).followLabel("x")
	content := objectBytes(1, 1<<20)
	a.put("doc", content, "x")
	b.reads("doc", content)
	for _, site := range []*objectSite{b, a} { // the home too, which mends itself from the replica
		objectSpoilChunk(t, site, content[len(content)-64:])
		if _, err := site.get("doc"); err == nil || site.metric("corrupt_chunks_total") != 1 {
			t.Fatalf("site %s did not notice: %v", site.config.Site, err)
		}
		site.reads("doc", content)
	}
}

func TestObjectWaitsForRoomAndFinishesUnprompted(t *testing.T) {
	t.Parallel()
	a, unit := startObjectSite(t, "a"), testkit.Load(1<<20)
	b := startObjectSiteWith(t, Config{Site: "b", Peers: []string{a.url()}, Objects: odn.Config{Quota: Size(10 * unit)}}).followLabel("x")
	a.put("eight", objectBytes(1, 8*unit), "x")
	b.lists("eight 1 whole")
	five := objectBytes(2, 5*unit)
	a.put("five", five, "x")
	b.waitsFor("no space")

	// A full site holds up nobody behind it.
	startObjectSite(t, "c", b.url()).follow(client.Follow{Name: "five"}).reads("five", five)
	if stored := b.status().StoredBytes; stored > int64(10*unit) {
		t.Fatalf("%d bytes are stored", stored)
	}
	a.remove("eight")
	b.lists("five 1 whole")
}

func TestObjectCrossesASharedLinkOnceAndAnEditCostsLittle(t *testing.T) {
	t.Parallel()
	home := startObjectSite(t, "home")
	gate := startObjectSite(t, "gate", home.url())
	var followers []*objectSite
	for i, f := range []client.Follow{{Label: "x"}, {Label: "x/y"}, {Author: "home"}, {Name: "doc"}} {
		followers = append(followers, startObjectSite(t, fmt.Sprint("f", i), gate.url()).follow(f))
	}
	home.put("doc", nil, "x/y")
	for _, f := range followers {
		f.lists("doc 1 whole")
		f.settlesOn("[4 3 3 3]", func() string { // it knows of every member of every group
			var sizes []int
			for _, g := range f.status().Groups {
				sizes = append(sizes, len(g.Members)+1)
			}
			slices.Sort(sizes)
			slices.Reverse(sizes)
			return fmt.Sprint(sizes)
		})
	}
	content := objectBytes(1, 2<<20)
	for version, most := range []float64{1.01 * 2 * (1 << 20), 1 << 20} {
		before := home.metric("sent_bytes_total")
		home.put("doc", content)
		for _, f := range followers {
			f.lists(fmt.Sprintf("doc %d whole", version+2))
		}
		if sent := home.metric("sent_bytes_total") - before; sent > most {
			t.Fatalf("version %d took %.0f bytes from the home, want at most %.0f", version+2, sent, most)
		}
		content = slices.Concat(objectBytes(2, 1024), content)
	}
}

// The round trip is 2 s with COPPICE_LONG=1, when this takes minutes.
func TestObjectCrossesALinkThatHTTPCannot(t *testing.T) {
	t.Parallel()
	patience := testkit.Patience
	terrible := func(target string) *badlink.Link {
		link := badlink.New(t, target).CutEvery(100 << 10)
		if testkit.Long() {
			patience = 9 * time.Minute
			link.Delay(2 * time.Second)
		}
		return link
	}
	content := objectBytes(1, 1<<20)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}))
	defer web.Close()
	webLink := terrible(web.URL)
	for range 3 {
		request, err := http.NewRequestWithContext(testkit.Context(t), http.MethodGet, webLink.URL(), nil)
		testkit.Must(t, err)
		if response, err := web.Client().Do(request); err == nil {
			_, err = io.ReadAll(response.Body)
			if response.Body.Close(); err == nil {
				t.Fatal("a plain download finished, so the link is not as bad as it should be")
			}
		}
	}

	a := startObjectSite(t, "a")
	a.put("doc", content, "x")
	link, began := terrible(a.url()), time.Now()
	b := startObjectSite(t, "b", link.URL()).followLabel("x")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := b.AwaitObject(ctx, client.ObjectName{Name: "doc"}, nil)
	testkit.Must(t, err)
	b.reads("doc", content)
	t.Logf("it took %v, and %d bytes on the link", time.Since(began).Round(time.Second), link.Bytes())
}

func TestObjectLinkPolicies(t *testing.T) {
	t.Parallel()
	window := func(from, to time.Duration) string {
		now := time.Now().UTC()
		return "window " + now.Add(from).Format(time.TimeOnly) + "-" + now.Add(to).Format(time.TimeOnly)
	}
	a := startObjectSiteWith(t, Config{Site: "a", Objects: odn.Config{Links: map[string]odn.LinkConfig{
		"closed": {Transfer: window(2*time.Hour, 3*time.Hour)},
		"opens":  {Transfer: window(2*time.Second, time.Hour)},
		"batch":  {Transfer: "batch 1s"},
		"*":      {See: `not ("x/secret" in labels)`},
	}}})
	a.put("open", []byte("open"), "x")
	a.put("secret", []byte("secret"), "x/secret")

	// The rule is the home's, and holds for a site further on too.
	beyond := startObjectSite(t, "beyond", startObjectSite(t, "closed", a.url()).url()).follow(client.Follow{Name: "open"})
	beyond.waitsFor("the link between closed and a next carries objects at")
	beyond.lists("open 1 pending")
	beyond.stop()
	for _, name := range []string{"opens", "batch"} {
		site := startObjectSite(t, name, a.url()).followLabel("x")
		site.lists("open 1 whole", "secret 1 whole")
		site.stop()
	}
	guest := startObjectSite(t, "guest", a.url()).followLabel("x")
	a.put("zlast", nil, "x")
	guest.lists("open 1 whole", "zlast 1 whole")

	bad := Config{Objects: odn.Config{Links: map[string]odn.LinkConfig{"b": {Transfer: "nightly"}}}}
	if err := bad.Check(); err == nil || !strings.Contains(err.Error(), `objects.links.b: "nightly" is not a transfer policy`) {
		t.Fatalf("got %v", err)
	}
}

func TestObjectChainsFollowLayersAndDomains(t *testing.T) {
	t.Parallel()
	start := func(name, domain string, peers ...string) *objectSite {
		return startObjectSiteWith(t, Config{Site: name, Peers: peers, Objects: odn.Config{Domain: domain}})
	}
	a := start("a", "west").followLabel("x")
	c := start("c", "east", a.url()).follow(client.Follow{Label: "x", Meta: true})
	b := start("b", "east", c.url()).followLabel("x")
	d := start("d", "west", b.url())
	a.put("one", nil, "x")
	d.put("two", nil, "x")
	for _, site := range []*objectSite{a, b, c, d} {
		site.chains("b~c d>a a>b")
	}
	b.lists("one 1 whole", "two 1 whole")
	c.lists("one 1 meta", "two 1 meta")
	d.lists("two 1 whole")
}

func TestTwelveObjectSitesConvergeAfterPartitionsAndRestarts(t *testing.T) {
	t.Parallel()
	steps := 40
	if testkit.Long() {
		steps = 600
	}
	rng := rand.New(rand.NewPCG(12, 1))
	var sites []*objectSite
	var links []*badlink.Link
	for i := range 12 {
		var peers []string
		for _, j := range rng.Perm(i)[:min(i, 1+rng.IntN(2))] {
			links = append(links, badlink.New(t, sites[j].url()))
			peers = append(peers, links[len(links)-1].URL())
		}
		// Of each four, two take objects, one takes descriptions, and one only produces.
		if sites = append(sites, startObjectSite(t, fmt.Sprintf("s%02d", i), peers...)); i%4 != 3 {
			sites[i].follow(client.Follow{Label: "x", Meta: i%4 == 2})
		}
	}
	type truth struct {
		home    int
		version uint64
		content []byte
	}
	alive := map[string]truth{}
	for step := range steps {
		i := rng.IntN(len(sites))
		name := fmt.Sprintf("s%02d-%d", i, rng.IntN(2))
		switch _, exists := alive[name]; {
		case step%10 == 9:
			sites[i].restart()
		case step%10 < 2:
			links[rng.IntN(len(links))].Cut()
			links[rng.IntN(len(links))].Cut()
		case step%10 == 5:
			links[rng.IntN(len(links))].Restore()
		case exists && rng.IntN(2) == 0:
			sites[i].remove(name)
			delete(alive, name)
		default:
			content := objectBytes(byte(step), rng.IntN(40<<10))
			alive[name] = truth{i, sites[i].put(name, content, fmt.Sprint("x/", step%3)).Version, content}
		}
	}
	for _, link := range links {
		link.Restore()
	}
	for i, site := range sites {
		var want []string
		for name, o := range alive {
			if o.home == i || i%4 < 2 {
				want = append(want, fmt.Sprint(name, " ", o.version, " whole"))
			} else if i%4 == 2 {
				want = append(want, fmt.Sprint(name, " ", o.version, " meta"))
			}
		}
		slices.Sort(want)
		site.lists(want...)
		for name, o := range alive {
			if i%4 < 2 {
				site.reads(name, o.content)
			}
		}
	}
}
