package durable

import (
	"context"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// locate returns the sequence after which a replay begins.
func (svc *service) locate(ctx context.Context, start wire.Start) (uint64, error) {
	if start.After == nil {
		since := start.Fixed(time.Now()).Since.At
		if earliest := time.Now().Add(-svc.retain).Add(-time.Hour); since.Before(earliest) {
			since = earliest
		}
		source, err := svc.readSince(ctx, since)
		if err != nil {
			return 0, err
		}
		source.Close()
		return source.After, nil
	}
	info, err := svc.info(ctx, wire.InboxStream)
	if err != nil {
		return 0, err
	}
	if *start.After <= info.State.LastSeq {
		return *start.After, nil
	}
	end, err := svc.End(ctx)
	if err == nil && *start.After > end {
		err = wire.Errorf(wire.CodeBadRequest, "the retained stream ends at sequence %d, so %d is of another site or an earlier store; use since", end, *start.After)
	}
	return *start.After, err
}

// doubt returns the warning, if any, for a replay that is to begin before what is retained.
func (svc *service) doubt(start wire.Start) []string {
	if at := start.Fixed(time.Now()).Since.At; !at.IsZero() && time.Since(at)-time.Second > svc.retain {
		return []string{"the broker retains messages for only " + svc.retain.String()}
	}
	return nil
}
