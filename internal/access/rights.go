package access

import "sync/atomic"

// Rights holds the Policy in force, which a reload replaces.
type Rights struct {
	policy    atomic.Pointer[Policy]
	followers []func()
}

// NewRights puts a first Policy in force.
func NewRights(policy *Policy) *Rights {
	r := new(Rights)
	r.policy.Store(policy)
	return r
}

// Policy returns everyone's present rights.
func (r *Rights) Policy() *Policy { return r.policy.Load() }

// SetPolicy puts changed rights in force.
func (r *Rights) SetPolicy(policy *Policy) {
	r.policy.Store(policy)
	for _, follow := range r.followers {
		follow()
	}
}

// OnRights has follow called after each SetPolicy. Call it only while the broker starts.
func (r *Rights) OnRights(follow func()) { r.followers = append(r.followers, follow) }
