package view

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/wire"
)

// report adds the views to status and to the metrics.
func (svc *service) report() {
	summarise := node.AtHolder(svc.keeper, "view-status", (*keeper).summarise)
	svc.node.Status("views", func(ctx context.Context, caller access.Caller) (any, error) {
		if !caller.Is(access.Subscriber) {
			return nil, nil
		}
		list, err := summarise(ctx, wire.Empty{})
		if err != nil || list.Total == 0 {
			return nil, err
		}
		for i := range list.Views {
			list.Views[i] = veil(caller, list.Views[i])
		}
		return list, nil
	})
	svc.node.Metrics.MustRegister(collector{svc})
}

// veil hides what would tell a bounded user of records beyond its bound.
func veil(caller access.Caller, info client.ViewInfo) client.ViewInfo {
	if caller.Bound != nil {
		info.ViewCounts, info.Withheld = client.ViewCounts{}, true
	}
	if !caller.Owns(info.Owner) && caller.Bound != nil { // another's filter may name values that lie beyond
		info.Filter, info.Delete, info.Owner = "", "", ""
	}
	return info
}

func (k *keeper) end(ctx context.Context) (uint64, error) {
	retained, err := k.node.Store.Open(ctx, k.retained.Stream())
	if err != nil {
		return 0, err
	}
	return retained.CachedInfo().State.LastSeq, nil
}

func (k *keeper) describe(ctx context.Context, caller access.Caller, v *view) (client.ViewInfo, error) {
	end, err := k.end(ctx)
	return veil(caller, v.describe(end)), err
}

func (k *keeper) list(ctx context.Context, caller access.Caller, query wire.ViewQuery) (client.ViewList, error) {
	views := k.allViews()
	if query.Name != "" {
		v, err := k.find(query.Name)
		if err != nil {
			return client.ViewList{}, err
		}
		views = []*view{v}
	}
	return k.page(ctx, views, query.Offset, node.ReplyBytes, 2*time.Second, func(info client.ViewInfo) client.ViewInfo { return veil(caller, info) })
}

func (k *keeper) summarise(ctx context.Context, _ wire.Empty) (client.ViewList, error) {
	return k.page(ctx, k.allViews(), 0, node.SectionBytes/2, 200*time.Millisecond, func(info client.ViewInfo) client.ViewInfo {
		info.Filter, info.Delete = node.ClipFilter(info.Filter), node.ClipFilter(info.Delete)
		return info
	})
}

// page gives the views some time to take what has been published, so that their counts mostly have it.
func (k *keeper) page(
	ctx context.Context, views []*view, offset, bytes int, wait time.Duration, edit func(client.ViewInfo) client.ViewInfo,
) (client.ViewList, error) {
	page := node.NewPage[client.ViewInfo](0, bytes)
	if rest := views[min(max(offset, 0), len(views)):]; len(rest) > 0 {
		end, err := k.end(ctx)
		if err != nil {
			return client.ViewList{}, err
		}
		waiting, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		for _, v := range rest {
			_ = v.when(waiting, end, func(*run) error { return nil }) // or it shows as behind
			page.Add(edit(v.describe(end)))
		}
	}
	return client.ViewList{Total: len(views), Views: page.Items}, nil
}

func describeMetric(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("coppice_view_"+name, help, []string{"owner", "name"}, nil)
}

var metrics = []struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(client.ViewInfo) float64
}{
	{describeMetric("keys", "Records that a view holds."), prometheus.GaugeValue, func(v client.ViewInfo) float64 { return float64(v.Keys) }},
	{describeMetric("bytes", "What a view's records count against its quota."), prometheus.GaugeValue, func(v client.ViewInfo) float64 { return float64(v.Bytes) }},
	{describeMetric("watches", "Watches of a view."), prometheus.GaugeValue, func(v client.ViewInfo) float64 { return float64(v.Watches) }},
	{describeMetric("behind_messages", "Retained messages that a view has yet to read."), prometheus.GaugeValue, func(v client.ViewInfo) float64 { return float64(v.Behind) }},
	{describeMetric("ignored_total", "Messages that had no key, no order, or came late."), prometheus.CounterValue, func(v client.ViewInfo) float64 {
		return float64(v.Keyless + v.Unordered + v.Late)
	}},
	{describeMetric("whole", "0 while a view is incomplete or suspended."), prometheus.GaugeValue, func(v client.ViewInfo) float64 {
		if v.Incomplete != "" || v.Suspended != "" {
			return 0
		}
		return 1
	}},
}

// A collector reports on the lease holder.
type collector struct{ service *service }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range metrics {
		out <- m.desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	k, running := c.service.keeper.Current()
	if !running {
		return
	}
	views, end := k.allViews(), uint64(0)
	if len(views) > 0 {
		ctx, cancel := context.WithTimeout(k.ctx, time.Second)
		defer cancel()
		end, _ = k.end(ctx) // without it none seems behind, and /healthz says why
	}
	for _, v := range views {
		info := v.describe(end)
		if info.Opening && info.Suspended == "" {
			continue
		}
		for _, m := range metrics {
			out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value(info), info.Owner, info.Name)
		}
	}
}
