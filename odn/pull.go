package odn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/odn/internal/store"
	"github.com/coppice-mq/coppice/odn/internal/transfer"
)

// supplierGrace is how long a supplier may take to hear of a version before it is passed over.
const supplierGrace = time.Minute

var (
	errNoSupplier = errors.New("no site in reach has it")
	errInvalid    = errors.New("its home signed content that is not valid")
)

// heldBack is the error for a transfer that a link's policy puts off.
type heldBack struct {
	from, to string
	until    time.Time
}

func (h *heldBack) Error() string {
	return fmt.Sprintf("the link between %s and %s next carries objects at %s", h.from, h.to, h.until.UTC().Format(time.RFC3339))
}

// attempt tries to get all that a version lacks: its listing, the room for its content, the content.
func (a *agent) attempt(ctx context.Context, p *pending) error {
	if p.listing == nil {
		if err := a.list(ctx, p); err != nil {
			return err
		}
	}
	p.missing = a.chunks.Missing(p.missing)
	return a.pull(ctx, p, p.missing)
}

func (a *agent) list(ctx context.Context, p *pending) error {
	m := p.version
	if index := a.chunks.Missing(m.Index); len(index) > 0 {
		// What an earlier version left is worth keeping until the listing says otherwise, if there is room.
		if a.reserve(p, a.chunks.Reserve, m.Index) != nil {
			if err := a.reserve(p, a.chunks.Exchange, m.Index); err != nil {
				return err
			}
		}
		if err := a.pull(ctx, p, index); err != nil {
			return err
		}
	}
	listing, err := a.listing(ctx, m.Index)
	switch {
	case errors.Is(err, store.ErrMissing) || errors.Is(err, store.ErrCorrupt) || errors.Is(err, store.ErrUnavailable):
		return err
	case err != nil:
		return fmt.Errorf("%w: %w", errInvalid, err)
	case listing.Size() != m.Size || listing.Folder != m.Folder:
		return fmt.Errorf("%w: the listing does not match the manifest", errInvalid)
	}
	if err := a.reserve(p, a.chunks.Exchange, everyChunk(m.Index, listing)); err != nil {
		return errors.Join(err, a.reserve(p, a.chunks.Exchange, m.Index))
	}
	p.listing, p.missing = listing, a.chunks.Missing(listing.Chunks)
	lacking, _ := object.Total(p.missing)
	p.received.Store(m.Size - lacking)
	return nil
}

// reserve changes what a transfer holds, unless it has been abandoned meanwhile.
func (a *agent) reserve(p *pending, change func(string, ...object.Ref) error, refs []object.Ref) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if p.entry.pending != p {
		return context.Canceled
	}
	return a.makeRoom(func() error { return change(p.entry.pendingOwner(), refs...) })
}

// pull fetches chunks from the first supplier that will give them.
func (a *agent) pull(ctx context.Context, p *pending, refs []object.Ref) error {
	if len(refs) == 0 {
		return nil
	}
	a.mu.Lock()
	suppliers, upstream := a.suppliers(p.entry)
	if !slices.ContainsFunc(suppliers, func(site string) bool { return !p.passed[site] }) {
		clear(p.passed)
	}
	a.mu.Unlock()

	outcome := errNoSupplier
	for i, site := range suppliers {
		if p.passed[site] {
			continue
		}
		err := a.pullFrom(ctx, p, site, refs)
		// Only the way from the home is worth waiting on: it has no loops, and its far end has the content.
		onTheWay := i < upstream
		switch {
		case errors.Is(err, transfer.ErrCorrupt):
			// The first time, the supplier is asked to check its own copy. The second, it loses its turn.
			p.passed[site], p.suspicious = p.suspicious, true
			return err
		case errors.Is(err, errUnheard) && onTheWay && time.Since(p.since) < supplierGrace:
			return err
		case errors.Is(err, errUnheard) || errors.Is(err, errAbsent):
		case errors.Is(err, errComing) || errors.Is(err, mesh.ErrNoRoute) || errors.As(err, new(*heldBack)):
			if onTheWay {
				return err
			}
			if errors.Is(outcome, errNoSupplier) {
				outcome = err
			}
		case errors.As(err, new(*mesh.RemoteError)):
			outcome = fmt.Errorf("%w: %w", errNoSupplier, err)
		default:
			return err
		}
	}
	clear(p.passed)
	return outcome
}

func (a *agent) pullFrom(ctx context.Context, p *pending, site string, refs []object.Ref) error {
	closes, err := a.opening(p, site)
	if err != nil {
		return err
	}
	return a.fetcher.Fetch(ctx, transfer.Job{
		Supplier: site, Chunks: refs, Has: a.chunks.Has,
		Ask: func(ctx context.Context, ref object.Ref, offset, size int) ([]byte, error) {
			if !closes.IsZero() && time.Now().After(closes) {
				return nil, &heldBack{a.site, site, closes}
			}
			return a.askPiece(ctx, site, pieceRequest{p.entry.id, p.version.Version, ref, offset, size, p.suspicious})
		},
		Store: func(ref object.Ref, data []byte) error {
			if err := a.chunks.Put(ctx, ref, data); err != nil {
				return err
			}
			a.mu.Lock()
			defer a.mu.Unlock()
			p.failure = nil
			if p.listing != nil {
				p.received.Add(int64(ref.Size))
			}
			return nil
		},
	})
}

// opening checks the policies that both ends of every link on the way to a supplier have for it. It
// returns when the first of them closes, or zero.
func (a *agent) opening(p *pending, supplier string) (closes time.Time, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	path, now := a.topology().Path(a.site, supplier), time.Now()
	if path == nil {
		return closes, fmt.Errorf("site %s: %w", supplier, mesh.ErrNoRoute)
	}
	for i := range len(path) - 1 {
		for _, rule := range []linkRule{a.rule(path[i], path[i+1]), a.rule(path[i+1], path[i])} {
			start, end := rule.policy.Span(p.since, now)
			if start.After(now) {
				return closes, &heldBack{path[i], path[i+1], start}
			}
			if !end.IsZero() && (closes.IsZero() || end.Before(closes)) {
				closes = end
			}
		}
	}
	return closes, nil
}
