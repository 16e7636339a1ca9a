// Package durable keeps what is published in a stream behind the inbox, and serves everything from that stream: the
// live sorter, replays, and durable interests.
//
// Package broker runs it. A program gives it a [Config], and uses durable interests with package client.
package durable

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/door"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	format = 1

	defaultInboxBytes = 8 << 30
	mostKeptBytes     = 256 << 20
	deadPerInterest   = 10_000
	deadDuplicates    = 2 * time.Minute

	// probeSubject carries only the marks that End and markLate leave.
	probeSubject = wire.SystemPrefix + "inbox"
)

// inboxSubjects are those that the stream takes.
var inboxSubjects = []string{probeSubject, wire.Inbox, wire.Inbox + ".*", wire.FromPrefix + ">", wire.RemotePrefix + "*", wire.StreamPrefix + "*.*"}

// A service is one node's part in keeping the stream behind the inbox.
type service struct {
	config Config
	retain time.Duration
	node   *node.Node
	js     jetstream.JetStream
	// conn carries the readers' traffic, which would hold up the API on the node's connection.
	conn   *nats.Conn
	live   *liveReader
	disk   *diskGuard
	keeper *node.Duty[*keeper]
	// countQueue asks the lease holder how a queue stands, by its ID.
	countQueue func(context.Context, string) (queueCounts, error)
	holds      holds
	hosts      hosts
	// sources is nil unless the site sorts users' streams.
	sources *sources

	expired, copied, dropped, dead atomic.Uint64
}

// Start is how package broker runs this part. It keeps what is published on the inbox and the sources for the time to
// retain, and what is in the user's streams of these names. If that time is 0 it keeps nothing, refuses what would need it,
// and returns nil.
func Start(ctx context.Context, n *node.Node, config Config, retain time.Duration, streams ...string) (node.Retained, error) {
	if retain == 0 {
		return nil, startOff(ctx, n, config.Discard)
	}
	conn, err := n.Server.Connect("retention")
	if err != nil {
		return nil, err
	}
	n.OnStop(conn.Close)
	svc := &service{config: config.withDefaults(), retain: retain, node: n, js: n.Store.JS, conn: conn}
	if err := svc.openStreams(ctx); err != nil {
		return nil, err
	}
	if svc.hosts, err = openHosts(n, streams); err != nil {
		return nil, err
	}
	if n.Cluster == nil {
		svc.disk = startDiskGuard(ctx, svc)
	} else {
		svc.disk = startClusterGuard(svc)
		cleanCall.Answer(n.Cluster, svc.answerCleanCall)
	}
	if svc.live, err = startLiveReader(ctx, svc); err != nil {
		return nil, err
	}
	if err := startReplays(svc); err != nil {
		return nil, err
	}
	svc.addKeeper()
	svc.addSources(streams)
	n.AddHealth(svc.health)
	if err := n.Door.Retain(ctx, n.Group, door.Retention{
		Store: n.Store, Chain: n.Chain, Limits: n.Limits, Duplicates: min(svc.config.Duplicates, retain),
		Refusal: svc.disk.refusal, Admit: svc.live.admit, Pace: svc.live.pace, AwaitSorted: svc.live.awaitSorted,
	}); err != nil {
		return nil, err
	}
	n.Status("retention", svc.status)
	n.Metrics.MustRegister(collector{svc})
	return svc, n.Serve("retention", "Inspect rejected messages", node.Handle(wire.RejectedListSubject, access.Admin, svc.listRejected))
}

// Stream is the name of the stream.
func (svc *service) Stream() string { return wire.InboxStream }

