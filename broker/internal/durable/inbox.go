// Package durable keeps what is published in a stream behind the inbox, and serves everything from that stream: the
// live sorter, replays, and durable interests.
package durable

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/broker/internal/cluster"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/state"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	format = 1

	defaultInboxBytes = 8 << 30
	mostKeptBytes     = 256 << 20
	deadPerInterest   = 10_000

	// probeSubject is the one subject that the stream takes even while the inbox is closed. It tells the stream's
	// subscriptions from others, and carries only the marks that End leaves.
	probeSubject = wire.SystemPrefix + "inbox"
)

// intakeSubjects are those that the stream takes while there is room.
var intakeSubjects = []string{wire.Inbox, wire.Inbox + ".*", wire.FromPrefix + ">", wire.RemotePrefix + "*"}

// Config is what Start needs.
type Config struct {
	// Retain and MaxBytes bound the stream. MaxBytes is fitted to the store if it is 0.
	Retain   time.Duration
	MaxBytes int64
	// Duplicates is how long a Nats-Msg-Id is remembered.
	Duplicates time.Duration
	Synced     bool
	// QuotaMessages and QuotaBytes are a durable interest's default quota, and the most that any but an admin may ask for.
	QuotaMessages, QuotaBytes int64
	// MaxDurables bounds the site's durable interests.
	MaxDurables int

	// Sources are subjects to retain besides the inbox.
	Sources []string

	// Started is when this node started. Live subscribers are sent nothing that was stored before it.
	Started time.Time
	// Data is the folder that holds the store.
	Data   string
	Server *server.Server
	// Account is the name of the NATS account that holds the streams.
	Account string
	// Node is nil outside a cluster.
	Node *cluster.Node
	// Dial opens a raw, logged-in connection to the server.
	Dial func(name string) (net.Conn, error)
	// Alarms hears the server's log.
	Alarms *Alarms
	// Lookup finds the present rights of a user.
	Lookup func(user string) (api.Caller, bool)
}

// An Inbox is the stream behind the inbox, as one node serves it.
type Inbox struct {
	config Config
	host   *part.Host
	js     jetstream.JetStream
	// conn carries the readers' traffic, which would hold up the API on the host's connection.
	conn *nats.Conn
	feed *feed
	disk *diskGuard

	// keeper is set while this node holds the lease.
	keeper   atomic.Pointer[keeper]
	patience patience

	outran, refused, expired, copied, dropped, dead atomic.Uint64
}

// Start opens the streams, and serves them until the broker stops.
func Start(ctx context.Context, host *part.Host, config Config) (*Inbox, error) {
	conn, err := host.Connect("retention")
	if err != nil {
		return nil, fmt.Errorf("connect to the embedded server: %w", err)
	}
	host.OnStop(conn.Close)
	in := &Inbox{config: config, host: host, js: host.State.JS, conn: conn}
	if err := in.openStreams(ctx); err != nil {
		return nil, err
	}
	if config.Node == nil {
		in.disk = startDiskGuard(ctx, in)
	} else {
		in.disk = startClusterGuard(in)
	}
	if in.feed, err = startFeed(ctx, in); err != nil {
		return nil, err
	}
	startReplays(in)
	first, _ := in.measureIntake(ctx) // failing that, the count starts from the next measure
	host.Go(func(ctx context.Context) { in.countOutran(ctx, first) })
	host.Duty("durable sorting", in.startKeeper)
	if len(config.Sources) > 0 {
		host.Duty("sources", in.retainSources)
	}
	host.Status("retention", in.status)
	host.Metrics.MustRegister(collector{in})
	return in, host.Serve("retention", "Inspect rejected messages", api.Handle(wire.RejectedListSubject, api.Admin, in.listRejected))
}

// Stream is the name of the stream.
func (in *Inbox) Stream() string { return wire.InboxStream }

func (in *Inbox) openStreams(ctx context.Context) error {
	room := in.config.Server.JetStreamConfig().MaxStore
	if account, err := in.js.AccountInfo(ctx); err == nil && account.Limits.MaxStore > 0 {
		room = min(room, account.Limits.MaxStore/int64(in.host.State.Replicas))
	}
	// On a small disk, a limit small enough to fit would quietly cut the time retained. Refusing publishes is plainer.
	inboxBytes := int64(-1)
	if room >= 2*defaultInboxBytes {
		inboxBytes = defaultInboxBytes
	}
	keptBytes := min(mostKeptBytes, room/16)
	window := min(in.config.Duplicates, in.config.Retain)
	for _, config := range []jetstream.StreamConfig{{
		Name: wire.InboxStream, Description: "What was published to Coppice",
		Subjects: append([]string{probeSubject}, intakeSubjects...),
		MaxAge:   in.config.Retain, MaxBytes: cmp.Or(in.config.MaxBytes, inboxBytes), Duplicates: window,
		AllowAtomicPublish: true, // for the pages that come from other sites
	}, {
		Name: wire.RejectedStream, Description: "Messages that Coppice could not sort",
		Subjects: []string{wire.Rejected}, MaxAge: in.config.Retain, MaxBytes: keptBytes, Duplicates: window,
	}, {
		Name: wire.DeadStream, Description: "Messages that reached a durable interest's delivery limit",
		Subjects: []string{wire.DeadPrefix + "*.*"}, MaxMsgsPerSubject: deadPerInterest, MaxBytes: keptBytes, Duplicates: 2 * time.Minute,
	}} {
		if err := in.ensureStream(ctx, config); err != nil {
			return err
		}
	}
	return nil
}

