package access

import (
	"github.com/coppice-mq/coppice/internal/wire"
)

// CheckForward says why the broker must not publish on a subject for a user, or returns nil. The broker's connections may
// publish anywhere, so it goes by the user's own NATS permissions.
func (p *Policy) CheckForward(user, subject string) error {
	if !isPattern(subject) || wire.HasWildcard(subject) {
		return wire.Errorf(wire.CodeBadRequest, "cannot forward to %q: give one subject with no wildcard, such as billing.orders", subject)
	}
	if hit := overlapping(subject, append([]string{discovery, "$NRG.>", "$OBJ.>"}, governed...)); hit != "" {
		return wire.Errorf(wire.CodeBadRequest, "cannot forward to %s: %s belongs to Coppice or to NATS, and could loop; give a subject of a stream of your own", subject, hit)
	}
	if hit := overlapping(subject, p.config.Sources); hit != "" {
		return wire.Errorf(wire.CodeBadRequest, "forwarding to %s would loop, since --from %s takes it in again; give a subject outside that", subject, hit)
	}
	caller, known := p.Caller(user)
	rule, limited := p.writing[user]
	allowed := known && caller.Is(Admin)
	if limited {
		allowed = (len(rule.Allow) == 0 || overlapping(subject, rule.Allow) != "") && overlapping(subject, rule.Deny) == ""
	}
	if !allowed {
		return wire.Errorf(wire.CodeForbidden, "user %q may not publish on %s, and so may not forward there; an admin can allow that in the user's NATS permissions", user, subject)
	}
	return nil
}

// Sources returns the subjects that are sorted beside the inbox.
func (p *Policy) Sources() []string { return p.config.Sources }