func (svc *service) openStreams(ctx context.Context) error {
	room := svc.node.Server.StoreLimit()
	if _, total, err := natsd.DiskSpace(svc.node.Data); err == nil && total < room {
		if room = total; int64(svc.config.MaxBytes) > total {
			return fmt.Errorf("retention.max_bytes is %v, and the disk has only %v; lower it, or choose another disk with --data", svc.config.MaxBytes, wire.Size(total))
		}
	}
	if account, err := svc.js.AccountInfo(ctx); err == nil && account.Limits.MaxStore > 0 {
		room = min(room, account.Limits.MaxStore/int64(svc.node.Store.Replicas))
	}
	// On a small disk, a limit small enough to fit would quietly cut the time retained. Refusing publishes is plainer.
	inboxBytes := int64(-1)
	if room >= 2*defaultInboxBytes {
		inboxBytes = defaultInboxBytes
	}
	keptBytes := min(mostKeptBytes, room/16)
	window := min(svc.config.Duplicates, svc.retain)
	for _, config := range []jetstream.StreamConfig{{
		Name: wire.InboxStream, Description: "What was published to Coppice",
		Subjects: inboxSubjects,
		MaxAge:   svc.retain, MaxBytes: cmp.Or(int64(svc.config.MaxBytes), inboxBytes), Duplicates: window,
		AllowAtomicPublish: true, // for the door, and the pages that come from other sites
	}, {
		Name: wire.RejectedStream, Description: "Messages that Coppice could not sort",
		Subjects: []string{wire.Rejected}, MaxAge: svc.retain, MaxBytes: keptBytes, Duplicates: window,
	}, {
		Name: wire.DeadStream, Description: "Messages that reached a durable interest's delivery limit",
		Subjects: []string{wire.DeadPrefix + "*.*"}, MaxMsgsPerSubject: deadPerInterest, MaxBytes: keptBytes, Duplicates: deadDuplicates,
	}} {
		if err := svc.ensureStream(ctx, config); err != nil {
			return err
		}
	}
	return nil
}

// ensureStream leaves a stream alone if it is as it should be, so that a broker can start on a full disk.
func (svc *service) ensureStream(ctx context.Context, want jetstream.StreamConfig) error {
	existing, found, err := svc.node.Store.Existing(ctx, want.Name, format)
	if err != nil {
		return err
	}
	if found {
		has := existing.CachedInfo().Config
		if svc.node.Cluster != nil && has.MaxBytes > 0 && (want.Name != wire.InboxStream || svc.config.MaxBytes == 0) {
			want.MaxBytes = has.MaxBytes // the nodes' disks may differ
		}
		if has.MaxAge == want.MaxAge && has.MaxBytes == want.MaxBytes && has.Duplicates == want.Duplicates &&
			has.Replicas == svc.node.Store.Replicas && slices.Equal(has.Subjects, want.Subjects) {
			return nil
		}
	}
	if _, err = svc.node.Store.Stream(ctx, want, format); err != nil && !found {
		// Another node may have made it meanwhile, in which case JetStream looked for room for a second one.
		if _, made, _ := svc.node.Store.Existing(ctx, want.Name, format); made {
			return svc.ensureStream(ctx, want)
		}
	}
	return err
}

// info returns a stream's description as it is now.
func (svc *service) info(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	opened, err := svc.node.Store.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	return opened.CachedInfo(), nil
}

// End returns the sequence of the stream's last message, for certain. In a cluster a description of the stream is not
// certain: a deposed leader may give it, or any node during an election. So End stores a mark, which no reader passes on.
func (svc *service) End(ctx context.Context) (uint64, error) {
	if svc.node.Cluster == nil {
		info, err := svc.info(ctx, wire.InboxStream)
		if err != nil {
			return 0, err
		}
		return info.State.LastSeq, nil
	}
	ack, err := stream.Persist(ctx, svc.node.Store, func(ctx context.Context) (*jetstream.PubAck, error) {
		return svc.js.Publish(ctx, probeSubject, nil)
	})
	if err != nil {
		return 0, fmt.Errorf("find the end of stream %s: %w", wire.InboxStream, err)
	}
	return ack.Sequence - 1, nil
}
