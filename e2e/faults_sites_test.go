package e2e

import (
	"bufio"
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/badlink"
)

// faultRetention is how long faultConfig keeps messages and records.
const faultRetention = 5 * time.Minute

// faultConfig leaves every timeout at its default but the market's grace. It keeps records for minutes, so that a long
// run reaches a steady state, and has reflection act within a round.
var faultConfig = fmt.Sprintf(`
retain: %[1]v
from_stream: [%[2]s]
market: {keep: %[1]v, grace: 15s}
reflection: {policies: {filters: {settle: 1s, prune_after: 3s}}}
`, faultRetention, userStream)

func siteOf(broker string) string {
	site, _, _ := strings.Cut(broker, "-")
	return site
}

// startSites starts the brokers. A link has a proxy for each node that it can dial.
func (r *faultRun) startSites() {
	r.t.Setenv(passwordEnv, faultPassword)
	routes := []string{testkit.Address(r.t), testkit.Address(r.t), testkit.Address(r.t)}
	for i, name := range faultBrokers {
		config := siteConfig(siteOf(name))
		if i < len(routes) { // nodes that named each other to clients would let them round the proxies
			config = siteConfig(siteOf(name), fmt.Sprintf("server_name: %s, cluster {name: hub, no_advertise: true, listen: %s, routes: [nats://%s]}",
				name, routes[i], strings.Join(routes, ", nats://")))
		}
		var dials []string
		for _, link := range faultLinks {
			if far, dialled := strings.CutPrefix(link, name+"-"); dialled {
				var urls []string
				for _, n := range r.nodesOf(far) {
					proxy := badlink.New(r.t, n.url).Delay(0)
					r.links[link], urls = append(r.links[link], proxy), append(urls, proxy.URL())
				}
				dials = append(dials, fmt.Sprintf("%s: {url: '%s', user: %s, password_env: %s}", far, strings.Join(urls, ","), name, passwordEnv))
			}
		}
		config += "sites: {links: {" + strings.Join(dials, ", ") + "}}\n"
		r.brokers[name] = launch(r.t, "--config", configFile(r.t, "%s", config))
	}
	r.awaitSites()
}

// awaitSites waits until every broker is ready and every link is up.
func (r *faultRun) awaitSites() {
	for _, name := range faultBrokers {
		r.brokers[name].ready()
	}
	testkit.Eventually(r.t, "the links to be up", func() bool {
		up := 0
		for _, name := range faultBrokers {
			for metric, value := range r.metrics(name) {
				if strings.HasPrefix(metric, "coppice_link_up{") {
					up += value
				}
			}
		}
		return up == 2*len(faultLinks) || !loop.Rest(r.t.Context(), 200*time.Millisecond)
	})
}

// nodesOf returns a broker, or the brokers of a site.
func (r *faultRun) nodesOf(where string) (nodes []*node) {
	for _, name := range faultBrokers {
		if name == where || siteOf(name) == where {
			nodes = append(nodes, r.brokers[name])
		}
	}
	return nodes
}

func persistent() []nats.Option {
	return []nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond), nats.DontRandomize(), nats.Timeout(5 * time.Second),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
}

// dial returns what connects to one broker, and stays with it through a pause; or to any of a cluster, and leaves one that hangs.
func (r *faultRun) dial(where string) (string, []nats.Option) {
	var urls []string
	for _, n := range r.nodesOf(where) {
		urls = append(urls, n.url)
	}
	options := persistent()
	if len(urls) > 1 {
		options = append(options, nats.PingInterval(time.Second), nats.MaxPingsOutstanding(4))
	}
	return strings.Join(urls, ","), options
}

func (r *faultRun) connect(where string, more ...nats.Option) *client.Client {
	url, options := r.dial(where)
	c, err := client.Connect(url, append(options, more...)...)
	testkit.Must(r.t, err)
	r.t.Cleanup(c.Close)
	return c
}

