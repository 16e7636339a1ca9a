package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func (m *marketCommands) postCommand() *cobra.Command {
	var flags marketPostFlags
	cmd := &cobra.Command{
		Use:   "post [MQL]",
		Short: "Leave a request or an offer standing, and print its ID",
		Long: `Launch an agent that acts until its deadline, whether or not you stay. "result" prints
what a request bought. An offer made this way serves one request: see "jobs" and "deliver".
With - in place of MQL, each line of standard input is a task.`,
		Example: `  coppice market post "Get Total where Country = 'Chile' with price = 5 and limit = 15" --name chile
  coppice market post "Provide customer, product where make = 'Ford' using auction 2 with price = 20"
  coppice market post --template by-country --set country=Peru`,
		Args: marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			post, err := flags.build(args)
			if err != nil {
				return err
			}
			if post.MQL == "-" {
				return m.load(ctx, market, post)
			}
			task, err := market.Post(ctx, post)
			if err != nil {
				return marketPointAt(post.MQL, err)
			}
			m.notePlain(task.Plain)
			return m.reportTask(task)
		}),
	}
	flags.add(cmd.Flags())
	cmd.Flags().StringVar(&flags.post.Name, "name", "", "replace your open task of this `name`")
	return cmd
}

func (m *marketCommands) load(ctx context.Context, market *client.Market, post client.MarketPost) error {
	if post.ID != "" || post.Name != "" {
		return usagef("--id and --name are for one task, so they cannot go with -")
	}
	const batch = 10_000
	var posts []client.MarketPost
	input, _ := watchSource(ctx, m.env.stdin, func() error { return nil })
	lines, posted := bufio.NewScanner(input), 0
	for more := true; more; {
		more = lines.Scan()
		post.MQL = strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		if more && post.MQL != "" {
			posts = append(posts, post)
		}
		if len(posts) == batch || !more {
			if err := market.Load(ctx, posts); err != nil {
				return err
			}
			posted, posts = posted+len(posts), posts[:0]
		}
	}
	m.env.notef("posted %s", countOf(posted, "task"))
	return lines.Err()
}

// reportTask prints the ID of a task that was just launched or changed, and says how it stands.
func (m *marketCommands) reportTask(task client.MarketTask) error {
	var err error
	if m.env.json {
		err = m.env.printJSON(task)
	} else {
		m.env.printf("%s\n", task.ID)
	}
	if task.State == wire.TaskRefused || task.State == wire.TaskFailed {
		return &client.UnansweredError{Task: task}
	}
	if task.State == wire.TaskOpen && task.Closest != "" {
		m.env.notef("%s: %s", task.State, task.Closest)
	} else {
		m.env.notef("%s", task.State)
	}
	return err
}

func (m *marketCommands) reviseCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "revise TASK TERMS",
		Short:   "Change the terms of an open task, or revive one that found nothing",
		Example: `  coppice market revise 7KQ2M4XW3ZJ5AB "using match 5 with price = 40"`,
		Args:    marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			task, err := market.Revise(ctx, args[0], args[1])
			if err != nil {
				return marketPointAt(args[1], err)
			}
			return m.reportTask(task)
		}),
	}
}

func (m *marketCommands) cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "cancel TASK",
		Short:   "Withdraw a task",
		Example: "  coppice market cancel 7KQ2M4XW3ZJ5AB",
		Args:    marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			task, err := market.Cancel(ctx, args[0])
			switch {
			case err != nil:
				return err
			case task.State != wire.TaskWithdrawn:
				return fmt.Errorf("task %s is %s, so it cannot be withdrawn", task.ID, task.State)
			case m.env.json:
				return m.env.printJSON(task)
			}
			m.env.notef("withdrawn")
			return nil
		}),
	}
}

func marketCheckState(state string, known ...string) error {
	if state != "" && !slices.Contains(known, state) {
		return usagef("%q is not one of %s", state, strings.Join(known, ", "))
	}
	return nil
}

