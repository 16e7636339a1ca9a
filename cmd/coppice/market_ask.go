package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

// marketPostFlags are what ask and post share.
type marketPostFlags struct {
	post   client.MarketPost
	values []string
}

func (f *marketPostFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.post.ID, "id", "", "the task's `ID`; running the command again with it posts and pays nothing more")
	flags.StringVar(&f.post.Template, "template", "", "use the stored template of this `name` in place of MQL")
	flags.StringArrayVar(&f.values, "set", nil, "fill the template's {NAME}, as `NAME=VALUE`")
	flags.StringSliceVar(&f.post.Allow, "allow", nil, "deal only with `WHO`: NAME, NAME@SITE or *@SITE")
	flags.BoolVar(&f.post.Anonymous, "anonymous", false, "show others an alias")
	flags.BoolVar(&f.post.Private, "private", false, "show the query only to those who answer it")
	flags.BoolVar(&f.post.Loan, "loan", false, "near the deadline, borrow up to half the price if that makes a match")
	flags.BoolVar(&f.post.Circle, "circle", false, "go past the blackboard, and have all linked sites bid at once")
	flags.BoolVar(&f.post.Local, "local", false, "deal only at this site")
}

func (f *marketPostFlags) build(args []string) (client.MarketPost, error) {
	post := f.post
	post.MQL = marketOptional(args, 0)
	if strings.TrimSpace(post.MQL) == "" && post.Template == "" {
		return post, usagef(`give a query, such as "Get LastName where Country = 'Brazil' with price = 30", or --template`)
	}
	post.Values = map[string]string{}
	for _, pair := range f.values {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return post, usagef("--set takes NAME=VALUE, not %q", pair)
		}
		post.Values[name] = value
	}
	return post, nil
}

func (m *marketCommands) askCommand() *cobra.Command {
	var flags marketPostFlags
	var quote bool
	out := &marketOutput{env: m.env}
	cmd := &cobra.Command{
		Use:   "ask [MQL]",
		Short: "Buy the answer to a question, and print it as CSV",
		Long: `Buy the answer to a question in MQL or plain language, and print it as CSV. The price
is held when a seller is chosen, and paid once all the rows are stored.

With no seller, it waits until the query's deadline, or three seconds if it gives none,
and then says what came closest.`,
		Example: `  coppice market ask "Get LastName where Country = 'Brazil' with price = 30"
  coppice market ask --quote "Get LastName, Total using semantic partial with price = 50"
  coppice market ask "Get Country, sum(Total) group by Country order by sum(Total) desc first 5 with price = 30"
  coppice market ask "Get Email where Country in ('Chile', 'Peru') using all sellers with price = 90"
  coppice market ask "last names of customers whose country is Brazil with price = 30"`,
		Args: marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			post, err := flags.build(args)
			if err != nil {
				return err
			}
			if quote {
				return marketPointAt(post.MQL, m.quote(ctx, market, post))
			}
			return marketPointAt(post.MQL, m.ask(ctx, market, post, out))
		}),
	}
	flags.add(cmd.Flags())
	out.addFlags(cmd.Flags())
	cmd.Flags().BoolVar(&quote, "quote", false, "show the plan and the price, and buy nothing")
	return cmd
}

func (m *marketCommands) ask(ctx context.Context, market *client.Market, post client.MarketPost, out *marketOutput) error {
	if err := out.open(); err != nil {
		return err
	}
	defer out.discard()
	var said string
	var dealing bool
	task, err := market.Ask(ctx, post, func(task client.MarketTask) {
		m.notePlain(task.Plain)
		dealing = len(task.Deals) > 0
		if task.State == wire.TaskOpen && task.DeadlineGiven && !task.Searching && task.Closest != said {
			said = task.Closest
			m.env.notef("waiting until %s: %s", task.Deadline.Local().Format(time.DateTime), task.Closest)
		}
	})
	m.noteDeals(task)
	_, unanswered := errors.AsType[*client.UnansweredError](err)
	_, refused := errors.AsType[*client.Error](err)
	if err == nil {
		err, dealing = out.write(ctx, market, task.Deals[len(task.Deals)-1]), true
	}
	if err != nil && !unanswered && (dealing || !refused && ctx.Err() == nil) {
		m.env.notef("if the deal went through, `coppice market result %s` prints its rows", task.ID)
	}
	return err
}

