package natsd

import (
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats-server/v2/server/gsl"
)

// ValidSubject reports whether the server would take a subscription to subject.
func ValidSubject(subject string) bool { return server.IsValidSubject(subject) }

// Collide reports whether some subject matches both patterns.
func Collide(a, b string) bool { return server.SubjectsCollide(a, b) }

// A SubjectSet is subjects with wildcards.
type SubjectSet struct{ list *gsl.SimpleSublist }

// NewSubjectSet makes a set, in which an invalid subject matches nothing.
func NewSubjectSet(subjects []string) SubjectSet {
	list := gsl.NewSimpleSublist()
	for _, subject := range subjects {
		_ = list.Insert(subject, struct{}{})
	}
	return SubjectSet{list}
}

// Matches reports whether a subscription to one of the set would get what is published on subject.
func (s SubjectSet) Matches(subject string) bool { return s.list.HasInterest(subject) }
