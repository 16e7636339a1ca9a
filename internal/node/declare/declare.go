// Package declare serves the API through which clients declare, change and end live interests.
package declare

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	maxName = 200
	// optionBytes is room for all of a request but its filter, each byte of which JSON may spell with six.
	optionBytes = 64 << 10
	// A longer filter takes the sorter long enough to file that its request waits for that.
	longFilter = 4 << 10
)

// Config adjusts the service.
type Config struct {
	// MaxInterests bounds the node's table.
	MaxInterests int
	// Replays says that some part serves interests that ask for a replay.
	Replays bool
}

type service struct {
	Config
	node *node.Node
}

// Start serves the API, and ends interests whose leases run out, until the broker stops.
func Start(n *node.Node, config Config) error {
	s := &service{Config: config, node: n}
	n.Go(watchLeases(n))
	n.OnRights(s.followRights)
	if err := serveConfirmations(n); err != nil {
		return err
	}
	if n.Cluster != nil {
		wayCall.Answer(n.Cluster, s.awaitWay)
	}
	withFilter := 6*cmp.Or(n.Limits.FilterBytes, filter.DefaultFilterBytes) + optionBytes
	return n.Serve("interests", "Declare, change and end live interests",
		node.Handle(wire.DeclareSubject, access.Subscriber, s.declare).AtMost(withFilter),
		node.Handle(wire.StartSubject, access.Subscriber, s.start).AtMost(optionBytes),
		node.Handle(wire.ChangeSubject, access.Subscriber, s.change).AtMost(withFilter),
		node.Handle(wire.RenewSubject, access.Subscriber, s.renew).AtMost(interest.RenewBytes),
		node.Handle(wire.EndSubject, access.Subscriber, s.end).AtMost(optionBytes))
}

