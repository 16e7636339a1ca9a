package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/records"
)

func init() { register(newPubCommand) }

// flushGrace is how long an interrupted pub waits to learn what arrived.
const flushGrace = 5 * time.Second

type pubCommand struct {
	inputs
	headers []string
	rate    float64

	client  *client.Client
	header  nats.Header
	limiter *rate.Limiter
	sent    int
}

func newPubCommand(env *environment) *cobra.Command {
	p := &pubCommand{inputs: inputs{env: env}}
	cmd := &cobra.Command{
		Use:   "pub [FILE... | - | JSON]",
		Short: "Publish files, standard input or one message",
		Long: `Publish each record of JSON Lines, a JSON array, JSON or XML documents, or CSV
(each row as a JSON object), gzipped or not. It returns when the broker has them all.
A bad record is reported with its file and line and skipped, and the exit status is 1.`,
		Example: `  coppice pub flights.jsonl
  coppice pub '{"origin":"SFO","delay":45}' -H X-Type:flight
  coppice pub --rate 100 --type zip=text customers.csv
  tail -f events.jsonl | coppice pub`,
		RunE: func(cmd *cobra.Command, args []string) error { return p.run(cmd.Context(), args) },
	}
	cmd.Flags().StringArrayVarP(&p.headers, "header", "H", nil, "give each message the header `NAME:VALUE`")
	cmd.Flags().Float64Var(&p.rate, "rate", 0, "publish at most `N` messages a second")
	p.addFlags(cmd.Flags())
	cmd.Flags().SortFlags = false
	return cmd
}

func (p *pubCommand) run(ctx context.Context, args []string) (err error) {
	if err := p.checkUsage(args); err != nil {
		return err
	}
	if p.client, err = p.env.connect(ctx); err != nil {
		return err
	}
	defer p.client.Close()

	readErr := p.each(ctx, args, func(name string, record records.Record) error { return p.publish(ctx, name, record) })
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), flushGrace)
		defer cancel()
	}
	flushErr := p.client.Flush(ctx)
	return errors.Join(readErr, flushErr, p.report(readErr, flushErr), p.skipped())
}

func (p *pubCommand) checkUsage(args []string) (err error) {
	if p.header, err = parseHeaderFlags(p.headers); err != nil {
		return err
	}
	for name := range p.header {
		if strings.HasPrefix(strings.ToLower(name), "coppice-") {
			return usagef("-H %s: the broker sets the Coppice-* headers itself, and would remove this one", name)
		}
	}
	if p.rate < 0 || math.IsNaN(p.rate) || math.IsInf(p.rate, 0) {
		return usagef("--rate %v should be a number of messages a second, above 0", p.rate)
	}
	if p.rate > 0 {
		// A timer is no finer than some milliseconds, so a high rate goes in small bursts.
		p.limiter = rate.NewLimiter(rate.Limit(p.rate), int(min(1+p.rate/100, 1e6)))
	}
	return p.check(args)
}

func (p *pubCommand) publish(ctx context.Context, name string, record records.Record) error {
	if p.sent == 1 && p.header.Get(nats.MsgIdHdr) != "" {
		p.env.notef("warning: every message has the same %s, so a broker that retains messages keeps only the first", nats.MsgIdHdr)
	}
	if p.limiter != nil {
		if err := p.limiter.Wait(ctx); err != nil {
			return err
		}
	}
	switch err := p.client.Publish(ctx, record.Data, p.header); {
	case errors.Is(err, nats.ErrMaxPayload):
		return &records.BadRecord{Name: name, Line: record.Line, Reason: err.Error()}
	case err != nil:
		return fmt.Errorf("stopped before %s:%d: %w", name, record.Line, err)
	}
	p.sent++
	return nil
}

// report says how many messages the broker is known to have.
func (p *pubCommand) report(readErr, flushErr error) error {
	var refused, unconfirmed int
	for _, err := range []error{readErr, flushErr} {
		if failed, ok := errors.AsType[*client.PublishError](err); ok {
			refused, unconfirmed = refused+failed.Refused, unconfirmed+failed.Unconfirmed
		}
	}
	if flushErr != nil && !errors.As(flushErr, new(*client.PublishError)) {
		unconfirmed = p.sent - refused
	}
	published := p.sent - refused - unconfirmed
	if p.env.json {
		return p.env.printJSON(map[string]int{"published": published, "bad": p.bad, "refused": refused, "unconfirmed": unconfirmed})
	}
	if published > 0 || readErr == nil && flushErr == nil && p.bad == 0 {
		p.env.notef("published %s", countOf(published, "message"))
	}
	if refused > 0 {
		p.env.notef("note: 'coppice grep --count true FILE' names the line of each record that a broker cannot read")
	}
	return nil
}
