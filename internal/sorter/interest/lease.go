package interest

import (
	"cmp"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	defaultLease = time.Minute
	leastLease   = 100 * time.Millisecond
	mostLease    = 24 * time.Hour
	mostRenewed  = 10_000
	// IDBytes is room for an interest's ID in a request.
	IDBytes = 64
	// RenewBytes is room for all those of one renewal.
	RenewBytes = mostRenewed * IDBytes
)

// LeaseOf returns the lease that a request gets, or refuses the one that it asks for.
func LeaseOf(asked wire.Duration) (time.Duration, error) {
	lease := cmp.Or(time.Duration(asked), defaultLease)
	if lease < leastLease || lease > mostLease {
		return 0, wire.Errorf(wire.CodeBadRequest, "the lease is %v; it must be from %v to %v", lease, leastLease, mostLease)
	}
	return lease, nil
}

// Renew answers a renewal. renew starts one lease again, or says that there is no such interest.
func Renew(request wire.Renew, renew func(id string) error) (reply wire.Renewed, _ error) {
	if len(request.IDs) > mostRenewed {
		return reply, wire.Errorf(wire.CodeBadRequest, "the request names %d interests; renew at most %d at a time", len(request.IDs), mostRenewed)
	}
	if request.ID != "" {
		if err := renew(request.ID); err != nil {
			return reply, err
		}
	}
	for _, id := range request.IDs {
		if renew(id) != nil {
			reply.Unknown = append(reply.Unknown, id)
		}
	}
	return reply, nil
}
