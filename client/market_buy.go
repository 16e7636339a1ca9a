package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// marketGlance is how long Ask waits for a seller when the question gives no deadline.
	marketGlance = 3 * time.Second
	marketAsks   = 3
	// marketFarewell bounds the withdrawal of a question whose context has ended.
	marketFarewell = 2 * time.Second
)

// An UnansweredError is a request that ended without its answer. Its task says why, and what came closest.
type UnansweredError struct{ Task MarketTask }

func (e *UnansweredError) Error() string {
	t := e.Task
	var text string
	switch t.State {
	case wire.TaskWithdrawn:
		text = "nobody answered"
	case wire.TaskExpired:
		text = "nobody answered by the deadline"
	case wire.TaskFailed, wire.TaskLapsed:
		text = "the request " + t.State + ": " + t.Reason
	default:
		text = "the request was " + t.State + ": " + t.Reason
	}
	if t.Closest != "" {
		text += ": " + t.Closest
	}
	if t.Steps > 1 {
		text = fmt.Sprintf("step %d of %d: %s", t.Step, t.Steps, text)
	}
	return text
}

// Ask posts a request and returns once its answer is stored and paid for; Rows reads that from the task's last deal.
// If nothing answers, the error is an *UnansweredError.
//
// It waits until the deadline that the query gives, or for three seconds if that gives none. The request lapses if
// the caller goes before it is assigned. If a seller goes before it delivers, Ask asks again, unless post has an ID.
// progress, which may be nil, sees the task when it is posted and about once a second after.
func (m *Market) Ask(ctx context.Context, post MarketPost, progress func(MarketTask)) (MarketTask, error) {
	post.Attended = true
	for asked := 1; ; asked++ {
		task, err := m.ask(ctx, m.own(post), progress)
		if err != nil || task.State == wire.TaskDone {
			return task, err
		}
		if post.ID != "" || asked == marketAsks || len(task.Deals) != 1 || !task.Deals[0].SellerLeft {
			return task, &UnansweredError{task}
		}
	}
}

func (m *Market) ask(ctx context.Context, post MarketPost, progress func(MarketTask)) (task MarketTask, err error) {
	m = m.c.Market(post.As)
	defer func() {
		if ctx.Err() != nil {
			farewell, cancel := context.WithTimeout(context.WithoutCancel(ctx), marketFarewell)
			defer cancel()
			_, _ = m.Cancel(farewell, post.ID) // If this fails, the request lapses.
		}
	}()
	task, err = m.Post(ctx, post)
	for step, since := 0, time.Now(); err == nil; {
		if progress != nil {
			progress(task)
		}
		if task.Step != step {
			step, since = task.Step, time.Now()
		}
		switch {
		case task.Side != wire.MarketRequest:
			_, _ = m.Cancel(ctx, task.ID) // If this fails, the offer lapses.
			return task, refusef(wire.CodeBadRequest, "only a request can be asked; post an offer instead")
		case task.Ended():
			return task, nil
		case task.State == wire.TaskOpen && !task.DeadlineGiven && !task.Searching && time.Since(since) >= marketGlance:
			task, err = m.Cancel(ctx, task.ID)
		default:
			task, err = m.watch(ctx, task.ID)
		}
	}
	task.ID = post.ID
	return task, err
}

func (m *Market) watch(ctx context.Context, id string) (MarketTask, error) {
	return marketCall[MarketTask](ctx, m, wire.MarketTaskSubject, wire.MarketWatch{As: m.as, ID: id, Wait: true})
}

// Wait returns when a task has ended. If it is not done, the error is an *UnansweredError.
func (m *Market) Wait(ctx context.Context, id string) (MarketTask, error) {
	for {
		task, err := m.watch(ctx, id)
		switch {
		case err != nil || task.State == wire.TaskDone:
			return task, err
		case task.Ended():
			return task, &UnansweredError{task}
		}
	}
}

// Rows yields the rows that a deal bought, a page at a time, in the order of deal.Columns. A value is a string, a
// json.Number or nil. It stops after an error. Reading them again costs nothing.
func (m *Market) Rows(ctx context.Context, deal MarketDeal) iter.Seq2[[]any, error] {
	return func(yield func([]any, error) bool) {
		for number := range max(deal.Pages, 1) {
			var rows [][]any
			page, err := marketCall[json.RawMessage](ctx, m, wire.MarketRowsSubject, wire.MarketRead{As: m.as, Deal: deal.ID, Page: number})
			if err == nil {
				decoder := json.NewDecoder(bytes.NewReader(page))
				decoder.UseNumber()
				err = decoder.Decode(&rows)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for _, row := range rows {
				if !yield(row, nil) {
					return
				}
			}
		}
	}
}
