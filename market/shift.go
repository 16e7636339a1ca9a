package market

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/board"
	"github.com/coppice-mq/coppice/market/internal/circle"
)

const (
	tickEvery   = 100 * time.Millisecond
	tickerQueue = 4096
	aliasPrefix = "anonymous-"
)

// A shift is the market from one reading of the books until a write fails or the lease goes. Nobody is told of a change
// before it is stored, so a shift that ends can simply be dropped.
type shift struct {
	*service
	ctx     context.Context
	workers sync.WaitGroup
	session *ledger.Session
	rows    *rowStore
	ticker  chan []client.MarketEvent
	joining chan struct{}

	// These may be used only inside an update of the session.
	board    *board.Board
	desk     *circle.Desk
	watchers map[string][]chan struct{}
	errands  map[string]bool
	couriers map[string]chan circle.Message
	// topology is the last that linked looked at, and hasLinks what it found.
	topology *mesh.Topology
	hasLinks bool
}

func (s *service) openShift(ctx context.Context, books node.Books) (*shift, error) {
	sh := &shift{
		service: s, ctx: ctx, session: books.Session, rows: &rowStore{store: s.node.Store, config: s.config},
		ticker: make(chan []client.MarketEvent, tickerQueue), joining: make(chan struct{}, joinsAtOnce),
		watchers: map[string][]chan struct{}{}, errands: map[string]bool{}, couriers: map[string]chan circle.Message{},
	}
	// Sites may post to the book already, and restoring the board can make deals.
	err := ledger.ErrClosed
	sh.session.Apply(func(tx *ledger.Tx) {
		sh.board, err = board.New(board.Config{
			Site: s.node.Site, Now: time.Now, Book: tx.Book,
			Alias:  func() string { return aliasPrefix + strings.ToLower(rand.Text()[:10]) },
			Linked: sh.linked, Logins: s.logins, Barred: func(site string) error { return sh.creditOf(ctx, site).Refusal },
			MayTrade: s.ownerMayTrade,
			Lease:    s.config.Lease, Grace: s.config.Grace, Keep: s.config.Keep,
			MaxTasks: s.config.MaxTasks, MaxTasksEach: s.config.MaxTasksEach,
		}, books.Records)
		if err == nil {
			sh.desk = circle.New(s.node.Site, s.config.Window, sh.board)
			sh.flush(tx)
		}
	})
	if err != nil {
		return nil, err
	}
	sh.workers.Go(sh.keepTime)
	sh.workers.Go(sh.runTicker)
	sh.workers.Go(sh.followNews)
	return sh, nil
}

// update runs change on the board, and returns once all that it did or saw is stored.
func (sh *shift) update(ctx context.Context, change func(*board.Board) error) error {
	err := sh.session.Update(ctx, func(tx *ledger.Tx) error {
		err := change(sh.board)
		sh.flush(tx)
		return err
	})
	if errors.Is(err, ledger.ErrClosed) {
		return errClosed
	}
	return err
}

// apply is update for a caller that answers nobody.
func (sh *shift) apply(change func(*board.Board)) {
	sh.session.Apply(func(tx *ledger.Tx) {
		change(sh.board)
		sh.flush(tx)
	})
}

// flush stores the board's changes with the book's, and sets going what follows from them.
func (sh *shift) flush(tx *ledger.Tx) {
	changes := sh.board.Drain()
	for _, record := range changes.Records {
		if record.Value == nil {
			tx.Delete(record.Key)
		} else {
			tx.Put(record.Key, record.Value)
		}
	}
	if events := changes.Events; len(events) > 0 {
		tx.OnceStored(func() {
			select {
			case sh.ticker <- events:
			case <-sh.ctx.Done():
			}
		})
	}
	for _, id := range changes.Touched {
		for _, watcher := range sh.watchers[id] {
			close(watcher)
		}
		delete(sh.watchers, id)
	}
	for _, id := range changes.Errands {
		sh.startErrand(id)
	}
	for _, id := range changes.Roaming {
		sh.roam(id)
	}
	sh.dispatch()
	if len(changes.Roaming) > 0 {
		sh.flush(tx)
	}
}

// await runs look until it is content, each time the task changes, for a short while. It runs look once more at the end.
func (sh *shift) await(ctx context.Context, id string, wait bool, look func(b *board.Board, last bool) (content bool, err error)) error {
	timer := time.NewTimer(min(time.Second, sh.config.Lease/4))
	defer timer.Stop()
	var changed chan struct{}
	for last := !wait; ; {
		err := sh.update(ctx, func(b *board.Board) error {
			sh.unwatch(id, changed)
			content, err := look(b, last)
			changed = nil
			if err == nil && !content && !last {
				changed = make(chan struct{})
				sh.watchers[id] = append(sh.watchers[id], changed)
			}
			return err
		})
		if err != nil || changed == nil {
			return err
		}
		select {
		case <-changed:
		case <-timer.C:
			last = true
		case <-ctx.Done():
			last = true
		}
	}
}

func (sh *shift) unwatch(id string, watcher chan struct{}) {
	sh.watchers[id] = slices.DeleteFunc(sh.watchers[id], func(w chan struct{}) bool { return w == watcher })
	if len(sh.watchers[id]) == 0 {
		delete(sh.watchers, id)
	}
}

func (sh *shift) keepTime() {
	for every, behind := tickEvery, false; ; {
		if !behind {
			select {
			case <-sh.ctx.Done():
				return
			case <-time.After(loop.UntilBeat(min(every, sh.config.Window))):
			}
		}
		err := sh.update(sh.ctx, func(b *board.Board) error {
			b.Beat()
			sh.desk.Tick(time.Now())
			sh.metrics.show(b.Open())
			every, behind = tickEvery, b.Behind()
			if b.Idle() && sh.desk.Idle() {
				every = loop.IdleBeat
			}
			return nil
		})
		if err != nil {
			return
		}
	}
}

// runTicker sorts the stored events into the bids space.
func (sh *shift) runTicker() {
	const batch = 512
	var messages []interest.Message
	for {
		select {
		case <-sh.ctx.Done():
			return
		case events := <-sh.ticker:
			for _, event := range events {
				sh.metrics.count(event)
				if sh.logins() {
					event = board.Public(event)
				}
				var message interest.Message
				message.Payload, _ = json.Marshal(event) // The log has encoded it already.
				messages = append(messages, message)
			}
		}
		if len(messages) >= batch || len(sh.ticker) == 0 {
			sh.node.Sorters[wire.Bids].Sort(messages...)
			messages = nil
		}
	}
}
