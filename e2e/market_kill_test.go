package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/badlink"
	"github.com/coppice-mq/coppice/internal/wire"
)

const marketQuestion = "Get word with price = 30 and deadline = '1 day'"

// A marketScene is a broker, a funded buyer, and a folder to sell.
type marketScene struct {
	*node
	ctx            context.Context
	admin          *client.Market
	folder, answer string
}

func newMarketScene(t *testing.T, lease string, rows int) *marketScene {
	s := &marketScene{node: marketServe(t, lease), ctx: t.Context(), folder: t.TempDir(), answer: "word\n"}
	for i := range rows {
		s.answer += fmt.Sprintf("w%01000d\n", i)
	}
	testkit.Must(t, os.WriteFile(filepath.Join(s.folder, "t.csv"), []byte(s.answer), 0o600))
	s.admin = s.connect().Market("")
	_, err := s.admin.Fund(s.ctx, "buyer", 1_000_000_00)
	testkit.Must(t, err)
	return s
}

func (s *marketScene) sell(url string) *process {
	return start(s.t, "market", "serve", s.folder, "--price", "20", "--as", "seller", "-s", url)
}

func (s *marketScene) buy() *process {
	return start(s.t, "market", "ask", marketQuestion, "--id", "q", "--as", "buyer", "-s", s.url)
}

func (s *marketScene) reach(states ...string) (task client.MarketTask) {
	s.t.Helper()
	testkit.Eventually(s.t, fmt.Sprint("the request to be ", states), func() bool {
		task, _ = s.admin.Task(s.ctx, "q") // It is unknown at first.
		return task.State != "" && strings.Contains(strings.Join(states, " "), task.State)
	})
	return task
}

// settled checks that so many deals were paid, that no other money moved, and that no request has two deals.
func (s *marketScene) settled(paid int) {
	s.t.Helper()
	accounts, err := s.admin.Accounts(s.ctx, client.MarketList{})
	testkit.Must(s.t, err)
	want := map[string]client.Credits{"@bank": -1_000_000_00, "buyer": client.Credits(1_000_000_00 - 20_00*paid), "seller": client.Credits(20_00 * paid)}
	var sum client.Credits
	for _, account := range accounts {
		if sum += account.Balance; account.Balance != want[account.Name] || account.Held != 0 {
			s.t.Errorf("after %d payments an account is %+v", paid, account)
		}
	}
	stats, err := s.admin.Stats(s.ctx)
	testkit.Must(s.t, err)
	if sum != 0 || stats.Events[wire.DealPaid] != int64(paid) || stats.Events[wire.EventDeal] != stats.Events[wire.MarketRequest] {
		s.t.Errorf("the accounts add up to %v; after %d payments the log counts %v", sum, paid, stats.Events)
	}
}

// Whoever is killed comes back, so each deal must end paid, once, with the buyer holding every row.
func TestMarketKillEachPartyAtEachStep(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"broker", "seller", "buyer"} {
		for _, step := range []string{"posted", "held", "delivering", "paid"} {
			t.Run(victim+"/"+step, func(t *testing.T) {
				t.Parallel()
				marketKill(newMarketScene(t, "1h", 400), victim, step)
			})
		}
	}
}

func marketKill(s *marketScene, victim, step string) {
	link := badlink.New(s.t, s.url).Bandwidth(1 << 20)
	var seller *process
	if step != "posted" {
		seller = s.sell(link.URL())
		seller.says("serving")
		seller.signal(syscall.SIGSTOP)
	}
	buyer := s.buy()
	s.reach(wire.TaskOpen, wire.TaskAssigned)
	switch step {
	case "posted":
		if victim == "seller" {
			seller = s.sell(link.URL()) // It dies as it starts.
		}
	case "delivering":
		seller.signal(syscall.SIGCONT)
		testkit.Eventually(s.t, "a page to be sent", func() bool { return link.Bytes() > wire.MarketPageBytes*3/2 })
	case "paid":
		buyer.signal(syscall.SIGSTOP)
		seller.signal(syscall.SIGCONT)
		s.reach(wire.TaskDone)
	}

	switch victim {
	case "broker":
		s.restart()
	case "seller":
		seller.kill()
		seller = nil
	case "buyer":
		buyer.kill()
		buyer = s.buy()
	}
	if seller == nil {
		seller = s.sell(s.url)
	}
	seller.signal(syscall.SIGCONT)
	buyer.signal(syscall.SIGCONT)
	if code := buyer.wait(); code != 0 || buyer.stdout.String() != s.answer {
		s.t.Errorf("the buyer exited with %d and %d bytes, want 0 and %d", code, len(buyer.stdout.String()), len(s.answer))
	}
	s.settled(1)
}

func TestMarketNobodyPaysASellerThatStaysDead(t *testing.T) {
	t.Parallel()
	s := newMarketScene(t, "1s", 2000)
	_, err := s.admin.Post(s.ctx, client.MarketPost{As: "buyer", ID: "q", MQL: marketQuestion})
	testkit.Must(t, err)
	seller := s.sell(badlink.New(t, s.url).Bandwidth(10_000).URL())
	s.reach(wire.TaskAssigned, wire.TaskFailed)
	seller.kill()
	if task := s.reach(wire.TaskFailed); !strings.Contains(task.Reason, "went before it delivered") {
		t.Errorf("the request failed because %s", task.Reason)
	}
	s.settled(0)
}

func TestMarketADeadBuyerBuysNothing(t *testing.T) {
	t.Parallel()
	s := newMarketScene(t, "1s", 1)
	buyer := s.buy()
	s.reach(wire.TaskOpen, wire.TaskLapsed)
	buyer.kill()
	s.reach(wire.TaskLapsed)
	s.sell(s.url).says("serving")
	if task := s.reach(wire.TaskLapsed); len(task.Deals) > 0 {
		t.Errorf("it bought %v", task.Deals)
	}
}

func TestMarketBooksBalanceThroughKillsUnderLoad(t *testing.T) {
	t.Parallel()
	kills := 2
	if testkit.Long() {
		kills = 50
	}
	s := newMarketScene(t, "1h", 2)
	seller, market := s.sell(s.url), s.connect().Market("buyer")
	var buyers sync.WaitGroup
	var bought atomic.Int64
	var enough atomic.Bool
	defer buyers.Wait()
	defer enough.Store(true)
	for range 8 {
		buyers.Go(func() {
			for ; !enough.Load(); bought.Add(1) {
				if _, err := market.Ask(s.ctx, client.MarketPost{MQL: marketQuestion}, nil); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range kills {
		goal := bought.Load() + 1 + random.Int64N(30)
		testkit.Eventually(t, "more deals", func() bool { return bought.Load() >= goal })
		if s.restart(); random.IntN(2) == 0 {
			seller.kill()
			seller = s.sell(s.url)
		}
	}
	enough.Store(true)
	buyers.Wait()
	s.settled(int(bought.Load()))
}
