package console

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

const (
	listedDurables = 50
	listedLetters  = 20
	// workersTime bounds the asking after the workers of one page of interests.
	workersTime = 2 * time.Second
)

// A DurablePage is some of the user's durable interests.
type DurablePage struct {
	Total    int          `json:"total"`
	Durables []DurableRow `json:"durables"`
}

// A DurableRow is a durable interest, and its Workers unless it is a queue or JetStream did not say.
type DurableRow struct {
	client.DurableInfo
	Workers *Workers `json:"workers,omitempty"`
}

// Workers is what JetStream knows of them. A worker is no standing thing there: it shows only while it waits for a message.
type Workers struct {
	// Pulls are the requests that wait for a message.
	Pulls int `json:"pulls"`
	// Redelivered counts the unacknowledged messages that have been delivered more than once.
	Redelivered  int        `json:"redelivered"`
	LastDelivery *time.Time `json:"last_delivery,omitempty"`
}

// durables asks JetStream only about the interests that the API has listed for this user.
func (c *console) durables(w http.ResponseWriter, r *http.Request, user login) error {
	query, err := readJSON[wire.DurableQuery](w, r)
	if err != nil {
		return err
	}
	var list operator.DurableList
	if err := c.call(r.Context(), user, wire.DurableListSubject, query, &list); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), workersTime)
	defer cancel()
	page := DurablePage{Total: list.Total}
	for _, info := range list.Durables[:min(len(list.Durables), listedDurables)] {
		row := DurableRow{DurableInfo: info}
		if !info.Queue {
			row.Workers = c.workersOf(ctx, info)
		}
		page.Durables = append(page.Durables, row)
	}
	writeJSON(w, http.StatusOK, page)
	return nil
}

func (c *console) workersOf(ctx context.Context, info client.DurableInfo) *Workers {
	consumer, err := c.node.Store.JS.Consumer(ctx, info.Stream, info.Consumer)
	if err != nil {
		return nil
	}
	state := consumer.CachedInfo()
	return &Workers{Pulls: state.NumWaiting, Redelivered: state.NumRedelivered, LastDelivery: state.Delivered.Last}
}

// A LetterPage is some of an interest's dead letters, oldest first. More says that others follow.
type LetterPage struct {
	Letters []Letter `json:"letters"`
	More    bool     `json:"more"`
}

// A Letter is a dead letter.
type Letter struct {
	Sequence uint64    `json:"sequence"`
	Time     time.Time `json:"time"`
	Reason   string    `json:"reason"`
	Message  Shown     `json:"message"`
}

func (c *console) deadLetters(w http.ResponseWriter, r *http.Request, user login) error {
	query, err := readJSON[wire.DeadQuery](w, r)
	if err != nil {
		return err
	}
	// Large letters come only a few to a reply.
	var page LetterPage
	for began := time.Now(); !page.More; {
		var list operator.KeptList
		if err := c.call(r.Context(), user, wire.DurableDeadSubject, query, &list); err != nil {
			return err
		}
		if len(list.Messages) == 0 {
			break
		}
		for _, kept := range list.Messages {
			if len(page.Letters) == listedLetters || len(page.Letters) > 0 && time.Since(began) > time.Second {
				page.More = true
				break
			}
			page.Letters, query.After = append(page.Letters, c.letterOf(kept)), kept.Sequence
		}
	}
	writeJSON(w, http.StatusOK, page)
	return nil
}

func (c *console) letterOf(kept client.Kept) Letter {
	shown := show(c.node.Limits, kept.Header, kept.Payload, shownBytes)
	if kept.Size > len(kept.Payload) {
		shown.Size, shown.Cut, shown.Base64 = kept.Size, true, ""
		if shown.Unreadable != "" {
			shown.Unreadable = fmt.Sprintf("only the first %d bytes can be read here, which is too few to decode", len(kept.Payload))
		}
	}
	return Letter{kept.Sequence, kept.Time, kept.Reason, shown}
}
