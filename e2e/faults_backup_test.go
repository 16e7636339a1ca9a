package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// backedUp are the sites that take turns. A broker that was restored from the mirror's site would write to the same folder.
var backedUp = []string{"west", "hub"}

// A restoredSite is a broker with no links that runs on a backup, and the clients that read it.
type restoredSite struct {
	*history.Backup
	// since is when the round began.
	since    time.Time
	client   *client.Client
	durables []string
	running  loop.Group
}

// startBackup runs the command among a round's faults, and returns what waits for it and names the file.
func (r *faultRun) startBackup() (wait func() (file string)) {
	if r.round == 0 {
		return func() string { return "" }
	}
	random, site := r.dice("backup"), backedUp[r.round%len(backedUp)]
	b := &history.Backup{Site: site, Confirmed: map[string][]uint64{}}
	r.restored = &restoredSite{Backup: b, since: time.Now()}
	url, _ := r.dial(site)
	file, done := filepath.Join(r.folder, "backup.zip"), make(chan struct{})
	r.standing.Go(func() {
		defer close(done)
		loop.Rest(r.t.Context(), time.Duration(1000+random.IntN(5000))*time.Millisecond)
		r.record(func(h *history.Round) {
			b.Began = time.Now()
			b.Deals = slices.DeleteFunc(slices.Clone(h.Deals), func(d history.Deal) bool { return d.BuyerSite != site })
			for _, q := range h.Queues {
				for _, hold := range q.Holds {
					if !hold.Confirmed.IsZero() && q.Site == site {
						b.Confirmed[q.Name] = append(b.Confirmed[q.Name], hold.Job)
					}
				}
			}
		})
		ctx, cancel := context.WithTimeout(r.t.Context(), testkit.Patience)
		defer cancel()
		out, err := exec.CommandContext(ctx, binary, "backup", file, "-s", url).CombinedOutput()
		if b.Ended = time.Now(); err != nil {
			b.Refused = err.Error() + ": " + string(out)
		}
	})
	return func() string {
		<-done
		r.record(func(h *history.Round) { h.Backups = append(h.Backups, b) })
		if b.Refused != "" {
			r.t.Logf("the backup of %s was refused: %s", site, b.Refused)
			r.restored = nil
			return ""
		}
		return file
	}
}

// restore starts a broker on a backup, and reads what it has. Its readers go on while the round settles.
func (r *faultRun) restore(file string) {
	if file == "" {
		return
	}
	site, data := r.restored, filepath.Join(r.folder, "restored")
	succeed(r.t, "restore", file, "--data", data)
	n := serve(r.t, "--data", data, "--config", configFile(r.t, "%s", siteConfig(site.Site)))
	site.client = n.connect()
	site.running.OnStop(func() {
		site.client.Close()
		n.kill()
		r.keep("restored.log", n.stderr.drain())
		testkit.Must(r.t, os.RemoveAll(data))
		if slices.Contains(r.failed, r.round) {
			testkit.Must(r.t, os.Rename(file, filepath.Join(r.roundFolder(r.round), filepath.Base(file))))
		}
	})
	r.t.Cleanup(site.running.Stop)
	ctx, cancel := context.WithTimeout(r.t.Context(), testkit.Patience)
	defer cancel()
	r.readRestoredMessages(ctx, site)

	watch := snapshot(ctx, site.client, site.Site, history.Want{Kinds: wantedKinds, Least: history.DeleteBelow})
	if watch.Began = site.Began; watch.Refused != "" {
		r.t.Errorf("round %d: the restored view of %s cannot be read: %s", r.round, site.Site, watch.Refused)
	}
	site.Watch = watch
	for _, home := range faultSites {
		for i := range objectsEach {
			if read, whole := r.readFrom(site.client, site.Site, objectName(home, i)); whole {
				read.Began = site.Began
				site.Reads = append(site.Reads, read)
			}
		}
	}
	buyer, err := client.Connect(n.url, logIn(site.Site, history.Buyer))
	testkit.Must(r.t, err)
	defer buyer.Close()
	for i, deal := range site.Deals {
		site.Deals[i] = outcome(ctx, marketOf(buyer, site.Site, history.Buyer), deal)
	}
	site.Accounts = r.accounts(ctx, site.client, site.Site)
}

// readRestoredMessages replays the round, and empties each durable interest and queue.
func (r *faultRun) readRestoredMessages(ctx context.Context, site *restoredSite) {
	replay := &history.Subscriber{Name: "a replay", Want: history.Want{Kinds: wantedKinds}}
	site.Readers = append(site.Readers, replay)
	_, err := site.client.Subscribe(ctx, spell(replay.Want), client.Local(), client.From(client.Start{Time: site.since}),
		client.Handle(func(m client.Message) { r.arrive(replay, m.Header, m.Payload, m.Sequence()) }, func(gap *client.Gap) { r.tellGap(replay, gap) }))
	testkit.Must(r.t, err)
	durables, err := site.client.Durables(ctx)
	testkit.Must(r.t, err)
	for _, original := range r.history.Subscribers {
		if !original.Durable || original.Site != site.Site {
			continue
		}
		s := &history.Subscriber{Name: original.Name, Want: original.Want, Durable: true, Floor: original.Floor}
		at := slices.IndexFunc(durables, func(d client.DurableInfo) bool { return d.Name == durableName(s) })
		if at < 0 {
			r.t.Fatalf("round %d: the backup lacks %s", r.round, s.Name)
		}
		site.Readers, site.durables = append(site.Readers, s), append(site.durables, durableName(s))
		site.running.Go(func(ctx context.Context) {
			if durables[at].Queue {
				r.emptyQueue(ctx, site.client, s)
			} else {
				r.work(ctx, site.client, durables[at], s)
			}
		})
	}
}

func (r *faultRun) emptyQueue(ctx context.Context, c *client.Client, s *history.Subscriber) {
	taker, err := c.Take(ctx, client.DurableName{Name: durableName(s)}, "")
	var acknowledging sync.WaitGroup
	defer acknowledging.Wait()
	for err == nil {
		taker.Ahead = 64
		var job client.Job
		if job, err = taker.Next(ctx); err == nil {
			r.arrive(s, job.Header, job.Payload, job.Sequence())
			acknowledging.Go(func() { _ = taker.Ack(ctx, job) }) // or else it comes again
		}
	}
	if ctx.Err() == nil {
		r.tellGap(s, err)
	}
}

func (r *faultRun) auditRestored() {
	if site := r.restored; site != nil {
		site.Left = r.left(site.client, site.durables...)
	}
}

func (r *faultRun) endRestored() {
	if r.restored != nil {
		r.restored.running.Stop()
		r.restored = nil
	}
}
