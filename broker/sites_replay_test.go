package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/federation"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func sitesRetaining() Config {
	config := Config{Retain: time.Hour}
	config.Retention.Sync = "interval"
	return config
}

func TestSitesReplayEachOriginOnceAndInOrderUnderTraffic(t *testing.T) {
	t.Parallel()
	const past, all = 2500, 5000
	s := sitesChain(t, sitesRetaining(), Config{}, sitesRetaining())
	numbered := func(origin testSite, from, to int) (payloads []string) {
		for n := from; n < to; n++ {
			payloads = append(payloads, fmt.Sprintf(`{"site":%q,"n":%d}`, origin.node.Site, n))
		}
		return payloads
	}
	durableAdd(t, s[2].c, client.Durable{Name: "copies", Filter: "true"}) // which stores a's messages in c's stream too
	var publishers errgroup.Group
	ctx := testkit.Context(t)
	for _, origin := range []testSite{s[0], s[2]} {
		origin.pub(numbered(origin, 0, past)...)
	}
	for _, origin := range []testSite{s[0], s[2]} {
		publishers.Go(func() (err error) {
			for n := past; n < all && err == nil; n += 10 {
				for _, payload := range numbered(origin, n, n+10) {
					err = errors.Join(err, origin.c.Publish(ctx, []byte(payload), nil))
				}
				err = errors.Join(err, origin.c.Flush(ctx))
			}
			return err
		})
	}
	subs := []*client.Subscription{s[1].sub("n >= 0", client.Since(time.Hour)), s[2].sub("n >= 0", client.Since(time.Hour))}
	if warnings := fmt.Sprint(subs[0].Warnings(), subs[1].Warnings()); !strings.Contains(warnings, "this site retains nothing") || !strings.Contains(warnings, "site b retains nothing") {
		t.Errorf("they were warned %s", warnings)
	}
	testkit.Must(t, publishers.Wait())
	for _, sub := range subs {
		next := map[string]int{}
		for _, payload := range receive(t, sub, 2*all) {
			var m struct {
				Site string
				N    int
			}
			if testkit.Must(t, json.Unmarshal([]byte(payload), &m)); m.N != next[m.Site] {
				t.Fatalf("got %s, want number %d", payload, next[m.Site])
			}
			next[m.Site]++
		}
	}
	for _, origin := range s {
		origin.pub(`{"n":1}`)
		for _, sub := range subs {
			expect(t, sub, `{"n":1}`)
		}
	}
	s[0].gives("b: n >= 0", "b: true")
}

func TestSitesDoNotReplayWhatOnlyASampleIsAgreedOf(t *testing.T) {
	t.Parallel()
	origin := sitesRetaining()
	origin.Sites.Feeds.Offers = []federation.Offer{{Rate: 5}, {Price: 2}}
	s := sitesChain(t, origin, sitesRetaining())
	sorted := s[0].sub("n == 1")
	s[0].pub(`{"n":1}`)
	expect(t, sorted, `{"n":1}`) // it is acknowledged once stored, and is live until it has been sorted
	sample := s[1].sub("true", client.Since(time.Hour), client.Rate(0, 5))
	if warnings := fmt.Sprint(sample.Warnings()); !strings.Contains(warnings, "the past of site a is not replayed: cannot meet price 0") {
		t.Errorf("it was warned %s", warnings)
	}
	s[0].pub(`{"n":2}`)
	expect(t, sample, `{"n":2}`)
	expect(t, s[1].sub("true", client.Since(time.Hour), client.Price(2)), `{"n":1}`, `{"n":2}`)
}
