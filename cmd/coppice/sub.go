package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
)

func init() { register(newSubCommand) }

type subCommand struct {
	subFlags
	env   *environment
	out   *payloadPrinter
	types protoTypes
}

func newSubCommand(env *environment) *cobra.Command {
	s := &subCommand{env: env}
	cmd := &cobra.Command{
		Use:   "sub FILTER",
		Short: "Print the messages that match a filter",
		Long: `Print the payload of each message that matches a filter, one a line. "subscribed"
appears on standard error once the interest is in effect, and so do warnings about
the filter, the terms agreed with other sites, and each gap.

If the broker retains messages, "caught up" follows a replay, --json shows each message's
Coppice-Sequence, and a restart or failover is no gap. FILTER may be left out for a
durable interest that exists.

Protobuf, MessagePack, CBOR, gzip and zstd are shown as JSON with --json, and on a terminal.
Protobuf's types come from the broker, unless --proto gives them.`,
		Example: `  coppice sub 'origin == "SFO" && delay > 30'
  coppice sub true --count 10 --select origin --select delay
  coppice sub 'speed > 0' --rate 1 --per vehicle
  coppice sub 'type == "order"' --durable billing
  coppice sub 'type == "order"' --since 7d`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && s.durable != "" {
				return nil
			}
			return oneFilter(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			options, err := s.options(cmd.Flags())
			if err != nil {
				return err
			}
			filter := "" // a durable interest that exists has its own
			if len(args) > 0 {
				filter = args[0]
				if _, err := parseFilterArgument(brokerMayAllow, filter); err != nil {
					return err
				}
			}
			return s.run(cmd.Context(), filter, options)
		},
	}
	s.addFlags(cmd.Flags())
	s.types.addFlags(cmd.Flags())
	return cmd
}

func (s *subCommand) run(ctx context.Context, filter string, options []client.Option) error {
	if err := s.types.load(); err != nil {
		return err
	}
	c, err := s.env.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	s.out = s.env.newPayloadPrinter(ctx, s.raw)
	s.out.types, s.types.broker = &s.types, c
	if s.durable != "" {
		return s.runDurable(ctx, c, filter)
	}

	sub, err := c.Subscribe(ctx, filter, append(options, client.OnCaughtUp(func() {
		_ = s.out.Flush() // an error stays, for the next write to report
		s.env.notef("caught up")
	}))...)
	if err != nil {
		return interestRefusal(err)
	}
	warned := map[string]bool{}
	warn := func() {
		for _, warning := range sub.Warnings() {
			if !warned[warning] {
				warned[warning] = true
				s.env.notef("warning: %s", warning)
			}
		}
	}
	warn()
	defer s.followTerms(ctx, sub)()
	s.env.notef("subscribed")
	return s.printAll(ctx, sub.Next, func() error {
		defer warn() // a message may have shown that --per names no field of it
		return s.out.Flush()
	})
}

func (s *subCommand) printAll(ctx context.Context, next func(context.Context) (client.Message, error), flush func() error) error {
	return readAll(ctx, s.env, s.readLimit, next, func(m client.Message) error { return s.out.print(m.Payload, printedMessage{Headers: m.Header}) }, flush)
}

// followTerms prints the terms agreed with each other site, now and whenever they
// change, until stop is called.
func (s *subCommand) followTerms(ctx context.Context, sub *client.Subscription) (stop func()) {
	var known []client.Agreed
	report := func() {
		now := sub.Agreed()
		for _, terms := range now {
			if !slices.Contains(known, terms) {
				s.env.notef("agreed with %s: %s", harmless(terms.Site), s.describeTerms(terms))
			}
		}
		known = now
	}
	report()
	ctx, cancel := context.WithCancel(ctx)
	var follower sync.WaitGroup
	follower.Go(func() {
		for tick := time.Tick(500 * time.Millisecond); ; report() {
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
		}
	})
	return func() { cancel(); follower.Wait() }
}

func (s *subCommand) describeTerms(terms client.Agreed) string {
	rate := "every message"
	if terms.Rate > 0 {
		rate = fmt.Sprintf("rate %g a second", terms.Rate)
		if len(s.per) > 0 {
			rate += " per " + strings.Join(s.per, " and ")
		}
	}
	return fmt.Sprintf("%s, delay %v, price %g an hour", rate, terms.Delay, terms.Price)
}
