package reflection

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/interceptors"
)

// An engine runs the policies of one space. It does no I/O and reads no clock: the caller hands it a View now and then,
// and puts the tree that comes back in force. It is not safe for concurrent use.
type engine struct {
	space    string
	messages filter.Limits
	config   Config
	// veil is drawn over each tree that the engine makes.
	veil  hierarchy.Veil
	slots []*slot

	lastRewrite time.Time
	// watching is the rewrites that have yet to be judged, and judged the last measurement that was.
	watching *watch
	judged   *measurement
	// judgedRevision is that of the demand at the time.
	judgedRevision uint64
	visits         []visit
}

// A decision is a plan, checked and applied.
type decision struct {
	Policy, Reason string
	// Tree is the result. It is nil if Refused is not.
	Tree *hierarchy.Tree
	// Saving is the share of the cost of sorting that the tree should save, against having none.
	Saving float64
	// plan is what was applied.
	plan hierarchy.Plan
	// Refused is why a plan of a dry run would not be applied.
	Refused error
}

// A review is the verdict on the rewrites since the last one.
type review struct {
	measurement
	// Undone says that the rewrite which comes with it puts back what was there before.
	Undone bool
}

// A policyState says how a policy is doing.
type policyState struct {
	Name string
	// State is "on", "off" (in the config), "held" (for a time, because it went round in circles) or "disabled" (until
	// the config is loaded again, because it panicked or hung).
	State string
	// Problem says why it is held or disabled, or why its latest plan failed.
	Problem string
}

// newEngine returns the engine for a space. messages bounds the reading of samples.
func newEngine(space string, config Config, messages filter.Limits) (*engine, error) {
	e := &engine{space: space, messages: messages}
	return e, e.Configure(config)
}

// Configure switches and tunes the policies, and gives a disabled one another chance. On an error nothing changes.
func (e *engine) Configure(config Config) error {
	if err := config.Check(); err != nil {
		return err
	}
	slots, err := config.slots(e.space)
	if err != nil {
		return err
	}
	for i, s := range slots {
		if old := e.slot(s.name); old != nil && old.fault.Load() == nil && reflect.DeepEqual(old.settings, s.settings) &&
			(!s.builtIn || reflect.DeepEqual(e.config.Fields, config.Fields)) {
			slots[i] = old // it keeps what it has learned
		}
	}
	e.config, e.slots = config.withDefaults(), slots
	for _, s := range slots {
		s.guard.timeout.Store(int64(e.config.Timeout))
	}
	return nil
}

func (e *engine) slot(name string) *slot {
	if i := slices.IndexFunc(e.slots, func(s *slot) bool { return s.name == name }); i >= 0 {
		return e.slots[i]
	}
	return nil
}

// Administrator returns what applies plans, with the limits and the order of policies of the config.
func (e *engine) Administrator() hierarchy.Administrator {
	admin := hierarchy.Administrator{Limits: e.config.Limits.ofTree(), Veil: e.veil}
	for _, s := range e.slots {
		admin.Order = append(admin.Order, s.name)
	}
	return admin
}

// linger is how long a branch outlives the need for it.
func (e *engine) linger() time.Duration {
	m, _ := e.slot(monitorName).policy.(*monitor)
	return m.PruneAfter
}

// Interceptors returns, by name, those of the policies that are switched on. They last until the next Configure.
func (e *engine) Interceptors() map[string]interceptors.Publisher {
	all := map[string]interceptors.Publisher{}
	for _, s := range e.slots {
		if _, intercepts := s.policy.(Interceptor); intercepts && !s.off {
			all[s.name] = s.intercept
		}
	}
	return all
}

// Policies says how each policy is doing, in order of rank.
func (e *engine) Policies(now time.Time) []policyState {
	states := make([]policyState, len(e.slots))
	for i, s := range e.slots {
		states[i] = s.state(now)
		if _, intercepts := s.policy.(Interceptor); e.config.Off && !intercepts {
			states[i] = policyState{Name: s.name, State: "off"}
		}
	}
	return states
}

// Step does one round. It returns the rewrite to put in force, if any, and the check of the previous one, if that is
// due. If the rewrite cannot be put in force, the caller simply carries on with the old tree.
func (e *engine) Step(ctx context.Context, view View) (*decision, *review) {
	if e.config.Off || view.Now.Sub(e.lastRewrite) < time.Minute/time.Duration(e.config.Limits.RewritesPerMinute) {
		return nil, nil
	}
	rewrite, check := e.check(view)
	if rewrite == nil {
		rewrite = e.retire(view)
	}
	for i := 0; rewrite == nil && i < len(e.slots) && ctx.Err() == nil; i++ {
		rewrite = e.consult(ctx, e.slots[i], view)
	}
	if rewrite != nil {
		e.lastRewrite = view.Now
	}
	return rewrite, check
}

// viewFor completes a view for one policy.
func (e *engine) viewFor(policy string, view View) *View {
	view.policy, view.admin, view.vocabulary, view.messages = policy, e.Administrator(), e.config.Vocabulary, e.messages
	if s := e.slot(policy); s != nil {
		view.Barred = s.barredFields(view.Now)
	}
	if a, ok := e.slot(analysisName).policy.(*analysis); ok {
		view.kinds = a.kinds.all
	}
	view.fields, view.Barred = e.config.Fields, append(view.Barred, e.config.Fields.Never...)
	return &view
}