func (s *service) declare(ctx context.Context, caller access.Caller, request wire.Declare) (wire.Declared, error) {
	spec, err := s.specify(caller, request)
	if err != nil {
		return wire.Declared{}, wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	spec.Payer = node.Payer(ctx)
	in, err := s.compile(ctx, spec)
	if err != nil {
		return wire.Declared{}, err
	}
	if err := s.node.Interests.Add(in, s.MaxInterests, caller.MaxInterests); err != nil {
		return wire.Declared{}, err
	}
	reply, err := s.stage(ctx, in)
	if err != nil {
		s.node.Interests.Remove(in.ID)
	}
	return reply, err
}

func (s *service) specify(caller access.Caller, request wire.Declare) (interest.Spec, error) {
	space, err := wire.ParseSpace(string(request.Space))
	spec := interest.Spec{
		ID: rand.Text()[:20], Kind: interest.API, Space: space, Source: request.Filter,
		Owner: caller.User, Name: request.Name, Subscribers: 1,
		Local: request.Local, Terms: request.Terms, Replay: request.Fixed(time.Now()),
		Resumes: request.Resumes && s.Replays && space == wire.Events && request.Rate == 0,
		Notices: request.Notices || request.Migrate || request.Resumes, Migrate: request.Migrate,
		Foreign: request.Cluster != "" && request.Cluster != s.node.Server.ClusterName(),
		Select:  request.Select,
	}
	spec.Subject = wire.Delivery(spec.Owner, spec.ID)
	spec.Bound = caller.BoundSource()
	if err == nil {
		spec.Lease, err = interest.LeaseOf(request.Lease)
	}
	switch {
	case err != nil:
	case len(spec.Name) > maxName:
		err = wire.Errorf(wire.CodeBadRequest, "the name has %d bytes; it may have %d", len(spec.Name), maxName)
	case !spec.Replay.IsZero() && space != wire.Events:
		err = errors.New("only events are retained, so only they can be replayed")
	default:
		err = request.Check(time.Now())
	}
	return spec, err
}

func (s *service) compile(ctx context.Context, spec interest.Spec) (*interest.Interest, error) {
	in, err := interest.Compile(spec, s.node.Limits)
	if err != nil {
		return nil, err
	}
	return in, s.node.Interests.RunChecks(ctx, in)
}

func (s *service) stage(ctx context.Context, in *interest.Interest) (wire.Declared, error) {
	reply := wire.Declared{ID: in.ID, Subject: in.Subject, Lease: wire.Duration(in.Lease), Attached: s.node.Policy().Attached()}
	if len(in.Source) > longFilter { // or a burst of them would pile up, and be filed while publishers wait
		s.node.Sorters[in.Space].Settle()
	}
	return reply, s.node.Interests.RunStages(ctx, in, &reply)
}

// owned returns the caller's interest. Another's is reported as missing, so that IDs cannot be probed.
func (s *service) owned(caller access.Caller, id string) (*interest.Interest, error) {
	in := s.node.Interests.Get(id)
	if !owns(caller, in) {
		return nil, unknown(id)
	}
	return in, nil
}

func owns(caller access.Caller, in *interest.Interest) bool {
	return in != nil && in.Kind == interest.API && caller.Owns(in.Owner)
}

func unknown(id string) error {
	return wire.Errorf(wire.CodeNotFound, "there is no interest %q: it has ended or its lease has run out, so declare it again", wire.Clip(id, interest.IDBytes))
}

func (s *service) start(ctx context.Context, caller access.Caller, request wire.Named) (wire.Empty, error) {
	if _, err := s.owned(caller, request.ID); err != nil {
		return wire.Empty{}, err
	}
	in := s.node.Interests.Update(request.ID, func(in *interest.Interest) { in.Started = true; in.Renewals++ })
	if in == nil {
		return wire.Empty{}, unknown(request.ID)
	}
	if s.node.Cluster != nil {
		s.awaitWays(ctx, in.Subject)
		return wire.Empty{}, s.node.Cluster.Barrier(ctx)
	}
	return wire.Empty{}, nil
}

func (s *service) change(ctx context.Context, caller access.Caller, request wire.Change) (wire.Declared, error) {
	before, err := s.owned(caller, request.ID)
	if err != nil {
		return wire.Declared{}, err
	}
	spec := before.Spec
	spec.Source, spec.Suspended = request.Filter, ""
	wanted, err := s.compile(ctx, spec)
	if err != nil {
		return wire.Declared{}, err
	}
	refilter := func(to *interest.Interest) *interest.Interest {
		return s.node.Interests.Update(request.ID, func(in *interest.Interest) {
			in.Source, in.Filter, in.Suspended = to.Source, to.Filter, to.Suspended
			in.Renewals++
		})
	}
	after := refilter(wanted)
	if after == nil {
		return wire.Declared{}, unknown(request.ID)
	}
	reply, err := s.stage(ctx, after)
	if err != nil {
		refilter(before)
		s.node.Sorters[before.Space].Notify(before.ID, wire.Notice{
			Kind: wire.NoticeGap, Reason: "a new filter was in force until it was refused",
		})
	}
	return reply, err
}

func (s *service) renew(_ context.Context, caller access.Caller, request wire.Renew) (wire.Renewed, error) {
	return interest.Renew(request, func(id string) error {
		if !owns(caller, s.node.Interests.Get(id)) || s.node.Interests.Update(id, func(in *interest.Interest) { in.Renewals++ }) == nil {
			return unknown(id)
		}
		return nil
	})
}

func (s *service) end(_ context.Context, caller access.Caller, request wire.Named) (wire.Empty, error) {
	in, err := s.owned(caller, request.ID)
	if err != nil {
		return wire.Empty{}, err
	}
	if caller.User != in.Owner {
		s.node.Sorters[in.Space].Notify(in.ID, wire.Notice{Kind: wire.NoticeEnded, Reason: "an admin ended the interest"})
	}
	s.node.Interests.Remove(in.ID)
	return wire.Empty{}, nil
}
