package main

import (
	"context"
	"errors"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

// subAhead is how many messages of a durable interest are fetched at a time.
const subAhead = 256

// runDurable prints the messages of a durable interest, and acknowledges each once it has been written out.
func (s *subCommand) runDurable(ctx context.Context, c *client.Client, filter string) error {
	if s.rate != "" || s.name != "" || s.space != string(wire.Events) {
		return usagef("--durable keeps every matching event under its own name, so it cannot go with --rate, --name or --space")
	}
	info, err := c.AddDurable(ctx, client.Durable{
		Name: s.durable, Filter: filter, From: s.start,
		Local: s.local, Delay: client.Duration(s.delay.most), Price: s.price.most,
	})
	if err != nil {
		return interestRefusal(err)
	}
	s.env.noteDurable(info)
	worker, err := c.Work(info)
	if err != nil {
		return err
	}
	defer worker.Close()
	s.env.notef("subscribed")

	var written []client.Delivery
	flush := func() error {
		if err := s.out.Flush(); err != nil {
			return err
		}
		if err := worker.Ack(context.WithoutCancel(ctx), written...); err != nil {
			s.env.notef("warning: %s may come again: %v", countOf(len(written), "message"), err)
		}
		written = written[:0]
		return nil
	}
	taken := 0
	return s.printAll(ctx, func(ctx context.Context) (client.Message, error) {
		if len(written) >= subAhead {
			if err := flush(); err != nil {
				return client.Message{}, err
			}
		}
		worker.Ahead = subAhead
		if s.count > 0 {
			worker.Ahead = min(subAhead, s.count-taken) // what is fetched and not printed would use up a delivery
		}
		delivery, err := worker.Next(ctx)
		if err == nil {
			written = append(written, delivery)
			taken++
		}
		return delivery.Message, err
	}, flush)
}

// interestRefusal makes a fault in a filter bad usage.
func interestRefusal(err error) error {
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Column > 0 {
		return usagef("bad filter: %w", err)
	}
	return err
}

// noteDurable tells the user what the broker had to say of a durable interest.
func (env *environment) noteDurable(info client.DurableInfo) {
	for _, warning := range info.Warnings {
		env.notef("warning: %s", warning)
	}
	if info.Suspended != "" {
		env.notef("warning: %s", info.Suspended)
	}
	if info.Expired > 0 {
		env.notef("warning: %d messages have left the retained stream while %s was behind", info.Expired, info.Name)
	}
	if info.Gap {
		env.notef("warning: gap: %s may have missed messages since the last that it stored; the broker's log says why", info.Name)
	}
	if info.Dropped > 0 {
		env.notef("warning: %s has dropped %d messages since it was added", info.Name, info.Dropped)
	}
	for _, terms := range info.Agreed {
		env.notef("agreed with %s: delay %v, price %g an hour", harmless(terms.Site), terms.Delay, terms.Price)
	}
}
