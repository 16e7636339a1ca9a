package durable

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

const (
	listPage   = 500
	statusPage = 50
)

// A listing is a durable interest as its user stream knows it.
type listing struct {
	stream *userStream
	record
	losses
	// after is its place, if it is behind.
	after  uint64
	behind bool
}

func (s *userStream) listing(name string) listing {
	after, behind := s.Behind[name]
	return listing{s, s.records[name], s.Losses[name], after, behind}
}

func (svc *service) describe(ctx context.Context, inbox jetstream.Stream, l listing) (client.DurableInfo, error) {
	info := client.DurableInfo{
		Durable: l.Durable, Stream: l.stream.name(), Consumer: l.Name, DeadLetter: wire.DeadLetter(l.Owner, l.Name),
		Created: l.Created, Dropped: l.Dropped, Dead: l.Dead, Expired: l.Expired, Behind: l.lag(inbox), Suspended: l.Suspended,
		Gap: l.Vague || l.Untold > 0, ToStream: l.Forwarded.Stream, Blocked: l.Blocked,
	}
	if svc.node.Policy().Attached() {
		info.Cluster = svc.node.Server.ClusterName()
	}
	consumer, err := stream.Persist(ctx, l.stream.store, func(ctx context.Context) (jetstream.Consumer, error) {
		return l.stream.js.Consumer(ctx, l.Name)
	})
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return info, nil // it is being removed, or made again
	}
	if err != nil {
		return info, fmt.Errorf("open the consumer %s: %w", l.Name, err)
	}
	info.Waiting, info.Unacked = consumer.CachedInfo().NumPending, uint64(max(consumer.CachedInfo().NumAckPending, 0))
	if l.Queue {
		svc.describeQueue(ctx, l.ID, &info)
	}
	info.Oldest, err = svc.oldestOf(ctx, inbox, l, info.Waiting+info.Unacked > 0)
	return info, err
}

func (k *keeper) describe(ctx context.Context, r record, declared wire.Declared) (client.DurableInfo, error) {
	var l listing
	err := k.withMember(ctx, r.Owner, r.Name, func(m *member) { l = m.stream.listing(r.Name) })
	if err != nil {
		return client.DurableInfo{}, err
	}
	if l.stream == nil {
		return client.DurableInfo{}, errInterrupted
	}
	inbox, err := k.service.node.Store.Open(ctx, wire.InboxStream)
	if err != nil {
		return client.DurableInfo{}, err
	}
	info, err := k.service.describe(ctx, inbox, l)
	info.Warnings, info.Agreed = declared.Warnings, node.PublicTerms(declared.Agreed)
	return info, err
}

func (k *keeper) list(ctx context.Context, caller access.Caller, query wire.DurableQuery) (operator.DurableList, error) {
	if query.Offset < 0 {
		return operator.DurableList{}, wire.Errorf(wire.CodeBadRequest, "the offset cannot be negative")
	}
	// The counts should cover what the caller has just published, unless the pass is far behind.
	if query.Name == "" && k.busy.Load() && !k.service.disk.exhausted() {
		_ = k.sorted.catchUp(ctx, k.service, time.Second)
		_ = k.settle(ctx, saveEvery)
	}
	if query.Name == "" {
		return k.service.list(ctx, caller, query.Offset, node.NewPage[client.DurableInfo](listPage, node.ReplyBytes), func(filter string) string { return filter })
	}
	r, err := k.find(ctx, caller, client.DurableName{Name: query.Name, Owner: query.Owner})
	if err != nil {
		return operator.DurableList{}, err
	}
	info, err := k.describe(ctx, r, wire.Declared{})
	return operator.DurableList{Total: 1, Durables: []client.DurableInfo{info}}, err
}

// list reads the user streams themselves, so any node can answer. shown cuts a filter to what the page is to show.
func (svc *service) list(
	ctx context.Context, caller access.Caller, offset int, page *node.Page[client.DurableInfo], shown func(string) string,
) (operator.DurableList, error) {
	streams, err := svc.readUserStreams(ctx, func(name string) bool { return caller.Is(access.Admin) || name == wire.DurableStream(caller.User) })
	if err != nil {
		return operator.DurableList{}, err
	}
	inbox, err := svc.node.Store.Open(ctx, wire.InboxStream)
	if err != nil {
		return operator.DurableList{}, err
	}
	total := 0
	for _, s := range streams {
		for _, name := range s.names() {
			total++
			if total <= offset || page.Full() {
				continue
			}
			info, err := svc.describe(ctx, inbox, s.listing(name))
			if err != nil {
				return operator.DurableList{}, err
			}
			info.Filter = shown(info.Filter)
			page.Add(info)
		}
	}
	return operator.DurableList{Total: total, Durables: page.Items}, nil
}

