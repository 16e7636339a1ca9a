package e2e

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestWatchingShipsFromTheCommand(t *testing.T) {
	t.Parallel()
	ships, n := testkit.Data(t, "keyed/ny-harbor-ais.csv"), serve(t, "--retain", "1h")
	succeed(t, "view", "add", "ships", "--key", "MMSI", "-s", n.url)
	rows, watches := map[string][4]int{
		"SOG > 10": {126, 563, 116, 10}, "LAT in 40.68..40.71 && LON in -74.03..-74.0": {36, 324, 27, 9},
		"distance(LAT, LON, 40.6892, -74.0445) <= 3000": {53, 759, 25, 28},
	}, map[string]*process{}
	for filter, want := range rows {
		watches[filter] = start(t, "watch", "ships", filter, "--count", fmt.Sprint(1+want[0]+want[1]+want[2]), "-s", n.url)
		watches[filter].says("subscribed")
	}
	succeed(t, "pub", ships, "-s", n.url)
	for filter, want := range rows {
		code, out := watches[filter].wait(), watches[filter].stdout.String()
		events := func(name string) int { return strings.Count(out, `{"event":"`+name+`","key":[`) }
		left := strings.Count(succeed(t, "view", "get", "ships", filter, "-s", n.url), "\n")
		if got := [4]int{events("enter"), events("update"), events("leave"), left}; got != want || code != 0 || !strings.HasPrefix(out, `{"event":"ready"}`) {
			t.Errorf("%s gave %v and the status %d, want %v", filter, got, code, want)
		}
	}
	want := `{"event":"enter","key":[367000140],"record":{"MMSI":367000140,"Length":94.0}}` + "\n" + `{"event":"ready"}` + "\n"
	if got := succeed(t, "watch", "ships", "MMSI == 367000140", "--select", "Length", "--count", "2", "-s", n.url); got != want {
		t.Errorf("got %s", got)
	}
	if got := succeed(t, "view", "get", "ships", "MMSI == 367000140", "--count-by", "VesselType", "-s", n.url); got != `{"key":[60],"record":{"count":1}}`+"\n" {
		t.Errorf("got %s", got)
	}
	if got := succeed(t, "sub", "MMSI == 367000140", "--select", "Length", "--since", "1h", "--count", "1", "-s", n.url); got != `{"Length":94.0}`+"\n" {
		t.Errorf("got %s", got)
	}
	durableFails(t, 1, `did you mean "ships"`, "watch", "ship", "-s", n.url)
	durableFails(t, 2, "needs --key", "view", "add", "boats", "-s", n.url)
	durableFails(t, 2, "needs a filter", "view", "delete", "ships", "-s", n.url)
}

func TestTheLiveBoardExample(t *testing.T) {
	t.Parallel()
	n := serve(t, "--retain", "1h")
	succeed(t, "view", "add", "vans", "--key", "id", "-s", n.url)
	succeed(t, "pub", `{"id":"v1","free":true}`, "-s", n.url)
	board := startNodeExample(t, "board.js", n)
	shows := func(line string) {
		testkit.Eventually(t, "the board to show "+line, func() bool { return strings.HasSuffix(board.stdout.String(), line+"\n") })
	}
	shows("1 free: v1")
	succeed(t, "pub", `{"id":"v2","free":true}`, "-s", n.url)
	shows("2 free: v1 v2")
	n.restart()
	succeed(t, "pub", `{"id":"v1","free":false}`, "-s", n.url)
	shows("1 free: v2")
}

// Brokers are killed under numbered publishes. A message that the view took twice would count as late, and one that it missed
// would leave a key behind or lacking. In a cluster a retry can be stored after its successors, and is then rightly late.
func TestAViewIsExactThroughKills(t *testing.T) {
	t.Parallel()
	for _, clustered := range []bool{false, true} {
		t.Run(fmt.Sprint("clustered ", clustered), func(t *testing.T) {
			t.Parallel()
			kills := 3
			if testkit.Long() {
				kills = 20
			} else if clustered {
				t.Skip("set COPPICE_LONG=1; a graceful change of holder is tested in package broker")
			}
			if clustered {
				l := startSite(t, "")
				killUnderAView(t, l.admin, kills, func() { l.nodes[l.holder()].restart() }, true)
			} else {
				n := serve(t, "--retain", "1h")
				killUnderAView(t, n.connect(), kills, n.restart, false)
			}
		})
	}
}

func killUnderAView(t *testing.T, c *client.Client, kills int, kill func(), clustered bool) {
	_, err := c.AddView(testkit.Context(t), client.View{Name: "sums", Key: []string{"id"}, Order: "n", Delete: "gone"})
	testkit.Must(t, err)
	w, err := c.Watch(testkit.Context(t), "sums", "n % 2 == 0", client.Keep(), client.Fields("n"))
	testkit.Must(t, err)
	const perRound = 200
	want, rounds, pad := map[string]string{}, make(chan struct{}, 1), strings.Repeat("p", 1000)
	stop := loop.Background(func(ctx context.Context) {
		r := rand.New(rand.NewPCG(2, 5))
		for first := 0; ctx.Err() == nil; first += perRound {
			var payloads []string
			for n := first; n < first+perRound; n++ {
				id, gone := r.IntN(n/4+1), r.IntN(10) == 0
				payloads = append(payloads, fmt.Sprintf(`{"id":%d,"n":%d,"gone":%t,"pad":%q}`, id, n, gone, pad))
				if delete(want, fmt.Sprintf("[%d]", id)); !gone && n%2 == 0 {
					want[fmt.Sprintf("[%d]", id)] = fmt.Sprintf(`{"id":%d,"n":%d}`, id, n)
				}
			}
			for !publishWithIDs(t, c, first, payloads) && t.Context().Err() == nil {
				loop.Rest(t.Context(), loop.Beat)
			}
			loop.Ring(rounds)
		}
	})
	defer stop()
	for range kills + 1 {
		for range 10 {
			select {
			case <-rounds:
			case <-testkit.Context(t).Done():
				t.Fatal("publishing stands still")
			}
		}
		if kills--; kills >= 0 {
			kill()
		}
	}
	stop()
	testkit.Eventually(t, "the watch to have the last record of each key", func() bool {
		got, current := w.Records()
		return current && maps.EqualFunc(got, want, func(m client.Message, want string) bool { return string(m.Payload) == want })
	})
	views, err := c.Views(testkit.Context(t))
	testkit.Must(t, err)
	if v := views[0]; v.Incomplete != "" || v.Late > 0 && !clustered {
		t.Errorf("the view is %+v", v)
	}
}

// publishWithIDs reports whether all were acknowledged.
func publishWithIDs(t *testing.T, c *client.Client, first int, payloads []string) bool {
	ctx := testkit.Context(t)
	for i, payload := range payloads {
		if c.Publish(ctx, []byte(payload), nats.Header{"Nats-Msg-Id": {fmt.Sprint(first + i)}}) != nil {
			return false
		}
	}
	return c.Flush(ctx) == nil
}
