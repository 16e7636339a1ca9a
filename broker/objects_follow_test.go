package broker

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func TestObjectsAreFollowedByLabelAuthorAndName(t *testing.T) {
	t.Parallel()
	ctx, a := testkit.Context(t), startObjectSite(t, "a")
	for _, o := range [][3]string{
		{"coast", "ada", "example.org/maps/coast"}, {"roads", "bob", "example.org/maps"},
		{"near", "ada", "example.org/mapsmith"}, {"plain", "cy", "other"},
	} {
		_, err := a.PutObject(ctx, client.ObjectPut{Name: o[0], Author: o[1], Labels: o[2:]}, strings.NewReader(o[0]))
		testkit.Must(t, err)
	}
	relay := startObjectSite(t, "relay", a.url())
	b := startObjectSite(t, "b", relay.url())
	for follow, want := range map[client.Follow][]string{
		{Label: "//example.org/maps/"}:             {"coast 1 whole", "roads 1 whole"},
		{Author: "ada"}:                            {"coast 1 whole", "near 1 whole"},
		{Author: "ada", Label: "example.org/maps"}: {"coast 1 whole"},
		{Name: "plain"}:                            {"plain 1 whole"},
		{Label: "example.org", Meta: true}:         {"coast 1 meta", "near 1 meta", "roads 1 meta"},
	} {
		b.follow(follow).lists(want...)
		_, err := b.Unfollow(ctx, follow)
		testkit.Must(t, err)
		b.lists()
	}
	if stored := relay.status().StoredBytes; stored != 0 {
		t.Fatalf("a site that only relays stores %d bytes", stored)
	}

	b.follow(client.Follow{Label: "other", Meta: true}).lists("plain 1 meta")
	_, err := b.get("plain")
	objectRefused(t, err, wire.CodeUnavailable, "--wait")
	b.reads("plain", []byte("plain"))
	a.put("plain", []byte("changed"))
	b.lists("plain 2 meta")
	_, err = b.RemoveObject(ctx, client.ObjectName{Name: "plain"})
	objectRefused(t, err, wire.CodeForbidden, "at its home")
}

func TestObjectThatLosesTheLabelIsDroppedAndOneThatGainsItIsFetched(t *testing.T) {
	t.Parallel()
	a := startObjectSite(t, "a")
	b := startObjectSite(t, "b", a.url()).followLabel("x")
	c := startObjectSite(t, "c", b.url()).followLabel("x")
	a.put("first", objectBytes(1, 300<<10), "x")
	a.put("second", []byte("second"), "y")
	c.lists("first 1 whole")

	// c is away meanwhile, and misses the version that took the label off.
	c.stop()
	a.relabel("first", []string{"y"}, []string{"x"})
	a.put("first", objectBytes(2, 300<<10), "z")
	a.relabel("second", []string{"x"}, nil)
	c.start()
	for _, site := range []*objectSite{b, c} {
		site.lists("second 2 whole")
		testkit.Eventually(t, "the first to be collected", func() bool { return site.status().StoredBytes < 1024 })
	}
}

func TestObjectsLabelledByAThirdParty(t *testing.T) {
	t.Parallel()
	a := startObjectSite(t, "a")
	critic := startObjectSite(t, "critic", a.url()).follow(client.Follow{Label: "papers", Meta: true})
	reader := startObjectSite(t, "reader", critic.url()).followLabel("critic.org/best")
	a.put("good", []byte("good"), "papers")
	a.put("dull", []byte("dull"), "papers")
	critic.lists("dull 1 meta", "good 1 meta")
	critic.relabel("good", []string{"critic.org/best/2026"}, nil)

	reader.lists("good 1 whole")
	a.put("good", []byte("better"))
	reader.lists("good 2 whole")
	if got := fmt.Sprint(a.list()[1].LabelledBy); got != "map[critic:[critic.org/best/2026]]" {
		t.Fatalf("the author sees %s", got)
	}
	_, err := critic.LabelObject(testkit.Context(t), client.ObjectName{Name: "good"}, nil, []string{"papers"})
	objectRefused(t, err, wire.CodeNotFound, "cannot remove another's")
	critic.relabel("good", nil, []string{"critic.org/best/2026"})
	reader.lists()
}

func TestObjectSchemesTravelWithTheirLabels(t *testing.T) {
	t.Parallel()
	ctx, a := testkit.Context(t), startObjectSite(t, "a")
	scheme := "\ufeff# Our labels\r\nexample.org/maps/coast: Coastal charts\r\n\r\nexample.org/maps/roads\r\n"
	_, err := a.PutObject(ctx, client.ObjectPut{Name: "labels", Scheme: true}, strings.NewReader(scheme))
	testkit.Must(t, err)
	_, err = a.PutObject(ctx, client.ObjectPut{Name: "two", Scheme: true}, strings.NewReader("a.org/x\nb.org/y"))
	objectRefused(t, err, wire.CodeBadRequest, "line 2")

	b := startObjectSite(t, "b", a.url()).follow(client.Follow{Label: "example.org/maps/coast", Meta: true})
	b.lists("labels 1 whole")
	_, err = b.PutObject(ctx, client.ObjectPut{Name: "unlisted", Labels: []string{"example.org/maps/rivers"}}, strings.NewReader(""))
	objectRefused(t, err, wire.CodeBadRequest, "from site a, has no label")
	b.put("cork", nil, "example.org/maps/coast", "example.org/maps", "free/label")
	classes, err := operator.ListObjectClasses(ctx, b)
	testkit.Must(t, err)
	want := "{[{example.org 1  [a]} {example.org/maps 1  [a]} {example.org/maps/coast 1 Coastal charts [a]} {example.org/maps/roads 0  [a]} " +
		"{free 1  []} {free/label 1  []}] [{b 1  [b]}] false}"
	if got := fmt.Sprint(classes); got != want {
		t.Fatalf("got %s", got)
	}
}

