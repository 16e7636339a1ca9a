package node

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Retained is a site's retained stream, as the part that keeps it shows it to the others.
type Retained interface {
	// Stream returns its name.
	Stream() string
	// End returns its last sequence for certain, where its description may lag. That can cost a write.
	End(ctx context.Context) (uint64, error)
	// Decode returns a stored message as subscribers see it, or false if it was rejected or came from another site.
	Decode(msg *nats.Msg) (filter.Message, bool)

	// Length returns how long it keeps a message.
	Length() time.Duration
	// Locate returns the sequence after which a Start lies, or for none the end, and any doubts about it. Call it on the lease holder.
	Locate(ctx context.Context, start wire.Start) (after uint64, warnings []string, err error)
	// Follow returns a reader of all that follows a sequence.
	Follow(after uint64) Follower
	// ScanBuckets calls visit with what the buckets that the site sorts hold now, which may be older than all that is
	// retained. Call it on the lease holder.
	ScanBuckets(ctx context.Context, visit func(filter.Message) error) error
	// Starved reports whether the disk has no room for what is made of its messages, which can wait where they are.
	Starved() bool
	// BackingUp reports, on the lease holder, whether a backup is running, from under which nothing should be deleted.
	BackingUp() bool
}

// A RemoteLoss is stored among another site's messages, in the place of some that this site will never have. The header
// wire.HeaderLost tells it from them.
type RemoteLoss struct {
	Reason string `json:"reason"`
	// Count is 0 if it is not known.
	Count uint64 `json:"count,omitempty"`
	// Interests are the IDs of the durable interests that wanted them. With none, any that is not local may have.
	Interests []string `json:"interests,omitempty"`
}

// Concerns reports whether an interest may have wanted what was lost. Interests must be sorted, as those of a Stored are.
func (l *RemoteLoss) Concerns(id string) bool {
	_, named := slices.BinarySearch(l.Interests, id)
	return named || len(l.Interests) == 0
}

// A Follower reads the retained stream in order, through any failure. It is for one goroutine.
type Follower interface {
	// Read waits for the next messages. It fails only when ctx ends, and can then be called again.
	Read(ctx context.Context) (*Lot, error)
	Close()
}

// A Lot is all of the retained stream from After up to Last, but for what no subscriber would get.
type Lot struct {
	After, Last uint64
	Messages    []Stored
	// Missed is how many of its messages left the stream before they were read.
	Missed uint64
	// Behind says that more were waiting.
	Behind bool
}

// A Stored is a retained message as subscribers see it, or a loss in the place of some.
type Stored struct {
	filter.Message
	Loss     *RemoteLoss
	Sequence uint64
	// At is when the stream took it.
	At time.Time
	// Remote says that it is another site's.
	Remote bool
}