func (svc *service) status(ctx context.Context, caller access.Caller) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	var status operator.RetentionStatus
	var err error
	if caller.Bound == nil {
		status.Inbox, err = svc.inboxStatus(ctx)
	}
	if err == nil {
		status.DurableList, err = svc.list(ctx, caller, 0, node.NewPage[client.DurableInfo](statusPage, node.SectionBytes), node.ClipFilter)
	}
	if refusal := svc.disk.refusal(); err != nil && refusal != nil {
		return nil, refusal
	}
	return status, err
}

func (svc *service) inboxStatus(ctx context.Context) (*operator.InboxStatus, error) {
	inbox, err := svc.info(ctx, wire.InboxStream)
	if err != nil {
		return nil, err
	}
	rejected, err := svc.info(ctx, wire.RejectedStream)
	if err != nil {
		return nil, err
	}
	status := &operator.InboxStatus{
		Retain: wire.Duration(inbox.Config.MaxAge), MaxBytes: max(inbox.Config.MaxBytes, 0), Synced: svc.node.Server.Syncs(),
		Messages: inbox.State.Msgs, Bytes: inbox.State.Bytes, Rejected: rejected.State.Msgs,
		Outran: svc.node.Door.Unstored(), Refused: svc.node.Door.Refused(), Expired: svc.expired.Load(),
	}
	if status.Messages > 0 {
		status.Oldest = inbox.State.FirstTime
	}
	if refusal := svc.disk.refusal(); refusal != nil {
		status.Refusing = refusal.Description
	}
	return status, nil
}

// A reading is what the metrics are made from.
type reading struct {
	*service
	stream jetstream.StreamState
	// keeper is nil unless this node sorts for durable interests.
	keeper *keeper
}

type metric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(reading) uint64
}

func newMetric(kind prometheus.ValueType, name, help string, value func(reading) uint64) metric {
	return metric{prometheus.NewDesc("coppice_"+name, help, nil, nil), kind, value}
}

var metrics = []metric{
	newMetric(prometheus.GaugeValue, "retained_messages", "Messages in the stream behind the inbox.",
		func(r reading) uint64 { return r.stream.Msgs }),
	newMetric(prometheus.GaugeValue, "retained_bytes", "Bytes in the stream behind the inbox.",
		func(r reading) uint64 { return r.stream.Bytes }),
	newMetric(prometheus.CounterValue, "retention_outran_total", "Publishes with no reply subject that were not stored, or not confirmed.",
		func(r reading) uint64 { return r.node.Door.Unstored() }),
	newMetric(prometheus.CounterValue, "retention_refused_total", "Publishes refused because the disk was full.",
		func(r reading) uint64 { return r.node.Door.Refused() }),
	newMetric(prometheus.CounterValue, "retention_expired_total", "Messages that left the stream before they were sorted.",
		func(r reading) uint64 { return r.expired.Load() }),
	newMetric(prometheus.GaugeValue, "retention_disk_full", "1 while publishes are refused because the disk is full.",
		func(r reading) uint64 {
			if r.disk.refusal() != nil {
				return 1
			}
			return 0
		}),
	newMetric(prometheus.GaugeValue, "durable_lag_messages", "Retained messages that have yet to be sorted into durable interests.",
		func(r reading) uint64 {
			if r.keeper == nil || !r.keeper.busy.Load() {
				return 0
			}
			return min(r.stream.Msgs, r.stream.LastSeq-min(r.stream.LastSeq, r.keeper.sorted.get()))
		}),
	newMetric(prometheus.CounterValue, "durable_stored_total", "Messages stored for durable interests.",
		func(r reading) uint64 { return r.copied.Load() }),
	newMetric(prometheus.CounterValue, "durable_dropped_total", "Messages that durable interests had no room for.",
		func(r reading) uint64 { return r.dropped.Load() }),
	newMetric(prometheus.CounterValue, "durable_dead_letters_total", "Messages that were terminated, or reached a delivery limit.",
		func(r reading) uint64 { return r.dead.Load() }),
}

type collector struct{ service *service }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range metrics {
		out <- m.desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	r := reading{service: c.service}
	r.keeper, _ = c.service.keeper.Current()
	if info, err := c.service.info(ctx, wire.InboxStream); err == nil {
		r.stream = info.State
	}
	for _, m := range metrics {
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, float64(m.value(r)))
	}
}
