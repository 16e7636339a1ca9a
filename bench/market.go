package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("market-agents", "10,000 concurrent agents settle through a broker that syncs to disk", marketAgents)
	register("market-standing", "1,000,000 standing tasks in a broker: its memory, and how the time grows", marketStanding)
	register("market-ranges", "standing tasks that differ only in ranges: how the time grows", marketRanges)
}

// withMarket runs a broker in a process of its own, so that its memory is its own.
func withMarket(ctx context.Context, use func(*client.Client, *nodeProcess) error) error {
	nodes, err := startNodeProcesses(ctx, 1, "0s")
	for _, n := range nodes {
		defer n.stop()
	}
	if err != nil {
		return err
	}
	c, err := client.Connect(nodes[0].url)
	if err != nil {
		return err
	}
	defer c.Close()
	return use(c, nodes[0])
}

func marketAgents(ctx context.Context) error {
	var seconds [2]float64
	for i, agents := range []int{1000, 10_000} {
		err := withMarket(ctx, func(c *client.Client, _ *nodeProcess) (err error) {
			seconds[i], err = settleAgents(ctx, c, agents/2)
			return err
		})
		if err != nil {
			return err
		}
		fmt.Printf("%6d agents settled in %.2f s: %.0f deals a second\n", agents, seconds[i], float64(agents/2)/seconds[i])
	}
	atMost("time for ten times the agents", seconds[1]/seconds[0], 15)
	return nil
}

// settleAgents starts all buyers and sellers at once. They compete in a hundred products, each seller has one answer
// to sell, and each buyer reads what it bought.
func settleAgents(ctx context.Context, c *client.Client, pairs int) (seconds float64, err error) {
	admin := c.Market("")
	var funding errgroup.Group
	for i := range pairs {
		funding.Go(func() error { _, err := admin.Fund(ctx, fmt.Sprint("buyer", i), 30_00); return err })
	}
	if err := funding.Wait(); err != nil {
		return 0, err
	}
	began := time.Now()
	agents, running := errgroup.WithContext(ctx)
	for i := range pairs {
		product := fmt.Sprintf("customer where product = 'p%d'", i%100)
		agents.Go(func() error {
			return buyOnce(running, c.Market(fmt.Sprint("buyer", i)), "Get "+product+" with price = 30")
		})
		agents.Go(func() error {
			return sellOnce(running, c.Market(fmt.Sprint("seller", i)), fmt.Sprintf("Provide %s with price = %d", product, 10+i%17))
		})
	}
	if err := agents.Wait(); err != nil {
		return 0, err
	}
	seconds = time.Since(began).Seconds()
	stats, err := admin.Stats(ctx)
	if err != nil {
		return 0, err
	}
	if b := stats.Books; stats.Events[wire.EventDeal] != int64(pairs) || stats.Events[wire.DealPaid] != int64(pairs) ||
		b.Held != 0 || b.Balances != b.Deposits || b.Deposits != client.Credits(pairs)*30_00 {
		return 0, fmt.Errorf("the market did not settle: events %v, books %+v", stats.Events, *b)
	}
	return seconds, nil
}

func buyOnce(ctx context.Context, m *client.Market, query string) error {
	task, err := m.Post(ctx, client.MarketPost{MQL: query})
	if err == nil {
		task, err = m.Wait(ctx, task.ID)
	}
	if err != nil {
		return err
	}
	for _, err := range m.Rows(ctx, task.Deals[0]) {
		return err
	}
	return fmt.Errorf("deal %s has no rows", task.Deals[0].ID)
}

func sellOnce(ctx context.Context, m *client.Market, offer string) error {
	task, err := m.Post(ctx, client.MarketPost{MQL: offer})
	var jobs client.MarketJobs
	for err == nil && len(jobs.Jobs) == 0 {
		jobs, err = m.Jobs(ctx, client.MarketPoll{Offer: task.ID, Free: 1, Wait: true})
	}
	if err != nil {
		return err
	}
	return m.Deliver(ctx, jobs.Jobs[0].ID, func(yield func([]any, error) bool) { yield([]any{"an answer"}, nil) })
}

