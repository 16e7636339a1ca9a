package durable

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/door"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// sources is the duty of taking in users' streams, as any node sees it.
type sources struct {
	duty   *node.Duty[intakes]
	report func(context.Context, wire.Empty) ([]wire.SourceStatus, error)
}

// intakes has one for each stream.
type intakes []*intake

func (svc *service) addSources(names []string) {
	n := svc.node
	if n.Policy().HasSources() && (n.Cluster != nil || n.Policy().Attached()) {
		n.Chore("the gaps of the from subjects", svc.noteAbsences)
	}
	if len(names) == 0 {
		return
	}
	d := node.AddDuty(n, node.Work[intakes]{Name: "the streams of --from-stream", Run: func(ctx context.Context, ready func(intakes) func()) error {
		return svc.takeIn(ctx, names, ready)
	}})
	svc.sources = &sources{d, node.AtHolder(d, "durable-sources", intakes.report)}
	n.Status("sources", func(ctx context.Context, caller access.Caller) (any, error) {
		if caller.Bound != nil { // the counts tell of traffic beyond a bound
			return nil, nil
		}
		return svc.sources.report(ctx, wire.Empty{})
	})
	n.Metrics.MustRegister(svc.sources)
}

// takeIn reads the streams until ctx ends. A broker that stands alone first has a look at each, and does not start with one
// that it refuses. A node of a cluster must take the lease all the same, and says why in its log and status.
func (svc *service) takeIn(ctx context.Context, names []string, ready func(intakes) func()) error {
	n := svc.node
	if n.Cluster == nil && n.Policy().Attached() {
		door.AwaitAttachment(ctx, n.Server, n.Started)
	}
	var running loop.Group
	defer running.Stop()
	var all intakes
	for _, name := range names {
		all = append(all, newIntake(svc, name))
		running.Go(all[len(all)-1].run)
	}
	for _, in := range all {
		if n.Cluster == nil && loop.Sleep(ctx, 2*askTime, in.tried) && in.refusal != nil {
			return in.refusal
		}
	}
	ready(all)
	<-ctx.Done()
	return nil
}

func (all intakes) report(context.Context, wire.Empty) ([]wire.SourceStatus, error) {
	statuses := make([]wire.SourceStatus, len(all))
	for i, in := range all {
		statuses[i] = *in.status.Load()
	}
	return statuses, nil
}

// inHistory reports whether more of some stream's history may be on its way.
func (s *sources) inHistory(ctx context.Context) bool {
	if s == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	all, err := s.report(ctx, wire.Empty{})
	return err != nil || slices.ContainsFunc(all, func(source wire.SourceStatus) bool { return source.History })
}

// pastHistory is for an interest that begins now. It returns the subjects of the histories that are half taken in, and the
// streams of which it misses something. Call it on the lease holder.
func (s *sources) pastHistory(ctx context.Context) (subjects, missed []string) {
	if s == nil {
		return nil, nil
	}
	all, _ := s.duty.Ready(ctx) // until then nothing is taken in
	for _, in := range all {
		loop.Sleep(ctx, askTime, in.tried)
		status := in.status.Load()
		if status.History {
			subjects = append(subjects, wire.FromStream(status.Stream, wire.HistoryNode))
		}
		if status.History || status.Sequence > 0 {
			missed = append(missed, status.Stream)
		}
	}
	return subjects, missed
}

func historyWarnings(missed []string) (warnings []string) {
	for _, name := range missed {
		warnings = append(warnings, fmt.Sprintf("it begins now, without what stream %s held before; for all that is retained, add it with --after 0", name))
	}
	return warnings
}

var sourceMetrics = []struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*wire.SourceStatus) uint64
}{
	{sourceDesc("lag_messages", "Messages of a user's stream that have yet to be taken in."), prometheus.GaugeValue, func(s *wire.SourceStatus) uint64 { return s.Lag }},
	{sourceDesc("gaps_total", "Times that it had dropped unread messages, or been made anew."), prometheus.CounterValue, func(s *wire.SourceStatus) uint64 { return s.Gaps }},
	{sourceDesc("lost_total", "Messages that it dropped before they were read."), prometheus.CounterValue, func(s *wire.SourceStatus) uint64 { return s.Lost }},
	{sourceDesc("waiting", "1 while it cannot be taken in."), prometheus.GaugeValue, func(s *wire.SourceStatus) uint64 { return min(uint64(len(s.Waiting)), 1) }},
}

func sourceDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("coppice_source_"+name, help, []string{"stream"}, nil)
}

// Describe implements prometheus.Collector.
func (*sources) Describe(out chan<- *prometheus.Desc) {
	for _, m := range sourceMetrics {
		out <- m.desc
	}
}

// Collect implements prometheus.Collector.
func (s *sources) Collect(out chan<- prometheus.Metric) {
	all, _ := s.duty.Current()
	for _, in := range all {
		for _, m := range sourceMetrics {
			out <- prometheus.MustNewConstMetric(m.desc, m.kind, float64(m.value(in.status.Load())), in.name)
		}
	}
}

// lossEntry is what is stored in the place of messages that the site will never have.
func lossEntry(subject, reason string, count uint64) stream.Entry {
	payload, _ := json.Marshal(node.RemoteLoss{Reason: reason, Count: count}) // strings always encode
	return stream.Entry{Subject: subject, Lines: raw.AppendHeader(nil, wire.HeaderLost, "1"), Payload: payload}
}

// noteAbsences stores a loss whenever other servers' clients could publish on the from subjects and no node took them in.
// Live subscribers are told by the door, so it lies among the history.
func (svc *service) noteAbsences(ctx context.Context, ready func()) error {
	n := svc.node
	writer, err := n.Store.NewWriter("gaps of the from subjects")
	if err != nil {
		return err
	}
	defer writer.Close()
	note := func(reason string) error {
		e := lossEntry(wire.FromStream("", wire.HistoryNode), reason, 0)
		writer.Add(e.Subject, e.Lines, e.Payload)
		if _, err := writer.Commit(ctx); err != nil {
			return err
		}
		n.Log.Warn("durable interests may have missed messages; --from-stream would not", "reason", reason)
		return nil
	}
	owed := "the from subjects were not retained while the broker was away, or the lease changed hands"
	if info, err := svc.info(ctx, wire.InboxStream); err == nil && info.State.LastSeq == 0 && !svc.hasDurables() {
		owed = "" // the site is new
	}
	ready = sync.OnceFunc(ready)
	for seen := uint64(1); ; { // the first change is the first attachment
		if outpost := n.Server.Outpost; outpost != nil && outpost.Changes() > seen {
			seen, owed = outpost.Changes(), "the from subjects were not retained while the attached NATS was out of reach"
		}
		if owed != "" && note(owed) == nil {
			owed = ""
		}
		if ready(); !loop.Rest(ctx, loop.UntilBeat(loop.IdleBeat)) {
			return nil
		}
	}
}

func (svc *service) hasDurables() bool {
	k, running := svc.keeper.Current()
	if !running {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.listed) > 0
}
