package natsd

import (
	"fmt"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/stream"
)

// Needs are the least that JetStream must allow a broker, where that depends on its config. One that is 0 is not needed.
type Needs struct {
	// Unacknowledged is how many messages one consumer may have in flight.
	Unacknowledged int
	// Duplicates is how long a stream may remember the IDs of messages.
	Duplicates time.Duration
}

// What every broker needs.
const (
	// ownStreams leaves room for the broker's streams and buckets, and a few users' durable interests.
	ownStreams = 16
	// ownReaders is how many consumers the broker itself may have on one stream, replays aside.
	ownReaders = 16
	// A writer that gives a batch up leaves it open until it times out.
	openBatches  = 10
	batchTimeout = 5 * time.Second
	// A stream drops what its queue has no room for. The doors of three nodes keep less than this in flight.
	bufferedMessages = 10_000
	bufferedBytes    = 64 << 20
	// A bucket's stream remembers IDs for this long.
	bucketDuplicates = 2 * time.Minute
)

// accountLimits returns the limits that the configuration sets on an account's JetStream.
func accountLimits(account *server.Account) server.JetStreamAccountLimits {
	if tiers := field[map[string]server.JetStreamAccountLimits](account, "jsLimits"); tiers != nil {
		return (*tiers)[""]
	}
	return server.JetStreamAccountLimits{}
}

// refuseLowLimits refuses the limits under which a broker would start, and then fail to store or deliver.
func refuseLowLimits(setup *Setup, needs Needs) error {
	const ofServer = "jetstream.limits."
	ofAccount := "accounts." + setup.account.Name + ".jetstream."
	all, own := setup.options.JetStreamLimits, accountLimits(setup.account)
	if own.MaxBytesRequired || own.StoreMaxStreamBytes > 0 {
		return fmt.Errorf("NATS configuration: %smax_bytes_required and disk_max_stream_bytes are not supported: "+
			"some of Coppice's streams have no size of their own; limit the account with max_file instead", ofAccount)
	}
	for _, err := range []error{
		atLeast("jetstream.max_buffered_msgs", setup.options.StreamMaxBufferedMsgs, bufferedMessages),
		atLeast("jetstream.max_buffered_size", setup.options.StreamMaxBufferedSize, bufferedBytes),
		atLeast(ofServer+"max_request_batch", all.MaxRequestBatch, stream.MostPulled),
		atLeast(ofServer+"batch.max_msgs", all.MaxBatchSize, stream.BatchMessages),
		atLeast(ofServer+"batch.max_inflight_per_stream", all.MaxBatchInflightPerStream, openBatches),
		atLeast(ofServer+"batch.max_inflight_total", all.MaxBatchInflightTotal, openBatches),
		atLeast(ofServer+"batch.timeout", all.MaxBatchTimeout, batchTimeout),
		atLeast(ofServer+"duplicate_window", all.Duplicates, max(needs.Duplicates, bucketDuplicates)),
		atLeast(ofServer+"max_ack_pending", all.MaxAckPending, needs.Unacknowledged),
		atLeast(ofServer+"max_ha_assets", all.MaxHAAssets, ownStreams),
		atLeast(ofServer+"default_max_consumers", all.DefaultMaxConsumers, ownReaders),
		atLeast(ofAccount+"max_ack_pending", own.MaxAckPending, needs.Unacknowledged),
		atLeast(ofAccount+"max_streams", own.MaxStreams, ownStreams),
		atLeast(ofAccount+"max_consumers", own.MaxConsumers, ownReaders),
	} {
		if err != nil {
			return err
		}
	}
	return nil
}

func atLeast[T int | int64 | time.Duration](key string, limit, least T) error {
	if limit > 0 && limit < least {
		return fmt.Errorf("NATS configuration: %s is %v, and the broker needs %v; raise it, or remove it", key, limit, least)
	}
	return nil
}
