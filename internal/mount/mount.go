// Package mount is how broker starts federation, odn and market without their exporting a means to. Starting one takes
// internal types, which must stay out of the public API.
//
// Each of those packages sets its own variable when it is initialised, and broker is the only caller. A config is the
// package's own Config, which cannot be named here without an import cycle.
package mount

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/ledger"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/part"
)

var (
	// Objects adds objects to a broker. clock dates new versions, and nil means time.Now.
	Objects func(host *part.Host, links *mesh.Mesh, config any, clock func() time.Time) error

	// Market adds the market, which keeps the ledger open on the node that holds the site's lease. Call link before any
	// duty starts.
	Market func(host *part.Host, books *ledger.Ledger, config any) (link func(*mesh.Mesh))

	// Feeds adds federation. Register the mesh's duty first.
	Feeds func(parts FeedParts, settings FeedSettings) (reconfigure func(FeedSettings) error, err error)
	// CheckFeeds reports what Feeds would find wrong with the settings.
	CheckFeeds func(settings FeedSettings, limits filter.Limits) error
)

// FeedParts are what federation runs on.
type FeedParts struct {
	Host   *part.Host
	Mesh   *mesh.Mesh
	Ledger *ledger.Ledger
	// Retained is nil if the site retains nothing.
	Retained Retained
	// Clustered says that the site may have other nodes.
	Clustered bool
}

// FeedSettings are what a reload can change in federation.
type FeedSettings struct {
	Config any
	// See holds, by the name of a neighbour, the filter that bounds all that it is sent. "*" stands for the others.
	See map[string]string
}

// Retained is a site's retained stream.
type Retained interface {
	// Stream returns its name.
	Stream() string
	// End returns its last sequence for certain, where its description may lag. That can cost a write.
	End(ctx context.Context) (uint64, error)
	// Decode returns a stored message as subscribers see it, or false if it was rejected or came from another site.
	Decode(subject string, header nats.Header, data []byte) (filter.Message, bool)
}
