package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/coppice-mq/coppice/internal/api"
	"github.com/coppice-mq/coppice/internal/interest"
	"github.com/coppice-mq/coppice/internal/version"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	defaultStatusPage = 100
	// statusPageBytes keeps a page of interests well within one message, and statusFilterBytes one filter within a page.
	statusPageBytes   = 400 << 10
	statusFilterBytes = 2000
)

func (b *Broker) status(ctx context.Context, caller api.Caller, request wire.StatusRequest) (wire.Status, error) {
	if request.Offset < 0 || request.Limit < 0 {
		return wire.Status{}, wire.Errorf(wire.CodeBadRequest, "offset and limit cannot be negative")
	}
	status := wire.Status{
		Site: b.host.Site, Node: b.host.Node, Version: version.String(), Started: b.started,
		Sections: b.host.Sections(ctx, caller),
	}
	if caller.Bound == nil { // the totals tell of traffic beyond a bound
		status.Counts = b.host.Sorters[wire.Events].Counts().Counts
	}
	all := []wire.InterestStatus{}
	for _, in := range b.host.Interests.All() {
		if caller.Owns(in.Owner) {
			all = append(all, describeInterest(in))
		}
	}
	slices.SortFunc(all, func(a, b wire.InterestStatus) int {
		return cmp.Or(cmp.Compare(b.Matched, a.Matched), cmp.Compare(a.ID, b.ID))
	})
	status.InterestCount = len(all)
	status.Interests = statusPage(all[min(request.Offset, len(all)):], cmp.Or(request.Limit, defaultStatusPage))
	if b.amendStatus != nil {
		b.amendStatus(ctx, caller, &status)
	}
	return status, nil
}

func statusPage(interests []wire.InterestStatus, limit int) []wire.InterestStatus {
	const fixedBytes = 250
	size := 0
	for i, in := range interests {
		if size += fixedBytes + len(in.Filter) + len(in.Subject) + len(in.Name); i == limit || size > statusPageBytes {
			return interests[:i]
		}
	}
	return interests
}

func describeInterest(in *interest.Interest) wire.InterestStatus {
	source := in.Source
	if len(source) > statusFilterBytes {
		source = source[:statusFilterBytes] + "..."
	}
	return wire.InterestStatus{
		ID: in.ID, Name: in.Name, Kind: string(in.Kind), Space: in.Space, Filter: source, Owner: in.Owner,
		Subject: in.Subject, Subscribers: in.Subscribers, Covered: in.Counters.Covered.Load(), Suspended: in.Suspended,
		Matched: in.Counters.Matched.Load(), Unknown: in.Counters.Unknown.Load(),
		Dropped: in.Counters.Dropped.Load(), Thinned: in.Counters.Thinned.Load(),
	}
}
