package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func (m *marketCommands) fundCommand() *cobra.Command {
	var take bool
	cmd := &cobra.Command{
		Use:   "fund NAME AMOUNT",
		Short: "Add credits to an account (admins only)",
		Example: `  coppice market fund lab 100
  coppice market fund lab 20.50 --take`,
		Args: marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			amount, err := client.ParseCredits(args[1])
			if err != nil {
				return usagef("%w", err)
			}
			if take {
				amount = -amount
			}
			account, err := market.Fund(ctx, args[0], amount)
			if err != nil {
				return err
			}
			return m.printAccount(account)
		}),
	}
	cmd.Flags().BoolVar(&take, "take", false, "take the amount out instead")
	return cmd
}

func (m *marketCommands) balanceCommand() *cobra.Command {
	var list client.MarketList
	cmd := &cobra.Command{
		Use:   "balance [NAME]",
		Short: "Print what an account can spend",
		Long: `Print what an account can spend, amount first, and then what it has on hold and owes.
Without a name it prints your own, or for an admin every account.`,
		Example: `  coppice market balance lab
  coppice market balance lab --entries`,
		Args: marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			list.Owner = marketOptional(args, 0)
			accounts, err := market.Accounts(ctx, list)
			if err == nil && list.Owner != "" {
				return m.printAccount(accounts[0])
			}
			if err == nil && list.Entries {
				return usagef("--entries needs the NAME of an account")
			}
			return marketPrint(m.env, accounts, err, list.Limit, nil, func(a client.MarketAccount) []any { return []any{a.Balance, marketHolder(a)} })
		}),
	}
	cmd.Flags().BoolVar(&list.Entries, "entries", false, "also list the account's latest entries in the ledger")
	cmd.Flags().IntVar(&list.Limit, "limit", 1000, "the most accounts or entries to list")
	return cmd
}

func marketHolder(account client.MarketAccount) string {
	text := account.Name
	if account.Held != 0 {
		text += ", " + account.Held.String() + " on hold"
	}
	if account.Owed != 0 {
		text += ", owes " + account.Owed.String()
	}
	return text
}

func (m *marketCommands) printAccount(account client.MarketAccount) error {
	if m.env.json {
		return m.env.printJSON(account)
	}
	m.env.printf("%s  %s\n", account.Balance, harmless(marketHolder(account)))
	if len(account.Entries) == 0 {
		return nil
	}
	table := m.env.newTable("TIME", "BALANCE", "HELD", "OWED", "FOR")
	for _, e := range account.Entries {
		table.row(marketTime(e.Time), e.Balance, e.Held, e.Owed, e.Memo)
	}
	return table.flush()
}

func (m *marketCommands) statsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "stats",
		Short:   "Sum up the market: tasks, deals, hot topics, and for admins the books",
		Example: "  coppice market stats",
		Args:    marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, _ []string) error {
			stats, err := market.Stats(ctx)
			if err != nil {
				return err
			}
			if m.env.json {
				return m.env.printJSON(stats)
			}
			return printMarketStats(m.env, stats)
		}),
	}
}

func printMarketStats(env *environment, s client.MarketStats) error {
	table := env.newTable()
	table.row("open", marketOpen(s))
	table.row("deals", marketDealt(s))
	var events, topics []string
	for _, kind := range slices.Sorted(maps.Keys(s.Events)) {
		events = append(events, fmt.Sprint(kind, " ", s.Events[kind]))
	}
	for _, topic := range s.Topics {
		topics = append(topics, fmt.Sprint(topic.Item, " ", topic.Requests))
	}
	if len(events) > 0 {
		table.row("events", strings.Join(events, ", "))
	}
	if len(topics) > 0 {
		table.row("topics", strings.Join(topics, ", "))
	}
	if b := s.Books; b != nil {
		table.row("books", fmt.Sprintf("balances %s + held %s = deposits %s + loans %s", b.Balances, b.Held, b.Deposits, b.Loans))
	}
	if err := table.flush(); err != nil || len(s.Traders) == 0 {
		return err
	}
	env.printf("\n")
	table = env.newTable("TRADER", "DEALS", "RELEASED", "SPENT", "EARNED", "BORROWED")
	for _, t := range s.Traders {
		table.row(t.Name, t.Deals, t.Released, t.Spent, t.Earned, t.Borrowed)
	}
	return table.flush()
}

func marketOpen(s client.MarketStats) string {
	return fmt.Sprintf("%s, %s (%d by proxies), %s", countOf(s.Requests, "request"), countOf(s.Offers, "offer"), s.Proxies, countOf(s.Jobs, "job"))
}

func marketDealt(s client.MarketStats) string {
	return fmt.Sprintf("%d made, %d paid for %s in all, %d released", s.Events[wire.EventDeal], s.Events[wire.DealPaid], s.Volume, s.Events[wire.DealReleased])
}

func printMarketStatus(env *environment, stats client.MarketStats) error {
	env.printf("Market\n  open: %s\n  deals: %s\n", marketOpen(stats), marketDealt(stats))
	return nil
}

func (m *marketCommands) logCommand() *cobra.Command {
	var log client.MarketLog
	var after uint64
	cmd := &cobra.Command{
		Use:   "log",
		Short: "Print the latest events; `sub --space bids` follows them live",
		Example: `  coppice market log
  coppice market log --after 0 --limit 1000 --json`,
		Args: marketArgs,
	}
	cmd.RunE = m.trading(func(ctx context.Context, market *client.Market, _ []string) error {
		if cmd.Flags().Changed("after") {
			log.After = &after
		}
		events, err := market.Log(ctx, log)
		return marketPrint(m.env, events, err, 0, []any{"NUMBER", "TIME", "EVENT", "TASK", "OWNER", "PRICE", "SELLERS", "ITEMS"},
			func(e client.MarketEvent) []any {
				return []any{e.Number, marketTime(e.Time), e.Event, e.Task, e.Owner, e.Price, strings.Join(e.Sellers, ", "), clip(strings.Join(e.Items, ", "), 60)}
			})
	})
	cmd.Flags().Uint64Var(&after, "after", 0, "start after the event of this `number`")
	cmd.Flags().IntVar(&log.Limit, "limit", 100, "the most to print, up to 1000")
	return cmd
}