// marketRanges gives each product a range of serial numbers, and so each task a shape that no other product's has.
func marketRanges(ctx context.Context) error {
	serials := func(product int) string {
		return fmt.Sprintf("serial >= %d and serial < %d", 10*product, 10*product+10)
	}
	var seconds [2]float64
	for i, tasks := range []int{10_000, 100_000} {
		err := withMarket(ctx, func(c *client.Client, _ *nodeProcess) error {
			holding, matching, err := holdAndMatch(ctx, c.Market(""), tasks, serials)
			seconds[i] = holding + matching
			return err
		})
		if err != nil {
			return err
		}
		fmt.Printf("%8d tasks were posted, and %d more each found its match, in %.2f s\n", tasks, tasks/20, seconds[i])
	}
	atMost("time for ten times the tasks", seconds[1]/seconds[0], 15)
	return nil
}

func marketStanding(ctx context.Context) error {
	var seconds [2]float64
	var peak float64
	for i, tasks := range []int{100_000, 1_000_000} {
		err := withMarket(ctx, func(c *client.Client, n *nodeProcess) error {
			holding, matching, err := holdAndMatch(ctx, c.Market(""), tasks, func(product int) string { return fmt.Sprintf("product = 'p%d'", product) })
			if err != nil {
				return err
			}
			if peak, err = peakMemory(n); err != nil {
				return err
			}
			seconds[i] = holding + matching
			fmt.Printf("%8d tasks posted in %.2f s; %d more each found its match in %.2f s; at most %.0f MiB resident\n",
				tasks, holding, tasks/20, matching, peak/(1<<20))
			return nil
		})
		if err != nil {
			return err
		}
	}
	atMost("GiB resident at the peak, with 1,000,000 tasks", peak/(1<<30), 2)
	atMost("time for ten times the tasks", seconds[1]/seconds[0], 15)
	return nil
}

// holdAndMatch posts five requests and five offers for each product, too far apart in price to deal, so that each is
// tried against the others and sleeps. Then for every other product it posts a request that must find the cheapest.
func holdAndMatch(ctx context.Context, m *client.Market, tasks int, where func(product int) string) (holding, matching float64, err error) {
	products := tasks / 10
	holding, err = loadTasks(ctx, m, tasks, func(i int) client.MarketPost {
		product, round := i%products, i/products
		if round%2 == 0 {
			return client.MarketPost{As: fmt.Sprint("buyer", i%997), MQL: fmt.Sprintf("Get customer where %s with price = %d", where(product), 1+round)}
		}
		return client.MarketPost{As: fmt.Sprint("seller", i%997), MQL: fmt.Sprintf("Provide customer where %s with price = %d", where(product), 19+round)}
	})
	if err != nil {
		return 0, 0, err
	}
	if _, err := m.Fund(ctx, "rich", client.Credits(products)*20_00); err != nil {
		return 0, 0, err
	}
	matching, err = loadTasks(ctx, m, products/2, func(i int) client.MarketPost {
		return client.MarketPost{As: "rich", MQL: "Get customer where " + where(2*i) + " with price = 30"}
	})
	if err != nil {
		return 0, 0, err
	}
	stats, err := m.Stats(ctx)
	if err == nil && (stats.Books.Held != client.Credits(products/2)*20_00 || stats.Requests+stats.Offers != tasks-products/2) {
		err = fmt.Errorf("the matches are wrong: %d requests and %d offers stand, and %v is held", stats.Requests, stats.Offers, stats.Books.Held)
	}
	return holding, matching, err
}

func loadTasks(ctx context.Context, m *client.Market, count int, post func(int) client.MarketPost) (seconds float64, err error) {
	const batch = 1000
	began := time.Now()
	var loads errgroup.Group
	loads.SetLimit(3)
	for from := 0; from < count; from += batch {
		loads.Go(func() error {
			var posts []client.MarketPost
			for i := from; i < min(from+batch, count); i++ {
				posts = append(posts, post(i))
			}
			return m.Load(ctx, posts)
		})
	}
	err = loads.Wait()
	return time.Since(began).Seconds(), err
}

func peakMemory(n *nodeProcess) (bytes float64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.cmd.Process.Pid))
	found := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	if found == nil {
		return 0, fmt.Errorf("peak memory is read from Linux's /proc: %w", err)
	}
	kib, err := strconv.ParseFloat(string(found[1]), 64)
	return kib * 1024, err
}
