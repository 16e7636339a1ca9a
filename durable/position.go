package durable

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/node"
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

// gone returns the sequence up to which messages have left the stream.
func (svc *service) gone(ctx context.Context) (uint64, error) {
	info, err := svc.info(ctx, wire.InboxStream)
	if err != nil {
		return 0, err
	}
	return max(info.State.FirstSeq, 1) - 1, nil
}

// describePlace returns a Position at the end of the stream.
func (svc *service) describePlace(ctx context.Context) (*wire.Position, error) {
	info, err := svc.info(ctx, wire.InboxStream)
	if err != nil {
		return nil, err
	}
	attached := svc.node.Policy().Attached()
	p := &wire.Position{
		Stream: strconv.FormatInt(info.Created.UnixMilli(), 36), Sequence: info.State.LastSeq, Ordered: svc.node.Cluster == nil && !attached,
	}
	if attached {
		p.Unretained = "what the attached NATS carried during the break was not retained"
	} else if svc.node.Cluster != nil && svc.node.Policy().HasSources() {
		p.Unretained = "the from subjects are not retained while the lease changes hands"
	}
	return p, nil
}

// sortedCall has another node wait until it has sent all the live deliveries of what is stored now.
const sortedCall = cluster.Call[wire.Empty, wire.Empty]("durable-sorted")

// positions tells clients how far the site's live deliveries have come.
type positions struct {
	service *service

	mu     sync.Mutex
	latest wire.Position
	asked  time.Time
}

func servePositions(svc *service) error {
	p := &positions{service: svc}
	if nodes := svc.node.Cluster; nodes != nil {
		sortedCall.Answer(nodes, p.awaitSorted)
	}
	return svc.node.Serve("position", "How far live deliveries have come", node.Handle(wire.PositionSubject, access.Subscriber, p.answer))
}

func (p *positions) awaitSorted(ctx context.Context, _ wire.Empty) (wire.Empty, error) {
	live := p.service.live
	return wire.Empty{}, live.sorted.catchUp(ctx, p.service, 500*time.Millisecond, live.subjects...)
}

// answer works the position out at most once a second. While some node lags, the last one stands.
func (p *positions) answer(ctx context.Context, _ access.Caller, _ wire.Empty) (wire.Position, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.asked) < time.Second {
		return p.latest, nil
	}
	defer func() { p.asked = time.Now() }()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	end, err := p.service.describePlace(ctx)
	if err == nil {
		_, err = p.awaitSorted(ctx, wire.Empty{})
	}
	if nodes := p.service.node.Cluster; nodes != nil && err == nil {
		_, err = sortedCall.AskAll(ctx, nodes, wire.Empty{})
	}
	if err == nil {
		p.latest = *end
	}
	return p.latest, nil
}
