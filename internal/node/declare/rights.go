package declare

import (
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

// followRights makes each interest follow a change to its owner's roles or filter.
func (s *service) followRights() {
	for _, in := range s.node.Interests.All() {
		if in.Kind == interest.API {
			s.applyRights(in)
		}
	}
}

func (s *service) applyRights(in *interest.Interest) {
	if in.Owner == "" {
		return // the broker's own, or one that was declared where logins have no names
	}
	owner, _ := s.node.Policy().Caller(in.Owner)
	spec := in.Spec
	spec.Bound = owner.BoundSource()
	if owner.Is(access.Subscriber) && spec.Bound == in.Bound {
		return
	}
	sorter := s.node.Sorters[in.Space]
	bounded, err := interest.Compile(spec, s.node.Limits)
	if err != nil || !owner.Is(access.Subscriber) {
		sorter.Notify(in.ID, wire.Notice{Kind: wire.NoticeEnded, Reason: "the user may no longer subscribe"})
		s.node.Interests.Remove(in.ID)
		return
	}
	s.node.Interests.Update(in.ID, func(in *interest.Interest) {
		in.Source, in.Bound, in.Filter = bounded.Source, bounded.Bound, bounded.Filter
	})
	if in.CanMigrate() {
		sorter.Notify(in.ID, wire.Notice{Kind: wire.NoticeReset, Reason: "the user was given a filter, and lost its channels"})
	}
}