func (m *marketCommands) tasksCommand() *cobra.Command {
	var list client.MarketList
	cmd := &cobra.Command{
		Use:   "tasks [TASK]",
		Short: "List requests and offers, newest first, or show one of yours in full",
		Example: `  coppice market tasks --state open --side offer
  coppice market tasks 7KQ2M4XW3ZJ5AB`,
		Args: marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			if len(args) > 0 {
				return m.showTask(ctx, market, args[0])
			}
			err := cmp.Or(marketCheckState(list.Side, wire.MarketRequest, wire.MarketOffer),
				marketCheckState(list.State, wire.TaskOpen, wire.TaskAssigned, wire.TaskDone, wire.TaskFailed, wire.TaskRefused,
					wire.TaskExpired, wire.TaskLapsed, wire.TaskWithdrawn, wire.TaskReplaced))
			if err != nil {
				return err
			}
			tasks, err := market.Tasks(ctx, list)
			return marketPrint(m.env, tasks, err, list.Limit, []any{"ID", "SIDE", "OWNER", "STATE", "PRICE", "BACKLOG", "MQL"},
				func(t client.MarketTask) []any {
					return []any{t.ID, t.Side, t.Owner, t.State, t.Price, t.Backlog, clip(cmp.Or(t.MQL, strings.Join(t.Items, ", ")), 100)}
				})
		}),
	}
	cmd.Flags().StringVar(&list.Owner, "owner", "", "only the tasks of this `name`")
	cmd.Flags().StringVar(&list.Side, "side", "", "only `request` or offer")
	cmd.Flags().StringVar(&list.State, "state", "", "only tasks in this `state`, such as open or done")
	cmd.Flags().IntVar(&list.Limit, "limit", 100, "the most to list")
	return cmd
}

// marketPrint prints a listing as JSON or as a table, and says if the limit cut it short.
func marketPrint[T any](env *environment, all []T, err error, limit int, header []any, cells func(T) []any) error {
	if err != nil {
		return err
	}
	if limit > 0 && len(all) >= limit {
		env.notef("there may be more than these %d; raise --limit", len(all))
	}
	if env.json {
		return env.printJSON(append([]T{}, all...))
	}
	if len(all) == 0 {
		env.notef("there are none")
		return nil
	}
	table := env.newTable(header...)
	for _, one := range all {
		table.row(cells(one)...)
	}
	return table.flush()
}

func marketTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

func (m *marketCommands) showTask(ctx context.Context, market *client.Market, id string) error {
	task, err := market.Task(ctx, id)
	if err != nil {
		return err
	}
	if m.env.json {
		return m.env.printJSON(task)
	}
	lines := [][2]string{
		{task.Side, task.MQL}, {"owner", task.Owner}, {"name", task.Name}, {"state", task.State}, {"price", task.Price.String()},
		{"step", fmt.Sprintf("%d of %d", task.Step, task.Steps)}, {"posted", marketTime(task.Posted)},
		{"deadline", marketTime(task.Deadline)}, {"reason", task.Reason}, {"closest", task.Closest},
	}
	for _, deal := range task.Deals {
		lines = append(lines, [2]string{"deal", fmt.Sprintf("%s: %s %s, to %s (%s)", deal.ID, deal.Price, deal.State, marketSellers(deal.MarketPlan), deal.How)})
	}
	table := m.env.newTable()
	for _, line := range lines {
		if line[1] != "" {
			table.row(line[0], line[1])
		}
	}
	return table.flush()
}

func (m *marketCommands) dealsCommand() *cobra.Command {
	var list client.MarketList
	cmd := &cobra.Command{
		Use:     "deals",
		Short:   "List your deals, or as an admin everyone's, newest first",
		Example: "  coppice market deals --state released",
		Args:    marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, _ []string) error {
			if err := marketCheckState(list.State, wire.DealHeld, wire.DealPaid, wire.DealReleased); err != nil {
				return err
			}
			deals, err := market.Deals(ctx, list)
			return marketPrint(m.env, deals, err, list.Limit, []any{"ID", "TIME", "TASK", "BUYER", "SELLERS", "PRICE", "STATE", "ROWS", "HOW"},
				func(d client.MarketDeal) []any {
					return []any{d.ID, marketTime(d.Time), d.Task, d.Buyer, marketSellers(d.MarketPlan), d.Price, d.State, d.Rows, cmp.Or(d.Reason, d.How)}
				})
		}),
	}
	cmd.Flags().StringVar(&list.State, "state", "", "only deals in this `state`: held, paid or released")
	cmd.Flags().IntVar(&list.Limit, "limit", 100, "the most to list")
	return cmd
}
