package durable

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	listPage      = 500
	listPageBytes = 400 << 10
	statusPage    = 50
	// statusFilterBytes keeps long filters from crowding the rest of the status out of its message.
	statusFilterBytes = 2000
)

// A listing is a durable interest as its shelf knows it.
type listing struct {
	shelf *shelf
	record
	tally
}

func (l listing) describe(ctx context.Context) (wire.DurableInfo, error) {
	info := wire.DurableInfo{
		Durable: l.Durable, Stream: l.shelf.name(), Consumer: l.Name, DeadLetter: wire.DeadLetter(l.Owner, l.Name),
		Created: l.Created, Dropped: l.Dropped, Dead: l.Dead, Suspended: l.Suspended,
	}
	consumer, err := l.shelf.stream.Consumer(ctx, l.Name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return info, nil // it is being removed, or made again
	}
	if err != nil {
		return info, fmt.Errorf("open the consumer %s: %w", l.Name, err)
	}
	info.Waiting, info.Unacked = consumer.CachedInfo().NumPending, uint64(max(consumer.CachedInfo().NumAckPending, 0))
	return info, nil
}

func (k *keeper) describe(ctx context.Context, r record, declared wire.Declared) (wire.DurableInfo, error) {
	var l listing
	err := k.withMember(ctx, r.Owner, r.Name, func(m *member) { l = listing{m.rack.shelf, m.record, m.rack.Tallies[r.Name]} })
	if err != nil {
		return wire.DurableInfo{}, err
	}
	if l.shelf == nil {
		return wire.DurableInfo{}, errPictureChanged
	}
	info, err := l.describe(ctx)
	info.Warnings, info.Agreed = declared.Warnings, declared.Agreed
	return info, err
}

func (k *keeper) list(ctx context.Context, caller api.Caller, query wire.DurableQuery) (wire.DurableList, error) {
	if query.Offset < 0 {
		return wire.DurableList{}, wire.Errorf(wire.CodeBadRequest, "the offset cannot be negative")
	}
	// The counts should cover what the caller has just published, unless the pass is far behind.
	if query.Name == "" && k.busy.Load() && !k.inbox.disk.exhausted() {
		_ = k.sorted.catchUp(ctx, k.inbox, time.Second)
		_ = k.settle(ctx, saveEvery)
	}
	if query.Name == "" {
		return k.inbox.list(ctx, caller, query.Offset, listPage)
	}
	r, err := k.find(ctx, caller, query.DurableName)
	if err != nil {
		return wire.DurableList{}, err
	}
	info, err := k.describe(ctx, r, wire.Declared{})
	return wire.DurableList{Total: 1, Durables: []wire.DurableInfo{info}}, err
}

// list reads the shelves themselves, so any node can answer.
func (in *Inbox) list(ctx context.Context, caller api.Caller, offset, limit int) (wire.DurableList, error) {
	page := wire.DurableList{Durables: []wire.DurableInfo{}}
	shelves, err := in.readShelves(ctx, func(stream string) bool { return caller.Is(api.Admin) || stream == wire.DurableStream(caller.User) })
	if err != nil {
		return page, err
	}
	bytes := 0
	for _, s := range shelves {
		for _, name := range s.names() {
			if page.Total++; page.Total <= offset || len(page.Durables) == limit || bytes > listPageBytes {
				continue
			}
			info, err := listing{s, s.records[name], s.Tallies[name]}.describe(ctx)
			if err != nil {
				return page, err
			}
			page.Durables = append(page.Durables, info)
			bytes += len(info.Filter)
		}
	}
	return page, nil
}

func (in *Inbox) status(ctx context.Context, caller api.Caller) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	var status wire.RetentionStatus
	var err error
	if caller.Bound == nil {
		status.Inbox, err = in.inboxStatus(ctx)
	}
	if err == nil {
		status.DurableList, err = in.list(ctx, caller, 0, statusPage)
	}
	if refusal := in.disk.refusal(); err != nil && refusal != nil {
		return nil, refusal
	}
	for i, d := range status.Durables {
		status.Durables[i].Filter = d.Filter[:min(len(d.Filter), statusFilterBytes)]
	}
	return status, err
}

func (in *Inbox) inboxStatus(ctx context.Context) (*wire.InboxStatus, error) {
	inbox, err := in.info(ctx, wire.InboxStream)
	if err != nil {
		return nil, err
	}
	rejected, err := in.info(ctx, wire.RejectedStream)
	if err != nil {
		return nil, err
	}
	status := &wire.InboxStatus{
		Retain: wire.Duration(inbox.Config.MaxAge), MaxBytes: max(inbox.Config.MaxBytes, 0), Synced: in.config.Synced,
		Messages: inbox.State.Msgs, Bytes: inbox.State.Bytes, Rejected: rejected.State.Msgs,
		Outran: in.outran.Load(), Refused: in.refused.Load(), Expired: in.expired.Load(),
	}
	if status.Messages > 0 {
		status.Oldest = inbox.State.FirstTime
	}
	if refusal := in.disk.refusal(); refusal != nil {
		status.Refusing = refusal.Description
	}
	return status, nil
}

// A reading is what the metrics are made from.
type reading struct {
	*Inbox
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
	newMetric(prometheus.CounterValue, "retention_outran_total", "Publishes that JetStream had no room to queue.",
		func(r reading) uint64 { return r.outran.Load() }),
	newMetric(prometheus.CounterValue, "retention_refused_total", "Publishes refused because the disk was full.",
		func(r reading) uint64 { return r.refused.Load() }),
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
	newMetric(prometheus.CounterValue, "durable_dead_letters_total", "Messages that reached a delivery limit.",
		func(r reading) uint64 { return r.dead.Load() }),
}

type collector struct{ inbox *Inbox }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range metrics {
		out <- m.desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	r := reading{Inbox: c.inbox, keeper: c.inbox.keeper.Load()}
	if info, err := c.inbox.info(ctx, wire.InboxStream); err == nil {
		r.stream = info.State
	}
	for _, m := range metrics {
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, float64(m.value(r)))
	}
}