func (m *marketCommands) notePlain(plain *client.MarketPlain) {
	if plain != nil {
		m.env.notef("understood as: %s", plain.MQL)
	}
}

func (m *marketCommands) noteDeals(task client.MarketTask) {
	for _, deal := range task.Deals {
		if deal.State != wire.DealPaid {
			continue
		}
		loan := ""
		if deal.Loan > 0 {
			loan = ", of which " + deal.Loan.String() + " was lent"
		}
		m.env.notef("paid %s to %s for %s (%s%s; task %s)", deal.Price, marketSellers(deal.MarketPlan), countOf(deal.Rows, "row"), deal.How, loan, task.ID)
		m.notePlan(deal.MarketPlan)
	}
}

func (m *marketCommands) notePlan(plan client.MarketPlan) {
	if len(plan.Missing) > 0 {
		m.env.notef("left out, as nobody offers it within the price: %s", strings.Join(plan.Missing, ", "))
	}
	for _, join := range plan.Joins {
		m.env.notef("joined on %s", join)
	}
	if plan.Note != "" {
		m.env.notef("%s", plan.Note)
	}
}

func marketSeller(sale client.MarketSale) string {
	if sale.Site == "" {
		return sale.Seller
	}
	return sale.Seller + "@" + sale.Site
}

// marketPart says that an offer has only some rows, and which if that is known.
func marketPart(rows string) string {
	if rows == "" {
		return "a part"
	}
	return "a part, where " + rows
}

func marketSellers(plan client.MarketPlan) string {
	names := make([]string, len(plan.Sales))
	for i, sale := range plan.Sales {
		names[i] = marketSeller(sale)
	}
	return strings.Join(names, " and ")
}

// quote succeeds whenever there is a plan, even one that costs more than was bid, since its price is what was asked for.
func (m *marketCommands) quote(ctx context.Context, market *client.Market, post client.MarketPost) error {
	quote, err := market.Quote(ctx, post)
	if err != nil {
		return err
	}
	m.notePlain(quote.Plain)
	m.noteSilent(quote.Silent)
	if m.env.json {
		if err := m.env.printJSON(quote); err != nil {
			return err
		}
	}
	if quote.Plan == nil {
		return fmt.Errorf("nobody would answer: %s", quote.Closest)
	}
	m.notePlan(*quote.Plan)
	if quote.Closest != "" {
		m.env.notef("this query would not buy it as it stands: %s", quote.Closest)
	}
	if m.env.json {
		return nil
	}
	m.env.printf("%s (%s)\n", quote.Plan.Price, quote.Plan.How)
	table := m.env.newTable()
	for _, sale := range quote.Plan.Sales {
		work := strings.Join(sale.Queries, "; ")
		if sale.Part {
			work += " (" + marketPart(sale.Rows) + ")"
		}
		table.row("", marketSeller(sale), sale.Price, work)
	}
	return table.flush()
}

func (m *marketCommands) noteSilent(sites []string) {
	if len(sites) > 0 {
		m.env.notef("these sites did not answer: %s", strings.Join(sites, ", "))
	}
}

func (m *marketCommands) resultCommand() *cobra.Command {
	out := &marketOutput{env: m.env}
	var step int
	cmd := &cobra.Command{
		Use:     "result TASK",
		Short:   "Print the rows that a request bought, waiting for them if need be",
		Example: "  coppice market result 7KQ2M4XW3ZJ5AB -o exports/brazil.csv",
		Args:    marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			if err := out.open(); err != nil {
				return err
			}
			defer out.discard()
			task, err := market.Wait(ctx, args[0])
			_, unanswered := errors.AsType[*client.UnansweredError](err)
			switch {
			case err != nil && (step == 0 || !unanswered):
				return err
			case step < 0 || step > len(task.Deals) || len(task.Deals) == 0:
				return fmt.Errorf("task %s made %s", task.ID, countOf(len(task.Deals), "deal"))
			case step == 0:
				step = len(task.Deals)
			}
			m.notePlan(task.Deals[step-1].MarketPlan)
			return out.write(ctx, market, task.Deals[step-1])
		}),
	}
	out.addFlags(cmd.Flags())
	cmd.Flags().IntVar(&step, "step", 0, "print this step of a chain, from 1 (default the last)")
	return cmd
}