func TestObjectAnnouncementsAreHeardOnceAtEverySite(t *testing.T) {
	t.Parallel()
	a := startObjectSite(t, "a")
	follower, listener := startObjectSite(t, "b", a.url()).followLabel("x"), startObjectSite(t, "c", a.url())
	subs := map[*objectSite]*client.Subscription{}
	for _, site := range []*objectSite{a, follower, listener} {
		subs[site] = subscribe(t, site.Client, `"x" in labels && name != "dull"`, client.InSpace("objects"))
	}
	// The follow is advertised after the interest, so once a sees it, it knows of both.
	listener.followLabel("unused")
	testkit.Eventually(t, "the home to know who listens", func() bool { return len(a.status().Groups) == 2 })

	hear := func(version int, states ...string) {
		t.Helper()
		for i, site := range []*objectSite{a, follower, listener} {
			var info client.ObjectInfo
			testkit.Must(t, json.Unmarshal([]byte(receive(t, subs[site], 1)[0]), &info))
			if got, want := fmt.Sprint(info.Name, info.Version, info.State), fmt.Sprint("news", version, states[i]); got != want {
				t.Fatalf("site %s heard %s, want %s", site.config.Site, got, want)
			}
		}
	}
	a.put("dull", nil, "x")
	a.put("news", []byte("1"), "x")
	hear(1, "whole", "whole", "remote")
	a.put("news", []byte("2"))
	hear(2, "whole", "whole", "remote")
	a.remove("news")
	hear(3, "deleted", "deleted", "deleted")
}

func TestLaterObjectVersionWinsWhateverTheClock(t *testing.T) {
	t.Parallel()
	var skew atomic.Int64
	clock := func() time.Time { return time.Now().Add(time.Duration(skew.Load()) * 24 * time.Hour) }
	a := startObjectSiteWith(t, Config{Site: "a", objectClock: clock})
	b := startObjectSite(t, "b", a.url()).followLabel("x")
	for i, days := range []int64{1, -1, -400} {
		skew.Store(days)
		a.put("doc", []byte{byte(i)}, "x")
		b.lists(fmt.Sprintf("doc %d whole", i+1))
		b.reads("doc", []byte{byte(i)})
	}
}

func TestObjectsOutliveTheirHomeAndDeletesStayDeleted(t *testing.T) {
	t.Parallel()
	b := startObjectSite(t, "b").followLabel("x")
	a, stale := startObjectSite(t, "a", b.url()), startObjectSite(t, "stale", b.url()).followLabel("x")
	a.put("kept", []byte("kept"), "x")
	a.put("gone", []byte("gone"), "x")
	stale.lists("gone 1 whole", "kept 1 whole")
	stale.stop()
	a.remove("gone")
	b.lists("kept 1 whole")
	a.stop()

	// A site that has never met the home gets its objects from a replica, and the stale site brings nothing back.
	stale.start()
	late := startObjectSite(t, "late", stale.url()).followLabel("x")
	for _, site := range []*objectSite{stale, late, b} {
		site.lists("kept 1 whole")
		site.reads("kept", []byte("kept"))
	}
	a.start()
	a.settlesOn("3 reads, 3 replicas", func() string {
		kept := a.list()[0]
		return fmt.Sprint(kept.Reads, " reads, ", kept.Replicas, " replicas")
	})
}

func TestObjectsOfASiteWithANewKeyAreRefusedUntilTrusted(t *testing.T) {
	t.Parallel()
	b := startObjectSite(t, "b").followLabel("x")
	a := startObjectSite(t, "a", b.url())
	a.put("doc", []byte("real"), "x")
	b.lists("doc 1 whole")
	a.stop()
	b.restart()

	other := startObjectSite(t, "a", b.url())
	for _, content := range []string{"one", "two", "other"} {
		other.put("doc", []byte(content), "x")
	}
	b.hasProblem("coppice object trust a")
	testkit.Eventually(t, "the manifest to be refused", func() bool { return b.metric("refused_manifests_total") > 0 })
	b.reads("doc", []byte("real"))

	key, err := operator.TrustSite(testkit.Context(t), b, "a", "")
	if err != nil || key != other.status().Key {
		t.Fatalf("trusted %q: %v", key, err)
	}
	b.lists("doc 3 whole")
	b.reads("doc", []byte("other"))
}

func TestObjectHomeRestoredFromABackupCannotRollVersionsBack(t *testing.T) {
	t.Parallel()
	b := startObjectSite(t, "b").followLabel("x")
	a, backup := startObjectSite(t, "a", b.url()), t.TempDir()
	a.put("doc", []byte("first"), "x")
	a.stop()
	testkit.Must(t, os.CopyFS(backup, os.DirFS(a.config.Data)))
	a.start()
	a.put("doc", []byte("second"))
	a.put("doc", []byte("third"))
	a.put("later", []byte("later"), "x")
	b.lists("doc 3 whole", "later 1 whole")

	a.stop()
	a.config.Data = backup
	a.start()
	for _, site := range []*objectSite{a, b} {
		site.lists("doc 4 whole", "later 1 whole")
		site.reads("doc", []byte("first"))
		site.reads("later", []byte("later"))
	}
}
