package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/records"
)

func init() { register(newPubCommand) }

const (
	confirmEvery = 500 * time.Millisecond
	// flushGrace is how long an interrupted pub waits to learn what arrived.
	flushGrace = 5 * time.Second
)

// errUnconfirmed stops the reading once some messages' fate is unknown.
var errUnconfirmed = errors.New("messages are unconfirmed")

type pubCommand struct {
	inputs
	headers []string
	rate    float64
	typed   typedInputs

	client   *client.Client
	limiter  *rate.Limiter
	sent     int
	lastName string // where the last one sent came from
	lastLine int

	mu     sync.Mutex
	failed client.PublishError
}

func newPubCommand(env *environment) *cobra.Command {
	p := &pubCommand{inputs: inputs{env: env}}
	cmd := &cobra.Command{
		Use:   "pub [FILE... | - | JSON]",
		Short: "Publish files, standard input or one message",
		Long: `Publish each record of JSON Lines, a JSON array, JSON or XML documents, or CSV
(each row as a JSON object), gzipped or not. It returns when the broker has them all.
A bad record is reported with its file and line and skipped, and the exit status is 1.

--encode turns each record into CBOR, MessagePack or Protobuf. A file that is one of
those already is published as one message, if -H gives its Content-Type.`,
		Example: `  coppice pub flights.jsonl
  coppice pub '{"origin":"SFO","delay":45}' -H X-Type:flight
  coppice pub --rate 100 --type zip=text customers.csv
  coppice pub --encode shop.Order --compress zstd orders.jsonl
  coppice pub -H 'Content-Type: application/protobuf; proto=shop.Order' order.pb
  tail -f events.jsonl | coppice pub`,
		RunE: func(cmd *cobra.Command, args []string) error { return p.run(cmd.Context(), args) },
	}
	cmd.Flags().StringArrayVarP(&p.headers, "header", "H", nil, "give each message the header `NAME:VALUE`")
	cmd.Flags().Float64Var(&p.rate, "rate", 0, "publish at most `N` messages a second")
	cmd.Flags().StringVar(&p.typed.encode, "encode", "", "encode each record as `KIND`: cbor, msgpack, or a Protobuf type such as shop.Order")
	cmd.Flags().StringVar(&p.typed.compress, "compress", "", "pack each payload with `gzip|zstd`")
	p.typed.types.addFlags(cmd.Flags())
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
	p.typed.types.broker = p.client

	err = p.publishAll(ctx, args)
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), flushGrace)
		defer cancel()
	}
	if flushErr := p.client.Flush(ctx); flushErr != nil && !p.count(flushErr) {
		p.failed.Unconfirmed, p.failed.Cause = p.sent-p.failed.Refused, cmp.Or(p.failed.Cause, flushErr)
	}
	return p.report(err)
}

// publishAll publishes until the input ends or some message's fate is unknown.
func (p *pubCommand) publishAll(ctx context.Context, args []string) error {
	reading, stop := context.WithCancel(ctx)
	var confirmer sync.WaitGroup
	defer confirmer.Wait()
	defer stop()
	confirmer.Go(func() {
		defer stop()
		p.confirm(reading)
	})
	err := p.typed.each(reading, &p.inputs, args, func(name string, record records.Record, asGiven bool) error {
		if asGiven {
			if err := p.checkPayload(reading, name, record); err != nil {
				return err
			}
		}
		return p.publish(reading, name, record)
	})
	if errors.Is(err, errUnconfirmed) || errors.Is(err, context.Canceled) && ctx.Err() == nil {
		return fmt.Errorf("stopped after sending %s:%d", p.lastName, p.lastLine)
	}
	return err
}

// confirm settles what has been sent every so often, so that a slow pipe hears of
// a refusal at once, and a broker that restarts while it is quiet costs it nothing.
// It returns early if messages are left unconfirmed.
func (p *pubCommand) confirm(ctx context.Context) {
	for tick := time.Tick(confirmEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		failed, ok := errors.AsType[*client.PublishError](p.client.Flush(ctx))
		if !ok {
			continue
		}
		p.count(failed)
		if failed.Unconfirmed > 0 {
			return
		}
		p.env.notef("the broker refused %s: %v", countOf(failed.Refused, "message"), failed.Cause)
	}
}

// count adds the messages of a *client.PublishError to the totals, and reports whether err was one.
func (p *pubCommand) count(err error) bool {
	failed, ok := errors.AsType[*client.PublishError](err)
	if ok {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failed.Refused += failed.Refused
		p.failed.Unconfirmed += failed.Unconfirmed
		p.failed.Cause = cmp.Or(p.failed.Cause, failed.Cause)
	}
	return ok
}

func (p *pubCommand) checkUsage(args []string) error {
	if err := p.typed.prepare(p.headers, args, p.options.Format); err != nil {
		return err
	}
	for name := range p.typed.header {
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

// checkPayload refuses a file that is not what its headers say, since a broker that retains nothing would not tell of that.
func (p *pubCommand) checkPayload(ctx context.Context, name string, record records.Record) error {
	_, err := p.typed.types.decode(ctx, filter.Message{Header: filter.NewHeader(p.typed.header), Payload: record.Data})
	if unknown, is := errors.AsType[unknownType](err); is {
		if p.sent == 0 {
			p.env.notef("warning: filters will find no fields: %v", unknown)
		}
	} else if err != nil {
		return &records.BadRecord{Name: name, Line: record.Line, Reason: err.Error() + " (to convert records, use --encode or --compress)"}
	}
	return nil
}

func (p *pubCommand) publish(ctx context.Context, name string, record records.Record) error {
	if p.sent == 1 && p.typed.header.Get(nats.MsgIdHdr) != "" {
		p.env.notef("warning: every message has the same %s, so a broker that retains messages keeps only the first", nats.MsgIdHdr)
	}
	if p.limiter != nil {
		if err := p.limiter.Wait(ctx); err != nil {
			return err
		}
	}
	switch err := p.client.Publish(ctx, record.Data, p.typed.header); {
	case errors.Is(err, nats.ErrMaxPayload):
		return &records.BadRecord{Name: name, Line: record.Line, Reason: err.Error()}
	case p.count(err):
		return errUnconfirmed
	case err != nil:
		return fmt.Errorf("stopped before %s:%d: %w", name, record.Line, err)
	}
	p.sent++
	p.lastName, p.lastLine = name, record.Line
	return nil
}

// report says how many messages the broker is known to have, and returns all that went wrong.
func (p *pubCommand) report(stopped error) error {
	err := errors.Join(stopped, p.skipped())
	if p.failed.Cause != nil {
		err = errors.Join(&p.failed, err)
	}
	published := p.sent - p.failed.Refused - p.failed.Unconfirmed
	if p.env.json {
		return errors.Join(err, p.env.printJSON(map[string]int{
			"published": published, "bad": p.bad, "refused": p.failed.Refused, "unconfirmed": p.failed.Unconfirmed,
		}))
	}
	if published > 0 || err == nil {
		p.env.notef("published %s", countOf(published, "message"))
	}
	if p.failed.Refused > 0 && !strings.Contains(p.failed.Error(), "the schema") { // which grep knows nothing of
		p.env.notef("note: 'coppice grep --count true FILE' names the line of each record that a broker cannot read")
	}
	return err
}
