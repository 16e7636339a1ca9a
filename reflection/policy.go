// Package reflection lets a broker reshape its own tree. Policies look at the tree, the interests and a sample of the
// traffic, and propose plans; an engine has them checked and applied, measures what they saved, and undoes those that
// made sorting dearer.
//
// Two policies are built in. Filter monitoring ("filters") grows the branches that subscribers ask for. Traffic analysis
// ("traffic") grows channels to browse, beneath and beside those of the others.
package reflection

import (
	"context"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
)

// A Policy looks after its own part of the tree of one space. Parts are grafted one beneath another, so no policy can
// undo the work of another.
type Policy interface {
	// Name identifies the policy in the config, the history and the logs.
	Name() string
	// Plan returns what the policy's part should become, or nil to leave it be. It is called about twice a second, never
	// concurrently. A policy that panics, or has not returned when ctx ends, is disabled.
	Plan(ctx context.Context, view *View) (*hierarchy.Plan, error)
}

// A Tuner is a Policy with settings in the config.
type Tuner interface {
	Policy
	// Tune is called on a new policy, before Plan. decode fills in a struct by its yaml tags, and refuses unknown keys.
	// When the settings change, a new policy takes the place of the old one.
	Tune(decode func(settings any) error) error
}

// An Interceptor is a Policy that sees each published event before it is sorted, for as long as the policy itself is
// switched on. Config.Off does not stop it.
type Interceptor interface {
	Policy
	// Intercept is an interceptors.Publisher, except that a panic, or outlasting Config.Timeout, disables the policy
	// and lets the message through unchanged. A call that is left behind must not read the message's bytes again, as the
	// broker reuses them. Calls come one at a time, but may run at the same time as Plan.
	Intercept(m *filter.Message) error
}

// A View is what a policy sees. It must change none of it.
type View struct {
	Now  time.Time
	Tree *hierarchy.Tree
	// Interests are those that may shape the tree, which leaves out durable ones and those of restricted users. Those that
	// do not migrate are left out too, unless there are few interests in all: no channel could save them anything.
	Interests []Interest
	// Revision changes whenever an interest begins, changes or ends.
	Revision uint64
	// Samples are drawn from recent traffic, oldest first, and Sampled counts all that have ever been drawn.
	Samples []Sample
	Sampled uint64
	// Work is what the sorter has done since it started.
	Work Work

	// The engine fills in the rest.

	// Barred lists the fields on which this policy may not split: those that the config forbids and, for a time, those that
	// made sorting dearer.
	Barred []filter.Field
	// DryRun says that the plan is only to be shown, so a policy should say what it is heading for and wait for nothing.
	DryRun bool

	policy     string
	admin      hierarchy.Administrator
	vocabulary Vocabulary
	fields     Fields
	messages   filter.Limits
	// kinds are those that traffic analysis remembers, some from before the oldest sample.
	kinds []*kind
	// measured is the latest measurement of what the tree saves.
	measured *measurement
}

// Allows reports whether the policy may split on a field.
func (v *View) Allows(field filter.Field) bool {
	return !slices.Contains(v.Barred, field) && !v.fields.forbids(field)
}

// Own returns a copy of the policy's present part of the tree, or nil if it has none.
func (v *View) Own() *hierarchy.Split { return v.Tree.Part(v.policy) }

// Try returns the tree that would follow if the policy's part became root, or the reason why that would be refused.
func (v *View) Try(root *hierarchy.Split) (*hierarchy.Tree, error) {
	return v.try(hierarchy.Plan{Root: root})
}

func (v *View) try(plan hierarchy.Plan) (*hierarchy.Tree, error) {
	return v.admin.Apply(v.Tree, v.policy, plan)
}

// An Interest is one declared filter.
type Interest struct {
	ID     string
	Filter *filter.Filter
	// Subscribers is how many share it.
	Subscribers int
	// Since is when it began with this filter.
	Since time.Time
	// Migrates says that its subscriber moves onto a cover when there is one, which only the Go client does.
	Migrates bool
	// Share is the part of the traffic that it has matched, from 0 to 1.
	Share float64

	owner string
}

// A Sample is one message from the traffic.
type Sample struct {
	filter.Message
	At time.Time
	// Weight is the number of messages that it stands for.
	Weight float64
}

// Work counts messages sorted, the interests that they matched, and the publishes that it took to serve those.
type Work struct {
	Messages, Deliveries, ChannelPublishes, PrivatePublishes uint64
}

// newest returns the samples that have been drawn since there had been so many.
func (v *View) newest(sampled uint64) []Sample {
	return v.Samples[len(v.Samples)-int(min(v.Sampled-sampled, uint64(len(v.Samples)))):] //nolint:gosec // at most the length
}
