package market

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/board"
	"github.com/coppice-mq/coppice/market/internal/rowset"
)

const (
	rowsStream = "COPPICE_MARKET_ROWS"
	rowsPrefix = wire.SystemPrefix + "market.rows."
	rowsFormat = 1
	// headerRows counts the rows of a result up to and including this page.
	headerRows = "Coppice-Rows"

	// mostPages bounds one result, to 256 MiB of full pages.
	mostPages = 2048
	mostSpare = 10_000
)

// A rowStore keeps delivered rows, a page to a message.
type rowStore struct {
	store  *stream.Store
	config Config

	mu     sync.Mutex
	stream jetstream.Stream
	// collected holds results that have been read, which are the first to go when space runs out.
	collected []string
}

func checkRows(ctx context.Context, store *stream.Store) error {
	_, _, err := store.Existing(ctx, rowsStream, rowsFormat)
	return err
}

func (r *rowStore) open(ctx context.Context) (jetstream.Stream, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stream == nil {
		stream, err := r.store.Stream(ctx, jetstream.StreamConfig{
			Name: rowsStream, Subjects: []string{rowsPrefix + ">"}, MaxMsgsPerSubject: 1,
			MaxAge: r.config.Keep, MaxBytes: int64(r.config.Rows), Discard: jetstream.DiscardNew,
		}, rowsFormat)
		if err != nil {
			return nil, err
		}
		r.stream = stream
	}
	return r.stream, nil
}

func pageSubject(key string, page int) string { return rowsPrefix + key + "." + strconv.Itoa(page) }

func parsePage(page []byte, columns int) ([]rowset.Row, error) {
	var rows []rowset.Row
	decoder := json.NewDecoder(bytes.NewReader(page))
	decoder.UseNumber()
	if err := decoder.Decode(&rows); err != nil {
		return nil, wire.Errorf(wire.CodeBadRequest, "rows must be an array of arrays: %v", err)
	}
	for _, row := range rows {
		if len(row) != columns || slices.ContainsFunc(row, func(cell any) bool { return !isCell(cell) }) {
			return nil, wire.Errorf(wire.CodeBadRequest, "each row of this job must have %d strings, numbers or nulls", columns)
		}
	}
	return rows, nil
}

func isCell(cell any) bool {
	switch cell.(type) {
	case nil, string, json.Number:
		return true
	}
	return false
}

// accept checks and stores a seller's page, and returns the result so far.
func (r *rowStore) accept(ctx context.Context, key string, number int, page []byte, columns int) (board.Result, error) {
	if len(page) == 0 {
		page = []byte("[]")
	}
	rows, err := parsePage(page, columns)
	if err != nil {
		return board.Result{}, err
	}
	before := board.Result{Key: key, Pages: number}
	if number != 0 {
		previous, err := r.get(ctx, key, number-1)
		if err != nil {
			return board.Result{}, fmt.Errorf("page %d needs the one before it: %w", number, err)
		}
		before.Rows, _ = strconv.Atoi(previous.Header.Get(headerRows)) // add wrote it.
	}
	return r.add(ctx, before, page, len(rows))
}

// add stores the next page of a result.
func (r *rowStore) add(ctx context.Context, result board.Result, page []byte, rows int) (board.Result, error) {
	if result.Pages >= mostPages {
		return result, wire.Errorf(wire.CodeLimit, "an answer has at most %d pages; ask for fewer rows", mostPages)
	}
	stream, err := r.open(ctx)
	if err != nil {
		return result, err
	}
	msg := &nats.Msg{Subject: pageSubject(result.Key, result.Pages), Data: page, Header: nats.Header{headerRows: {strconv.Itoa(result.Rows + rows)}}}
	for {
		var full bool
		err := r.store.Do(ctx, func(ctx context.Context) error {
			_, err := r.store.JS.PublishMsg(ctx, msg)
			refusal, refused := errors.AsType[*jetstream.APIError](err)
			full = refused && strings.Contains(refusal.Description, "maximum bytes")
			if full {
				return nil // It has the code of an election, but waiting does not help.
			}
			return err
		})
		switch {
		case err == nil && !full:
			return board.Result{Key: result.Key, Pages: result.Pages + 1, Rows: result.Rows + rows}, nil
		case errors.Is(err, nats.ErrMaxPayload):
			return result, wire.Errorf(wire.CodeLimit, "a page of %d bytes is more than a message can hold", len(page))
		case err != nil:
			return result, wire.Errorf(wire.CodeUnavailable, "store rows: %v", err)
		case !r.makeRoom(ctx, stream):
			return result, wire.Errorf(wire.CodeLimit, "the broker's %v for rows is full; raise market.rows, or lower market.keep", r.config.Rows)
		}
	}
}

// spare notes that a result has been read.
func (r *rowStore) spare(result board.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.collected = append(r.collected, result.Key)
	if len(r.collected) > mostSpare {
		r.collected = r.collected[1:]
	}
}

func (r *rowStore) makeRoom(ctx context.Context, stream jetstream.Stream) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.collected) == 0 {
		return false
	}
	oldest := r.collected[0]
	r.collected = r.collected[1:]
	return r.store.Do(ctx, func(ctx context.Context) error {
		return stream.Purge(ctx, jetstream.WithPurgeSubject(rowsPrefix+oldest+".*"))
	}) == nil
}

func (r *rowStore) page(ctx context.Context, result board.Result, number int) ([]byte, error) {
	if number < 0 || number >= result.Pages {
		return nil, wire.Errorf(wire.CodeBadRequest, "the pages run from 0 to %d", result.Pages-1)
	}
	msg, err := r.get(ctx, result.Key, number)
	if err != nil {
		return nil, err
	}
	return msg.Data, nil
}

func (r *rowStore) get(ctx context.Context, key string, number int) (*jetstream.RawStreamMsg, error) {
	stream, err := r.open(ctx)
	if err != nil {
		return nil, err
	}
	msg, err := r.store.Last(ctx, stream, pageSubject(key, number))
	switch {
	case err == nil && msg == nil:
		return nil, wire.Errorf(wire.CodeNotFound, "page %d is not stored; rows are kept for %v, or until they are read if space is short", number, r.config.Keep)
	case err != nil:
		return nil, wire.Errorf(wire.CodeUnavailable, "read rows: %v", err)
	}
	return msg, nil
}