func (r *faultRun) connectStock(where string) *nats.Conn {
	url, options := r.dial(where)
	nc, err := nats.Connect(url, options...)
	testkit.Must(r.t, err)
	r.t.Cleanup(nc.Close)
	return nc
}

// metrics returns a running broker's metrics, by their names and labels.
func (r *faultRun) metrics(broker string) map[string]int {
	metrics, err := r.brokers[broker].metrics()
	testkit.Must(r.t, err)
	return metrics
}

func (n *node) metrics() (map[string]int, error) {
	response, err := (&http.Client{Timeout: testkit.Patience}).Get(n.http + "/metrics")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	metrics := map[string]int{}
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		name, text, _ := strings.Cut(lines.Text(), " ")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			metrics[name] = int(value)
		}
	}
	return metrics, nil
}

func (r *faultRun) holder() (name string) {
	testkit.Eventually(r.t, "a node to hold the lease", func() bool {
		return slices.ContainsFunc(faultBrokers[:3], func(node string) bool {
			name = node
			return r.metrics(node)["coppice_lease_held"] == 1
		})
	})
	return name
}

// aim names the holder in a plan. A broker that is never killed is paused past its lease instead, and one that is
// hit already passes the fault on to the next.
func (r *faultRun) aim(plan []plannedFault) {
	for i := range plan {
		f := &plan[i]
		if f.target != leaseHolder {
			continue
		}
		holder := r.holder()
		if other := slices.IndexFunc(plan, func(other plannedFault) bool { return other.target == holder }); other >= 0 {
			plan[other].target = faultBrokers[slices.IndexFunc(faultBrokers, func(name string) bool {
				return !slices.ContainsFunc(plan, func(f plannedFault) bool { return f.target == name })
			})]
		}
		f.target = holder
	}
	for i, f := range plan {
		if f.kind == history.Kill && slices.Contains(neverKilled, f.target) {
			plan[i].kind, plan[i].lasts = history.Pause, f.lasts+5*time.Second
		}
	}
}

// inflict carries out a plan, and returns when its last fault has been lifted.
func (r *faultRun) inflict(plan []plannedFault) {
	type step struct {
		at time.Duration
		do func()
	}
	var steps []step
	for _, f := range plan {
		var lift func()
		var index int
		steps = append(steps, step{f.at, func() {
			r.record(func(h *history.Round) {
				index, h.Faults = len(h.Faults), append(h.Faults, history.Fault{Kind: f.kind, Target: f.target, Site: siteOf(f.target), From: time.Now()})
			})
			lift = r.begin(f)
		}}, step{f.at + f.lasts, func() {
			lift()
			r.record(func(h *history.Round) { h.Faults[index].Until = time.Now() })
		}})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	began := time.Now()
	for _, s := range steps {
		time.Sleep(time.Until(began.Add(s.at)))
		s.do()
	}
}

// begin inflicts a fault, and returns what lifts it.
func (r *faultRun) begin(f plannedFault) (lift func()) {
	n := r.brokers[f.target]
	each := func(do func(*badlink.Link)) {
		for _, proxy := range slices.Concat(r.links[f.target], r.bridges[f.target]) {
			do(proxy)
		}
	}
	switch f.kind {
	case history.Kill:
		n.kill()
		r.collectLogs()
		return func() { n.process = start(r.t, n.args...) }
	case history.Pause:
		n.signal(syscall.SIGSTOP)
		return func() { n.signal(syscall.SIGCONT) }
	case history.Cut:
		each((*badlink.Link).Cut)
		return func() { each((*badlink.Link).Restore) }
	case history.Delay:
		each(func(l *badlink.Link) { l.Delay(f.roundTrip) })
		return func() { each(func(l *badlink.Link) { l.Delay(0) }) }
	case history.Stall:
		each((*badlink.Link).Stall)
	case history.Stuck:
		r.stick(f.target)
	case history.Flood:
		r.flood(f.target, f.lasts)
	case history.Costly:
		return r.overspend(f.target)
	}
	return func() {}
}
