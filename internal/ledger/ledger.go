package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/stream"
)

// ErrClosed means that a change may or may not have been stored. Repeat it with the same key.
var ErrClosed = errors.New("the ledger is closed on this node")

// A Ledger lasts as long as its broker. It can be used while a Session is open, which is while the node holds the lease.
type Ledger struct {
	store *stream.Store

	mu      sync.Mutex
	session *Session
	opened  chan struct{} // closed when the next session opens
}

// New returns a Ledger. It makes no stream until there is something to keep.
func New(store *stream.Store) *Ledger {
	return &Ledger{store: store, opened: make(chan struct{})}
}

// Transfer returns once t is stored. It waits for an open session until ctx ends.
func (l *Ledger) Transfer(ctx context.Context, t Transfer) error {
	return l.Update(ctx, func(tx *Tx) error { return tx.Book.Transfer(time.Now(), t) })
}

// Account returns the named account, as stored. It waits for an open session until ctx ends.
func (l *Ledger) Account(ctx context.Context, name string) (account Account, err error) {
	err = l.Update(ctx, func(tx *Tx) error {
		account = tx.Book.Account(name)
		return nil
	})
	return account, err
}

// Peek lets look read the book as it stands in memory, and reports false if no session is open.
func (l *Ledger) Peek(look func(*Book)) (open bool) {
	l.mu.Lock()
	session := l.session
	l.mu.Unlock()
	if session != nil {
		session.Apply(func(tx *Tx) {
			open = true
			look(tx.Book)
		})
	}
	return open
}

// Update is that of the open session, which it waits for until ctx ends. It may call change again in a later session.
func (l *Ledger) Update(ctx context.Context, change func(*Tx) error) error {
	for {
		l.mu.Lock()
		session, opened := l.session, l.opened
		l.mu.Unlock()
		if session != nil {
			if err := session.Update(ctx, change); !errors.Is(err, ErrClosed) {
				return err
			}
		}
		select {
		case <-opened:
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ErrClosed, ctx.Err())
		}
	}
}

// Check reports a ledger that this release cannot read, without reading it.
func (l *Ledger) Check(ctx context.Context) error {
	_, _, err := l.store.Existing(ctx, streamName, format)
	return err
}

// Open reads the ledger and shuts out any earlier writer. It also returns the records that callers stored with Tx.Put.
// The caller must then call Run.
func (l *Ledger) Open(ctx context.Context) (*Session, map[string][]byte, error) {
	journal, stored, err := openJournal(ctx, l.store)
	if err != nil {
		return nil, nil, err
	}
	book, err := restoreBook(stored)
	if err != nil {
		return nil, nil, err
	}
	s := &Session{journal: journal, tx: Tx{Book: book}, next: newCommit(), wake: make(chan struct{}, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.opened)
	l.session, l.opened = s, make(chan struct{})
	return s, stored, nil
}

// A Tx is the book, and a way to store other records in the same atomic step as its entries.
type Tx struct {
	Book *Book

	batch  []byte
	stored []func()
	err    error
}

// Put stores the JSON of value. The key must not begin with "account/", "entry/" or "tab/".
func (tx *Tx) Put(key string, value any) {
	encoded, err := json.Marshal(value)
	if err != nil {
		tx.err = fmt.Errorf("encode %s: %w", key, err)
	}
	tx.batch = appendRecord(tx.batch, key, encoded)
}

// Delete removes a record.
func (tx *Tx) Delete(key string) { tx.batch = appendRecord(tx.batch, key, nil) }

// OnceStored calls f after the next write, so it must follow a Put. Calls keep their order, and hold up the next write.
func (tx *Tx) OnceStored(f func()) { tx.stored = append(tx.stored, f) }

// A Session is one node's turn at writing the ledger.
type Session struct {
	journal *journal
	wake    chan struct{}

	mu            sync.Mutex
	tx            Tx
	next, writing *commit
	closed        bool
}

// A commit is the fate of one batch.
type commit struct {
	done chan struct{}
	err  error
}

func newCommit() *commit { return &commit{done: make(chan struct{})} }

// Update runs change alone, and returns its error once all that it did or saw is stored. Nothing is rolled back.
// Changes that arrive during a write share the next one, so a sync to disk is paid for many at once.
func (s *Session) Update(ctx context.Context, change func(*Tx) error) error {
	pending, refusal := s.apply(change)
	if pending == nil {
		return refusal
	}
	select {
	case <-pending.done:
		if pending.err != nil {
			return pending.err
		}
		return refusal
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrClosed, ctx.Err())
	}
}

// Apply is Update for a caller that will tell nobody what it saw, and so need not wait.
func (s *Session) Apply(change func(*Tx)) {
	_, _ = s.apply(func(tx *Tx) error { // It fails only once the session has closed.
		change(tx)
		return nil
	})
}

func (s *Session) apply(change func(*Tx) error) (*commit, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	returned := false
	defer func() {
		if !returned {
			s.tx.err = errors.New("a change stopped half-way") // Nothing of it may be stored.
		}
		if len(s.tx.batch) > 0 || s.tx.err != nil {
			loop.Ring(s.wake)
		}
	}()
	err := change(&s.tx)
	s.tx.Book.save(&s.tx)
	if returned = true; len(s.tx.batch) == 0 {
		return s.writing, err
	}
	return s.next, err
}

// Run writes until ctx ends or a write fails, as it does once another node has opened the ledger. Then memory may be
// ahead of the stream, so the session closes for good.
func (s *Session) Run(ctx context.Context) error {
	defer s.Close()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.wake:
		}
		if err := s.write(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
}

func (s *Session) write(ctx context.Context) error {
	s.mu.Lock()
	tx, writing := s.tx, s.next
	s.tx.batch, s.tx.stored = nil, nil
	s.writing, s.next = writing, newCommit()
	s.mu.Unlock()

	err := tx.err
	if err == nil && len(tx.batch) > 0 {
		err = s.journal.append(ctx, tx.batch)
	}
	if err != nil {
		writing.err = fmt.Errorf("%w: %w", ErrClosed, err)
		close(writing.done)
		return err
	}
	close(writing.done)
	for _, f := range tx.stored {
		f()
	}
	if s.journal.bloated() {
		return s.journal.trim(ctx, max(partBytes, 2*len(tx.batch)))
	}
	return nil
}

// Close ends a session that will not be Run.
func (s *Session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed, s.next.err = true, ErrClosed
	close(s.next.done)
}
