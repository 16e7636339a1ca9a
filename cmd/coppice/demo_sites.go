package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/proxy"
)

// demoHome names the demo's own broker when it has neighbours.
const demoHome = "dublin"

// demoSites are the firm's head office and two branches, each a broker. The branches link only to the head office, which
// relays between them.
type demoSites struct {
	dublin, paris, madrid *client.Client
	// addresses lists the branches' consoles.
	addresses string
	work      *errgroup.Group
	closers   []func()
}

// startDemoSites links two branches to home, and sets all three to work. The context returned ends if that work fails.
func startDemoSites(ctx context.Context, home *broker.Broker, config broker.Config) (*demoSites, context.Context, error) {
	s := &demoSites{}
	ctx, cancel := context.WithCancel(ctx)
	s.work, ctx = errgroup.WithContext(ctx)
	err := s.link(ctx, home, config)
	for _, step := range []func(context.Context) error{s.shareFeeds, s.shareObjects, s.openMarket} {
		if err == nil {
			err = step(ctx)
		}
	}
	s.closers = append(s.closers, func() {
		cancel()
		_ = s.work.Wait() // the context has reported any failure
	})
	if err != nil {
		s.close()
	}
	return s, ctx, err
}

func (s *demoSites) close() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}

func (s *demoSites) link(ctx context.Context, home *broker.Broker, config broker.Config) (err error) {
	connect := func(b *broker.Broker) (*client.Client, error) {
		c, err := client.Connect(b.URL())
		if err == nil {
			s.closers = append(s.closers, c.Close)
		}
		return c, err
	}
	branch := func(site string) (*client.Client, error) {
		config.Site, config.Listen, config.HTTP, config.Peers = site, "127.0.0.1:0", "127.0.0.1:0", []string{home.URL()}
		b, err := broker.Start(ctx, config)
		if err != nil {
			return nil, err
		}
		s.closers = append(s.closers, b.Close)
		s.addresses += fmt.Sprintf("\n%-8s %s, console %s", site, b.URL(), b.HTTPURL())
		return connect(b)
	}
	if s.dublin, err = connect(home); err != nil {
		return err
	}
	if s.paris, err = branch("paris"); err != nil {
		return err
	}
	s.madrid, err = branch("madrid")
	return err
}

// every repeats a step until the demo ends.
func (s *demoSites) every(ctx context.Context, pause time.Duration, step func(n int) error) {
	s.work.Go(func() error {
		for n, ticks := 0, time.Tick(pause); ; n++ {
			if err := step(n); err != nil {
				return err
			}
			select {
			case <-ticks:
			case <-ctx.Done():
				return nil
			}
		}
	})
}

// shareFeeds has the branches want their countries' jobs, and the others want to know where Madrid's vans are.
func (s *demoSites) shareFeeds(ctx context.Context) error {
	discard := client.Handle(func(client.Message) {}, func(*client.Gap) {})
	for _, want := range []struct {
		at           *client.Client
		name, filter string
		terms        []client.Option
	}{
		{s.paris, "dispatch", `country == "FR"`, nil},
		{s.paris, "bicycles", `country == "FR" && weight < 10`, nil},
		{s.paris, "speed watch", `van > 0 && speed > 80`, nil},
		{s.madrid, "wallboard", `country == "ES"`, []client.Option{client.Rate(1, 2), client.Per("city"), client.Delay(time.Second)}},
		{s.dublin, "fleet map", `van > 0`, []client.Option{client.Rate(1, 1), client.Per("van")}},
	} {
		if _, err := want.at.Subscribe(ctx, want.filter, append(want.terms, client.Named(want.name), discard)...); err != nil {
			return err
		}
	}
	s.every(ctx, demoTick, func(n int) error {
		position := fmt.Appendf(nil, `{"van":%d,"speed":%d}`, 1+n%4, rand.IntN(110))
		return errors.Join(s.madrid.Publish(ctx, position, nil), s.madrid.Flush(ctx))
	})
	return nil
}

