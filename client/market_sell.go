package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"

	"github.com/coppice-mq/coppice/internal/wire"
)

// Jobs returns the next jobs of one of the participant's offers, dearest first. A job is returned again and again
// until it is delivered or declined, unless poll.Running names it. The call keeps an attended offer from lapsing.
//
// Package market/proxy does all this for a database.
func (m *Market) Jobs(ctx context.Context, poll MarketPoll) (MarketJobs, error) {
	poll.As = cmp.Or(poll.As, m.as)
	return marketCall[MarketJobs](ctx, m, wire.MarketJobsSubject, poll)
}

// Deliver sends a job's rows, a page at a time, and returns once all are stored. Each has a string, a number or nil for
// each of the job's columns. After an error the job is still open, to be delivered afresh or declined.
func (m *Market) Deliver(ctx context.Context, job string, rows iter.Seq2[[]any, error]) error {
	delivery := wire.MarketDelivery{As: m.as, Job: job, Attempt: marketID()}
	var pager wire.MarketPager
	send := func(last bool) error {
		delivery.Rows, delivery.Last = pager.Take(), last
		_, err := marketCall[wire.Empty](ctx, m, wire.MarketDeliverSubject, delivery)
		delivery.Page++
		return err
	}
	for row, err := range rows {
		if err != nil {
			return err
		}
		encoded, err := json.Marshal(row)
		if err != nil {
			return fmt.Errorf("encode a row: %w", err)
		}
		if room := m.c.nc.MaxPayload() - 2*wire.MarketPageBytes; int64(len(encoded)) > max(room, wire.MarketPageBytes) {
			return refusef(wire.CodeLimit, "a row has %d bytes, more than a message can hold; leave out its largest column", len(encoded))
		}
		if pager.Add(encoded) {
			if err := send(false); err != nil {
				return err
			}
		}
	}
	return send(true)
}

// Decline gives up a job. Its deal is released, and the buyer is told the reason.
func (m *Market) Decline(ctx context.Context, job, reason string) error {
	if reason == "" {
		reason = "no reason was given"
	}
	_, err := marketCall[wire.Empty](ctx, m, wire.MarketDeliverSubject, wire.MarketDelivery{As: m.as, Job: job, Error: reason})
	return err
}
