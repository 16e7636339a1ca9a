package sorter

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A client that takes notices is asked after each stretch of a replay whether it has read it, and is sent at most
// stretchesAhead unanswered. Any other cannot say, so it gets one stretch every blindPause.
const (
	stretchesAhead = 4
	blindPause     = 50 * time.Millisecond
)

// A Pacer keeps one replay from burying its subscriber.
type Pacer struct {
	sorter     *Sorter
	answers    *nats.Subscription
	unanswered int
}

// NewPacer returns a Pacer that hears the client's answers on nc. It needs a call of Close.
func (s *Sorter) NewPacer(nc *nats.Conn) (*Pacer, error) {
	answers, err := nc.SubscribeSync(wire.PacePrefix + rand.Text())
	if err != nil {
		return nil, err
	}
	return &Pacer{sorter: s, answers: answers}, nil
}

// Close stops hearing answers.
func (p *Pacer) Close() { _ = p.answers.Unsubscribe() } // fails only on a closed connection

// Wait ends a stretch of deliveries to an interest, and returns when the next may begin.
func (p *Pacer) Wait(ctx context.Context, in *interest.Interest) error {
	if !in.Notices {
		loop.Rest(ctx, blindPause)
		return ctx.Err()
	}
	p.sorter.pace(in.ID, p.answers.Subject)
	if p.unanswered+1 < stretchesAhead {
		p.unanswered++
		return nil
	}
	_, err := p.answers.NextMsgWithContext(ctx)
	return err
}

// pace sends an interest a notice that its client answers on reply once the program has read all that came before.
func (s *Sorter) pace(id, reply string) {
	s.later(func() {
		if e := s.entries[id]; e != nil && e.Notices && e.Sink == nil {
			s.out.publishJSON(e.Subject+" "+reply, withHeader(nil, wire.HeaderNotice, wire.NoticePace), wire.Notice{Kind: wire.NoticePace})
		}
	})
}