// ensureStream leaves a stream alone if it is as it should be, so that a broker can start on a full disk.
func (in *Inbox) ensureStream(ctx context.Context, want jetstream.StreamConfig) error {
	stream, found, err := in.host.State.Existing(ctx, want.Name, format)
	if err != nil {
		return err
	}
	if found {
		has := stream.CachedInfo().Config
		if in.config.Node != nil && has.MaxBytes > 0 && (want.Name != wire.InboxStream || in.config.MaxBytes == 0) {
			want.MaxBytes = has.MaxBytes // the nodes' disks may differ
		}
		if want.Name == wire.InboxStream {
			want.Subjects = has.Subjects // the disk guard decides
		}
		if has.MaxAge == want.MaxAge && has.MaxBytes == want.MaxBytes && has.Duplicates == want.Duplicates &&
			has.Replicas == in.host.State.Replicas && slices.Equal(has.Subjects, want.Subjects) {
			return nil
		}
	}
	if _, err = in.host.State.Stream(ctx, want, format); err != nil && !found {
		// Another node may have made it meanwhile, in which case JetStream looked for room for a second one.
		if _, made, _ := in.host.State.Existing(ctx, want.Name, format); made {
			return in.ensureStream(ctx, want)
		}
	}
	return err
}

// info returns a stream's description as it is now.
func (in *Inbox) info(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	stream, err := in.js.Stream(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", name, err)
	}
	return stream.CachedInfo(), nil
}

// End returns the sequence of the stream's last message, for certain. In a cluster a description of the stream is not
// certain: a deposed leader may give it, or any node during an election. So End stores a mark, which no reader passes on.
func (in *Inbox) End(ctx context.Context) (uint64, error) {
	if in.config.Node == nil {
		info, err := in.info(ctx, wire.InboxStream)
		if err != nil {
			return 0, err
		}
		return info.State.LastSeq, nil
	}
	ack, err := state.Persist(ctx, in.host.State, func(ctx context.Context) (*jetstream.PubAck, error) {
		return in.js.Publish(ctx, probeSubject, nil)
	})
	if err != nil {
		return 0, fmt.Errorf("find the end of stream %s: %w", wire.InboxStream, err)
	}
	return ack.Sequence - 1, nil
}

// Decode returns a stored message as subscribers see it. It reports false for one that came from another site, or that
// is rejected before its payload is read.
func (in *Inbox) Decode(subject string, header nats.Header, data []byte) (filter.Message, bool) {
	if isRemote(subject) {
		return filter.Message{}, false
	}
	return in.decode(&nats.Msg{Subject: subject, Header: header, Data: data})
}

// decode cleans and intercepts a stored message, as the sorter does. Another site has intercepted its own already.
func (in *Inbox) decode(msg *nats.Msg) (filter.Message, bool) {
	if msg.Subject == probeSubject {
		return filter.Message{}, false
	}
	m, remote := published(msg), isRemote(msg.Subject)
	if remote {
		m.Subject = cmp.Or(msg.Header.Get(wire.HeaderSubject), wire.Inbox)
	}
	if len(m.Header) > 0 || m.Subject != wire.Inbox {
		var err error
		if m.Header, err = sorter.CleanHeader(nil, m); err != nil {
			return m, false
		}
	}
	return m, remote || in.host.Chain.Intercept(&m) == nil
}

// published returns a stored message as its publisher sent it.
func published(msg *nats.Msg) filter.Message {
	m := filter.Message{Subject: wire.Inbox, Header: filter.NewHeader(msg.Header), Payload: msg.Data}
	if nodeAndSubject, is := strings.CutPrefix(msg.Subject, wire.FromPrefix); is {
		_, m.Subject, _ = strings.Cut(nodeAndSubject, ".")
	}
	return m
}

func isRemote(subject string) bool { return strings.HasPrefix(subject, wire.RemotePrefix) }
