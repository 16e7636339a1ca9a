// Package proxy offers chosen tables of a database on the market, and answers the queries that buy them.
//
// A proxy runs beside the data and dials out to the broker. It trusts the broker with nothing: every job is checked
// against what was published, runs in a read-only transaction, and has its values passed as parameters.
package proxy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// Config says what to offer, and on what terms.
type Config struct {
	// Source is a PostgreSQL URL, a SQLite file, or a folder of CSV files. PGPASSWORD can hold PostgreSQL's password.
	Source string
	// Tables are those offered, each as TABLE or TABLE:COLUMN,COLUMN. Without any, a folder offers all its files.
	Tables []string
	// Rows limits the rows offered, each as TABLE:CONDITIONS in MQL, such as "Customer:Country != 'USA'".
	Rows []string
	// Mapping gives common names, keys and user words.
	Mapping Mapping

	// Offer carries the terms in its MQL, such as "with price = 20", and who is allowed. Its Name is by default made
	// from the source and its tables, so that running the same proxy again replaces the old one.
	Offer client.MarketPost

	// Workers is how many jobs run at once: 4. Timeout bounds each: a minute. MaxRows bounds its answer: 1,000,000.
	Workers int
	Timeout time.Duration
	MaxRows int

	// Posted, if set, is called each time the offer is on the board.
	Posted func(client.MarketTask)
	// Log is slog.Default() if nil.
	Log *slog.Logger
}

// A Proxy is an open source and what is published of it.
type Proxy struct {
	config Config

	// mu is held for reading while a job runs, so that a folder is swapped for its new contents between jobs.
	mu        sync.RWMutex
	published *publication
}

// Open connects to the source and reads its tables, columns, types and keys.
func Open(ctx context.Context, config Config) (*Proxy, error) {
	if min(config.Workers, config.MaxRows) < 0 || config.Timeout < 0 {
		return nil, errors.New("workers, the time limit and the row limit cannot be negative")
	}
	if _, err := mql.ParseTerms(config.Offer.MQL, mql.Terms{}, true); err != nil {
		return nil, fmt.Errorf("the terms %q: %w", config.Offer.MQL, err)
	}
	config.Workers, config.MaxRows = cmp.Or(config.Workers, 4), cmp.Or(config.MaxRows, 1_000_000)
	config.Timeout, config.Log = cmp.Or(config.Timeout, time.Minute), cmp.Or(config.Log, slog.Default())
	published, err := publish(ctx, config)
	if err != nil {
		return nil, err
	}
	if config.Offer.Name == "" {
		sum := sha256.Sum256([]byte(published.source.address + "\x00" + strings.Join(slices.Concat(config.Tables, config.Rows), "\x00")))
		config.Offer.Name = fmt.Sprintf("%.200s-%x", published.source.name, sum[:3])
	}
	return &Proxy{config: config, published: published}, nil
}

// Name is the name of the database, file or folder.
func (p *Proxy) Name() string { return p.current().source.name }

// Views returns the tables as buyers see them.
func (p *Proxy) Views() []client.MarketView { return p.current().views }

func (p *Proxy) current() *publication {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.published
}

// Close closes the source. Serve must have returned.
func (p *Proxy) Close() { p.current().source.close() }
