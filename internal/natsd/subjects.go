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

// NewSubjectSet makes an empty set.
func NewSubjectSet() SubjectSet { return SubjectSet{gsl.NewSimpleSublist()} }

// Add puts a subject in the set. An invalid one matches nothing.
func (s SubjectSet) Add(subject string) { _ = s.list.Insert(subject, struct{}{}) }

// Remove takes a subject out, if it is there.
func (s SubjectSet) Remove(subject string) { _ = s.list.Remove(subject, struct{}{}) }

// Matches reports whether a subscription to one of the set would get what is published on subject.
func (s SubjectSet) Matches(subject string) bool { return s.list.HasInterest(subject) }
