package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// faultTotals is what a run has done.
type faultTotals struct {
	rounds, acknowledged, unconfirmed             int
	live, stock, durable, missed, gaps            int
	puts, reads, deals, dealsAfar, unanswered     int
	streamed, beyondPlain, flooded                int
	events, snapshots, jobs, jobsAgain            int
	answered, answeredAfar, unmatched, failedAsks int
	edits, restored, refusedBackups               int
	lag, recovery                                 time.Duration
	faults                                        map[history.FaultKind]int
	kills                                         map[string]int
}

func (t *faultTotals) add(h *history.Round) {
	missed, beyondPlain := h.Missed()
	t.lag, t.missed, t.beyondPlain, t.reads = max(t.lag, h.Lag()), t.missed+missed, t.beyondPlain+beyondPlain, t.reads+len(h.Reads)
	for _, f := range h.Faults {
		if t.faults[f.Kind]++; f.Kind == history.Kill {
			t.kills[f.Target]++
		}
	}
	for _, p := range h.Publishers {
		for _, m := range p.Sent {
			t.acknowledged, t.unconfirmed = t.acknowledged+one(m.Stored()), t.unconfirmed+one(!m.Stored())
			t.streamed += one(p.Streamed)
		}
	}
	for _, s := range h.Subscribers {
		t.live, t.durable = t.live+one(!s.Durable)*len(s.Got), t.durable+one(s.Durable)*len(s.Got)
		t.stock, t.gaps = t.stock+one(s.Stock)*len(s.Got), t.gaps+len(s.Gaps)
	}
	for _, w := range h.Watches {
		t.events, t.snapshots = t.events+one(!w.Once)*len(w.Events), t.snapshots+one(w.Once && w.Refused == "")
	}
	for _, q := range h.Queues {
		for _, hold := range q.Holds {
			t.jobs, t.jobsAgain = t.jobs+one(!hold.Confirmed.IsZero()), t.jobsAgain+one(hold.Count > 1)
		}
	}
	for _, a := range h.Asks {
		_, where, _ := strings.Cut(a.By, "@")
		t.answered, t.answeredAfar = t.answered+one(a.By != ""), t.answeredAfar+one(a.By != "" && siteOf(where) != a.Site)
		t.unmatched, t.failedAsks = t.unmatched+one(a.NoResponders), t.failedAsks+one(a.By == "" && !a.NoResponders)
	}
	for _, f := range h.Floods {
		t.flooded += f.Messages
	}
	for _, m := range h.Mirrors {
		t.edits += len(m.Edits)
	}
	for _, b := range h.Backups {
		t.restored, t.refusedBackups = t.restored+one(b.Refused == ""), t.refusedBackups+one(b.Refused != "")
	}
	for _, d := range h.Deals {
		t.deals, t.dealsAfar, t.unanswered = t.deals+d.Paid, t.dealsAfar+d.Paid*one(d.BuyerSite != d.SellerSite), t.unanswered+one(d.Paid == 0)
	}
}

func one(counts bool) int {
	if counts {
		return 1
	}
	return 0
}