// retire takes out the part of a policy that is switched off, that this broker does not have, or that splits on a field
// which the config has come to forbid. A disabled policy's part stays, as it may be serving subscribers.
func (e *engine) retire(view View) *decision {
	forbidden := slices.ContainsFunc(view.Tree.Fields(), e.config.Fields.forbids)
	for _, name := range view.Tree.Policies() {
		var why string
		if s := e.slot(name); s == nil || s.off {
			why = "the policy is switched off"
		} else if forbidden && slices.ContainsFunc(fieldsOf(planOf(view.Tree, name)), e.config.Fields.forbids) {
			why = "it splits on a field that reflection.fields.never lists"
		} else {
			continue
		}
		if rewrite := e.apply(e.viewFor(name, view), hierarchy.Plan{Reason: why}); rewrite.Refused == nil {
			return rewrite
		}
	}
	return nil
}

// planOf returns the plan that gave a policy what it has in a tree.
func planOf(tree *hierarchy.Tree, policy string) hierarchy.Plan {
	return hierarchy.Plan{Root: tree.Part(policy), Shoots: tree.Shoots(policy)}
}

// fieldsOf returns the fields that a plan splits on, some more than once.
func fieldsOf(plan hierarchy.Plan) (fields []filter.Field) {
	for _, root := range append(slices.Collect(maps.Values(plan.Shoots)), plan.Root) {
		root.Walk(func(split *hierarchy.Split) { fields = append(fields, split.Field) })
	}
	return fields
}

// consult asks one policy for a plan, and returns the rewrite if there is a plan that passes.
func (e *engine) consult(ctx context.Context, s *slot, view View) *decision {
	if !s.ready(view.Now) {
		return nil
	}
	v := e.viewFor(s.name, view)
	plan, err := s.plan(ctx, v, e.config.Timeout)
	if plan == nil || err != nil {
		s.rest(view.Now, err)
		return nil
	}
	rewrite := e.apply(v, *plan)
	if rewrite.Refused == nil && rewrite.Tree.Shape() == view.Tree.Shape() {
		s.rest(view.Now, nil)
		return nil
	}
	if rewrite.Refused == nil {
		rewrite.Refused = s.admit(view.Now, *plan, rewrite.Tree)
	}
	s.rest(view.Now, rewrite.Refused)
	if rewrite.Refused != nil || e.circles(s, view, rewrite.Tree) {
		return nil
	}
	if e.watching == nil {
		e.watching = &watch{before: view.Tree}
	}
	if !slices.Contains(e.watching.slots, s) {
		e.watching.slots = append(e.watching.slots, s)
	}
	return rewrite
}

// apply has the administrator carry out a plan, and works out the saving if the plan states none.
func (e *engine) apply(v *View, plan hierarchy.Plan) *decision {
	rewrite := &decision{Policy: v.policy, Reason: plan.Reason, Saving: plan.Saving, plan: plan}
	fields := fieldsOf(plan)
	if i := slices.IndexFunc(fields, e.config.Fields.forbids); i >= 0 {
		rewrite.Refused = fmt.Errorf("its plan splits on %s, which reflection.fields.never lists", fields[i])
		return rewrite
	}
	rewrite.Tree, rewrite.Refused = v.try(plan)
	if rewrite.Refused == nil && !(plan.Saving != 0 && plan.Saving >= -1 && plan.Saving <= 1) {
		rewrite.Saving = 0
		if rewrite.Tree.Shape() != v.Tree.Shape() {
			rewrite.Saving = 1 - newTrial(v, rewrite.Tree).forecast(e.config.Cost, 0).relative
		}
	}
	return rewrite
}

// A learner is a policy whose plans depend on traffic that the samples no longer hold.
type learner interface {
	// clone returns a new policy that knows as much of that.
	clone() Policy
}

// forDryRun returns an engine that knows what this one has barred and disabled, and shares nothing that changes.
func (e *engine) forDryRun() *engine {
	spare := &engine{space: e.space, messages: e.messages, config: e.config, veil: e.veil}
	for _, s := range e.slots {
		copied := &slot{name: s.name, bars: slices.Clone(s.bars)}
		copied.fault.Store(s.fault.Load())
		if l, learns := s.policy.(learner); learns {
			copied.policy = l.clone()
		}
		spare.slots = append(spare.slots, copied)
	}
	return spare
}

// DryRun returns the rewrites that the policies are heading for, each building on the last, even while reflection is
// off. It is for an engine from forDryRun, and asks new policies, so it disturbs nothing.
func (e *engine) DryRun(ctx context.Context, view View) ([]decision, error) {
	slots, err := e.config.slots(e.space)
	if err != nil {
		return nil, err
	}
	view.DryRun = true
	var rewrites []decision
	for _, s := range slots {
		present := e.slot(s.name)
		if s.off || present.fault.Load() != nil {
			continue
		}
		if present.policy != nil {
			s.policy = present.policy
		}
		v := e.viewFor(s.name, view)
		plan, err := s.plan(ctx, v, e.config.Timeout)
		if err != nil {
			rewrites = append(rewrites, decision{Policy: s.name, Refused: fmt.Errorf("the policy failed: %w", err)})
		} else if plan != nil {
			rewrite := e.apply(v, *plan)
			if rewrite.Refused == nil && rewrite.Tree.Shape() == view.Tree.Shape() {
				continue
			}
			rewrites = append(rewrites, *rewrite)
			if rewrite.Refused == nil {
				view.Tree = rewrite.Tree
			}
		}
	}
	return rewrites, nil
}