// shareObjects has all three follow the firm's maps, and the head office follow Madrid's tariffs, which keep changing.
func (s *demoSites) shareObjects(ctx context.Context) error {
	put := func(at *client.Client, name, label, title, content string) error {
		_, err := at.PutObject(ctx, client.ObjectPut{Name: name, Labels: []string{"example.org/" + label}, Title: title}, strings.NewReader(content))
		return err
	}
	follow := func(at *client.Client, label string) error {
		_, err := at.Follow(ctx, client.Follow{Label: "example.org/" + label})
		return err
	}
	s.every(ctx, 10*time.Second, func(n int) error {
		return put(s.madrid, "tariffs.csv", "prices", "What a kilo costs", fmt.Sprintf("zone,price\ncity,%d\ncountry,%d\n", 4+n%3, 9+n%5))
	})
	return errors.Join(
		put(s.dublin, "cork-rounds.csv", "maps/ireland", "The stops of each round", demoRounds(4000)),
		put(s.dublin, "galway-rounds.csv", "maps/ireland", "The stops of each round", demoRounds(900)),
		put(s.paris, "lyon-rounds.csv", "maps/france", "The stops of each round", demoRounds(12000)),
		follow(s.dublin, "maps"), follow(s.paris, "maps"), follow(s.madrid, "maps"), follow(s.dublin, "prices"))
}

func demoRounds(stops int) string {
	var text strings.Builder
	text.WriteString("round,stop,minutes\n")
	for stop := range stops {
		fmt.Fprintf(&text, "%d,%d,%d\n", 1+stop/40, 1+stop%40, 2+rand.IntN(9))
	}
	return text.String()
}

// openMarket has two sellers offer a table each, and two buyers at the head office take turns to ask for them.
func (s *demoSites) openMarket(ctx context.Context) error {
	const plenty = 100_000_00 // cents
	_, errPlanning := s.dublin.Market("").Fund(ctx, "planning", plenty)
	_, errSales := s.dublin.Market("").Fund(ctx, "sales", plenty)
	err := errors.Join(errPlanning, errSales,
		s.sell(ctx, s.dublin.Market("depots"), "Depot", "with price = 2", "Town,Bays\nDublin,24\nCork,10\nGalway,6\n"),
		s.sell(ctx, s.madrid.Market("garage"), "Van", "with price = 5", "Plate,Fuel,Payload\nM-101,electric,650\nM-102,diesel,1200\nB-207,electric,800\n"))
	if err != nil {
		return err
	}
	asks := [][2]string{
		{"planning", "Get Town, Bays where Bays > 8 with price = 4"},
		{"sales", "Get Plate, Payload where Fuel = 'electric' with price = 8"},
		{"sales", "Get Town with price = 3"},
	}
	s.every(ctx, 3*time.Second, func(n int) error {
		ask := asks[n%len(asks)]
		_, err := s.dublin.Market(ask[0]).Ask(ctx, client.MarketPost{MQL: ask[1]}, nil)
		if _, unanswered := errors.AsType[*client.UnansweredError](err); unanswered {
			return nil // the market shows why
		}
		return err
	})
	return nil
}

// sell returns once a table of CSV is on offer.
func (s *demoSites) sell(ctx context.Context, seller *client.Market, table, terms, rows string) error {
	folder, err := os.MkdirTemp("", "coppice-demo-")
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() { os.RemoveAll(folder) })
	if err := os.WriteFile(filepath.Join(folder, table+".csv"), []byte(rows), 0o600); err != nil {
		return err
	}
	posted, tell := context.WithCancel(ctx)
	defer tell()
	p, err := proxy.Open(ctx, proxy.Config{
		Source: folder, Offer: client.MarketPost{Name: table, MQL: terms}, Posted: func(client.MarketTask) { tell() },
	})
	if err != nil {
		return err
	}
	s.closers = append(s.closers, p.Close)
	s.work.Go(func() error { return p.Serve(ctx, seller) })
	<-posted.Done()
	return context.Cause(ctx)
}
