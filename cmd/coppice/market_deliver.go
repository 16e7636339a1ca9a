package main

import (
	"context"
	"errors"
	"io"
	"iter"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/records"
)

func (m *marketCommands) jobsCommand() *cobra.Command {
	const most = 256
	return &cobra.Command{
		Use:     "jobs OFFER",
		Short:   "List the jobs that one of your offers has yet to deliver, dearest first",
		Example: "  coppice market jobs 7KQ2M4XW3ZJ5AB",
		Args:    marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			jobs, err := market.Jobs(ctx, client.MarketPoll{Offer: args[0], Free: most})
			return marketPrint(m.env, jobs.Jobs, err, 0, []any{"ID", "BUYER", "PRICE", "DUE", "QUERY"},
				func(j client.MarketJob) []any { return []any{j.ID, j.Buyer, j.Price, marketTime(j.Due), j.Query} })
		}),
	}
}

func (m *marketCommands) deliverCommand() *cobra.Command {
	var decline string
	cmd := &cobra.Command{
		Use:   "deliver JOB [FILE]",
		Short: "Answer a job by hand, from CSV",
		Long: `Answer a job with a CSV file, or standard input. It has a header, and then the job's
columns in the order in which "jobs" shows them.`,
		Example: `  coppice market deliver dh2k9x0a1b2c3.0 customers.csv
  coppice market deliver dh2k9x0a1b2c3.0 --decline "the data is gone"`,
		Args: marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			if decline != "" {
				return market.Decline(ctx, args[0], decline)
			}
			return m.deliver(ctx, market, args[0], marketOptional(args, 1))
		}),
	}
	cmd.Flags().StringVar(&decline, "decline", "", "give the job up for this `reason`, which releases the buyer's money")
	return cmd
}

func (m *marketCommands) deliver(ctx context.Context, market *client.Market, job, path string) error {
	name, input := "stdin.csv", m.env.stdin // The ending tells the reader that one column is a table too.
	if path != "" && path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		name, input = path, file
	}
	input, _ = watchSource(ctx, input, func() error { return nil })
	table, err := records.OpenTable(name, input, records.Options{Note: func(note string) { m.env.notef("%s", note) }})
	if err != nil {
		return err
	}
	defer table.Close()
	if len(table.Columns()) == 0 {
		return errors.New(name + " is empty; an answer with no rows still has a header")
	}
	if err := market.Deliver(ctx, job, marketTableRows(table)); err != nil {
		return err
	}
	m.env.notef("delivered")
	return nil
}

func marketTableRows(table *records.Table) iter.Seq2[[]any, error] {
	return func(yield func([]any, error) bool) {
		for {
			row, err := table.Next()
			for i, value := range row {
				if truth, ok := value.(bool); ok {
					row[i] = strconv.FormatBool(truth)
				}
			}
			if errors.Is(err, io.EOF) || !yield(row, err) || err != nil {
				return
			}
		}
	}
}
