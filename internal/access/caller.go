package access

import (
	"strings"

	"github.com/coppice-mq/coppice/filter"
)

// A Role is a set of rights. Roles combine with |.
type Role uint8

// The roles. Admin includes the others.
const (
	Publisher Role = 1 << iota
	Subscriber
	Peer
	Admin

	// Anyone, as the role of an endpoint, admits every caller that has a role.
	Anyone = Publisher | Subscriber | Peer | Admin
)

func (r Role) String() string {
	var names []string
	for i, name := range []string{"publisher", "subscriber", "peer", "admin"} {
		if r&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

// A Caller is who sent a request, as the server saw it.
type Caller struct {
	// User is empty where there are no logins.
	User  string
	Roles Role
	// Bound, if set, is a filter that everything shown to the caller must match.
	Bound *filter.Filter
	// MaxInterests is the caller's quota. 0 means that it has none of its own.
	MaxInterests int
}

// Is reports whether the caller has any of the given roles.
func (c Caller) Is(roles Role) bool { return c.Roles&(roles|Admin) != 0 }

// Owns reports whether the caller may see and change what belongs to owner.
func (c Caller) Owns(owner string) bool { return c.Is(Admin) || c.User == owner }

// everyRole is the caller where there are no logins, and the broker itself.
var everyRole = Caller{Roles: Anyone}

// BoundSource returns the text of the caller's Bound, or "".
func (c Caller) BoundSource() string {
	if c.Bound == nil {
		return ""
	}
	return c.Bound.String()
}
