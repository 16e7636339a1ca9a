package federation

import (
	"sync"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/federation/internal/retained"
	"github.com/coppice-mq/coppice/federation/internal/wider"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/negotiation"
)

// An origin is a site whose messages this one takes or passes on. The site itself is one too, with no supply.
type origin struct {
	name    string
	advert  advert
	session string
	away    time.Time // since when it has been out of reach

	// waiting holds the claims that are to be negotiated, and seeking counts those that are.
	waiting []*claim
	seeking int
	// remembered holds the thinned grants by their item's key, for consumers that resume.
	remembered map[string][]*grant
	nextMove   time.Time
	// unsettled counts the durable claims with no outcome yet, and reading those bound to retained feeds.
	unsettled, reading int
	puller             *puller
	pulls              map[string]*relayedPull // by reader

	// sorting is held while the origin's messages are sorted. Writing supply or move takes it and the engine's mu.
	sorting sync.Mutex
	supply  *supply
	move    *move
	source  *batch.Source
	// newest is the last live message taken. Those up to it are repeats, which a change of path can bring.
	newest uint64
	// direct matches the claims that the sorter does not: replays, and durable interests on a live feed.
	direct *sorter.Matcher[recipient]
	// store takes the live messages that durable interests want.
	store *retained.Store
	// These are room that each run of messages uses afresh.
	arrivals []*arrival
	sortable []interest.Message

	// bound holds the claims that the sorter serves, by their interest's ID. The engine's data lock guards it.
	bound map[string]*claim
}

func newOrigin(name string) *origin {
	return &origin{name: name, remembered: map[string][]*grant{}, pulls: map[string]*relayedPull{}, bound: map[string]*claim{}}
}

func (o *origin) offers() bool { return o.away.IsZero() && o.advert.Offers != "" }

// A supply is the feeds of one origin on one link.
type supply struct {
	origin *origin
	peer   *peer
	// path runs from the origin to the peer.
	path  []string
	feeds map[*feed]struct{}
	byKey map[string][]*feed
	// wide holds the feeds that can serve narrower filters, by kind.
	wide map[kind]*wider.Index[*feed]
	// turns holds, for each item with a proposal out, the talks that wait for its answer.
	// Only one is out at a time, so that interests which arrive together still share.
	turns map[string][]*talk
}

func newSupply(o *origin, p *peer, path []string) *supply {
	return &supply{
		origin: o, peer: p, path: path,
		feeds: map[*feed]struct{}{}, byKey: map[string][]*feed{}, turns: map[string][]*talk{},
		wide: map[kind]*wider.Index[*feed]{complete: {}, fromStream: {}},
	}
}

// A feed is a commitment that this site holds.
type feed struct {
	id      uint64
	supply  *supply
	item    *item
	terms   negotiation.Proposal
	since   time.Time
	sharers map[sharer]struct{}
	// draining says that only narrower items use it, and that they are getting feeds of their own.
	draining bool
	// These tell whether a thinned feed keeps to its rate.
	received, excess uint64
	topRate          float64
	topKeys          int
}

// Filter implements wider.Entry.
func (f *feed) Filter() *filter.Filter { return f.item.filter }

// A share is the use that a claim or a grant makes of an origin's feeds.
type share struct {
	origin *origin
	item   *item
	// terms are those agreed with the consumer, and need those that the feeds must meet for that.
	terms, need negotiation.Proposal
	feeds       []*feed
	seek        *seek
	// latest is for a thinned item. The engine's data lock guards it, and writes to item.
	latest latest
}

// A sharer is a claim or a grant.
type sharer interface {
	use() *share
	label() string
}

func (s *share) use() *share { return s }
