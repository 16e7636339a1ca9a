package core

import (
	"log/slog"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Work is something for the caller to do: one of the types below.
type Work any

// On a link.
type (
	// Send queues a note. A page in it is first cut down to what the link's retained grants match.
	Send struct {
		Link Link
		Note Note
	}
	// Read sends the page of this site's own stream that answers a pull, in place of the reader's last.
	Read struct {
		Link Link
		Pull Pull
	}
)

// For a grant, by the name that its interest has in the table.
type (
	// Serve begins or changes the sending of an origin's matching messages.
	Serve struct {
		Grant, Origin, Consumer string
		Item                    *Item
		// Link is 0 while the consumer is cut off, and Feed is the consumer's number for the grant.
		Link Link
		Feed uint64
		// Hold is how long this site may keep a message back. Rate is for a thinned item.
		Hold time.Duration
		Rate float64
		// Allowance, if set, is shared with the consumer's other grants under the same offer.
		Allowance Allowance
		// Within, if set, is a filter that the item lies within, and that must hold even if the item's is too costly to try.
		Within *filter.Filter
		// Places says that the consumer can be told each message's place in the origin's stream.
		Places bool
	}
	// Withdraw ends that.
	Withdraw struct{ Grant string }
	// Resume sends a thinned grant the latest of each key, with those that the grant From has kept, if there is one.
	Resume struct{ Grant, From string }
	// Settle asks for a call of Settled, once all that was sorted without the grants served so far has been queued.
	Settle struct{ Through uint64 }
)

// An Allowance is the rate of one offer to one consumer.
type Allowance struct {
	Consumer, Offer string
	Rate            float64
}

// For an interest's replay of an origin.
type (
	// Replay has the origin's live messages held back, while the caller calls Fetch for its past, and last of all Joined.
	Replay struct {
		Interest *interest.Interest
		Origin   string
	}
	// Replayed answers a Fetch. With no page, it ends the replay.
	Replayed struct {
		Interest, Origin string
		Page             *Page
	}
)

// For an origin.
type (
	// Take says on which link an origin's messages are sorted, and on which they are kept back for a move. 0 is none.
	// Moved says that those kept back are sorted now; otherwise they are dropped.
	Take struct {
		Origin     string
		From, Next Link
		Moved      bool
	}
	// Bind has an origin's messages reach an interest, or with no Item stops them. Ended says that it will not resume.
	Bind struct {
		Origin   string
		Interest *interest.Interest
		Item     *Item
		Ended    bool
	}
	// Store stores a page, or with none reads the stored position. Stored must follow.
	Store struct {
		Origin string
		Page   *Page
	}
	// Forget lets go of all that is kept for an origin.
	Forget struct{ Origin string }
	// DropPositions drops the stored position of every origin. PositionsDropped must follow.
	DropPositions struct{}
)

// For people.
type (
	// Notify tells a subscriber of a gap in an origin's messages, or of its terms if it asked for notices.
	Notify struct {
		Interest *interest.Interest
		Origin   string
		Notice   wire.Notice
		// Barred says that the origin does not serve the filter, which even a subscriber with no notices must hear.
		Barred bool
	}
	// Answer ends an Await.
	Answer struct {
		Interest string
		Verdict  Verdict
	}
	// Post asks for the Bills to be posted soon.
	Post struct{}
	// Log is a line for the log.
	Log struct {
		Level   slog.Level
		Message string
		Args    []any
	}
)

func (s *Site) log(level slog.Level, message string, args ...any) { s.do(Log{level, message, args}) }