// summarise logs the totals, and fails a run that did not do all that it should.
func (r *faultRun) summarise(took time.Duration) {
	t, rewrites, onChannels := r.totals, 0, 0
	for _, site := range faultSites {
		tree, err := r.admins[site].Tree(testkit.Context(r.t), client.TreeRequest{})
		testkit.Must(r.t, err)
		rewrites += int(tree.Version)
	}
	for _, broker := range faultBrokers {
		onChannels += r.metrics(broker)["coppice_channel_publishes"+inEvents]
	}
	r.t.Logf("seed %d: %d rounds in %v, with the faults %v", *faultSeed, t.rounds, took.Round(time.Second), t.faults)
	r.t.Logf("messages: %d acknowledged, %d unconfirmed; %d live and %d durable deliveries, %d of them to stock clients",
		t.acknowledged, t.unconfirmed, t.live, t.durable, t.stock)
	r.t.Logf("live deliveries missed or late in faults: %d, with %d gaps reported; %d were where deliveries across a link that plain NATS would have made",
		t.missed, t.gaps, t.beyondPlain)
	r.t.Logf("from streams: %d messages; floods: %d; views: %d events and %d snapshots; queues: %d jobs confirmed, with %d further deliveries",
		t.streamed, t.flooded, t.events, t.snapshots, t.jobs, t.jobsAgain)
	r.t.Logf("requests: %d answered, %d of them across a link, %d told of no responders, %d failed; mirror: %d edits; backups: %d restored, %d refused",
		t.answered, t.answeredAfar, t.unmatched, t.failedAsks, t.edits, t.restored, t.refusedBackups)
	r.t.Logf("rewrites: %d; objects: %d versions put, %d read; deals: %d paid, %d of them between sites, and %d questions unanswered",
		rewrites, t.puts, t.reads, t.deals, t.dealsAfar, t.unanswered)
	r.t.Logf("longest wait within a site that had no fault: %v; longest recovery after a round's last fault: %v",
		t.lag.Round(time.Millisecond), t.recovery.Round(100*time.Millisecond))

	for what, count := range map[string]int{
		"messages": t.acknowledged / 100, "live deliveries": t.live / 100, "durable deliveries": t.durable / 100, "stock deliveries": t.stock / 100,
		"rewrites": rewrites / 5, "publishes on channels": onChannels, "puts": t.puts / 3, "reads": t.reads / 10, "deals between sites": t.dealsAfar,
		"messages from streams": t.streamed / 10, "events of watches": t.events / 100, "snapshots": t.snapshots, "jobs": t.jobs / 10,
		"further deliveries of jobs": t.jobsAgain, "answers across a link": t.answeredAfar, "unmatched requests": t.unmatched,
		"edits": t.edits, "restored backups": t.restored * 4,
	} {
		if count < t.rounds {
			r.t.Errorf("the run had too few %s", what)
		}
	}
	for _, kind := range faultKinds {
		if *faultFirst == 1 && t.rounds >= 2 && t.faults[kind] == 0 {
			r.t.Errorf("the run had no %s", kind)
		}
	}
}

// drain returns what has been written, and forgets it.
func (o *output) drain() []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.buffer.Reset()
	return append([]byte(nil), o.buffer.Bytes()...)
}

func (r *faultRun) roundFolder(round int) string {
	return filepath.Join(r.folder, fmt.Sprint("round-", round))
}

// keep appends to a file in the folder of the present round.
func (r *faultRun) keep(name string, data []byte) {
	testkit.Must(r.t, os.MkdirAll(r.roundFolder(r.round), 0o750))
	file, err := os.OpenFile(filepath.Join(r.roundFolder(r.round), name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	testkit.Must(r.t, err)
	defer file.Close()
	_, err = file.Write(data)
	testkit.Must(r.t, err)
}

func (r *faultRun) keepJSON(name string, value any) {
	data, err := json.Marshal(value)
	testkit.Must(r.t, err)
	r.keep(name+".json", append(data, '\n'))
}

func (r *faultRun) collectLogs() {
	for name, n := range r.brokers {
		r.keep(name+".log", n.stderr.drain())
	}
}

// finish removes the folder of a run that passed. Otherwise it adds each site's status and each broker's goroutines.
func (r *faultRun) finish() {
	if !r.t.Failed() {
		testkit.Must(r.t, os.RemoveAll(r.folder))
		return
	}
	r.record(func(h *history.Round) { r.keepJSON("unfinished", h) })
	for site, admin := range r.admins {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		if status, err := admin.Status(ctx, 0, 0); err == nil {
			r.keepJSON(site+"-status", status)
		}
		cancel()
	}
	for _, n := range r.brokers {
		n.signal(syscall.SIGCONT)
		n.signal(syscall.SIGQUIT)
	}
	for _, n := range r.brokers {
		await(5*time.Second, func() bool { return !n.running() })
	}
	r.collectLogs()
	const command = "go test ./e2e -run TestFaultRun -v -timeout 0 -faults.seed %d -faults.first %d -faults.rounds %d"
	last := r.round
	if len(r.failed) > 0 {
		last = r.failed[0]
	}
	r.t.Logf("the history and the logs are in %s\nto replay the run:\n\t"+command+"\nor only round %d:\n\t"+command,
		r.folder, *faultSeed, *faultFirst, max(last-*faultFirst+1, 0), last, *faultSeed, max(last, 1), min(last, 1))
}
