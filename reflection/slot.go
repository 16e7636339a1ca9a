package reflection

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
)

const (
	// restAfterFailure keeps a policy whose plans fail from costing anything much.
	restAfterFailure = 5 * time.Second
	// A policy's first offence is remembered for firstPenalty, and each further one for twice as long as the last.
	firstPenalty   = 10 * time.Minute
	longestPenalty = 24 * time.Hour
)

// A slot holds a policy, and keeps it from doing harm.
type slot struct {
	name     string
	policy   Policy
	settings Settings
	// builtIn policies are trusted to return.
	builtIn bool
	off     bool
	// fault says why the policy is disabled. An interceptor may set it from any goroutine.
	fault atomic.Pointer[string]
	guard guard

	problem      string
	restingUntil time.Time
	heldUntil    time.Time
	penalty      time.Duration
	bars         []bar
}

// A bar keeps a policy from repeating a rewrite that was undone.
type bar struct {
	shape  string
	fields []filter.Field
	until  time.Time
}

func (s *slot) state(now time.Time) policyState {
	switch fault := s.fault.Load(); {
	case s.off:
		return policyState{s.name, "off", ""}
	case fault != nil:
		return policyState{s.name, "disabled", *fault}
	case now.Before(s.heldUntil):
		return policyState{s.name, "held", s.problem}
	}
	return policyState{s.name, "on", s.problem}
}

func (s *slot) ready(now time.Time) bool {
	return s.state(now).State == "on" && !now.Before(s.restingUntil)
}

// rest records how the latest plan fared.
func (s *slot) rest(now time.Time, failure error) {
	s.problem = ""
	if failure != nil {
		s.problem, s.restingUntil = failure.Error(), now.Add(restAfterFailure)
	}
}

func (s *slot) disable(format string, args ...any) error {
	fault := fmt.Sprintf(format, args...)
	s.fault.CompareAndSwap(nil, &fault)
	return errors.New(fault)
}

// plan calls the policy. Go cannot stop a goroutine, so one that hangs is left behind, and never joined by another.
func (s *slot) plan(ctx context.Context, v *View, timeout time.Duration) (*hierarchy.Plan, error) {
	if s.builtIn {
		return s.planSafely(ctx, v)
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var plan *hierarchy.Plan
	done := make(chan error, 1)
	go func() {
		var err error
		plan, err = s.planSafely(limited, v)
		done <- err
	}()
	select {
	case err := <-done:
		if limited.Err() == nil {
			return plan, err
		}
	case <-limited.Done():
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, s.disable("it took more than %v over a plan; mend it or raise reflection.timeout, then reload the config", timeout)
}

func (s *slot) planSafely(ctx context.Context, v *View) (plan *hierarchy.Plan, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			plan, err = nil, s.disable("it panicked: %v", cause)
		}
	}()
	return s.policy.Plan(ctx, v)
}

func (s *slot) intercept(m *filter.Message) error {
	if s.fault.Load() != nil {
		return nil
	}
	hung, err := s.guard.pass(m, s.interceptSafely)
	if hung {
		_ = s.disable("its interceptor took more than %v over a message; mend it or raise reflection.timeout, then reload the config",
			time.Duration(s.guard.timeout.Load())) // the fault is the policy's, not the message's
	}
	return err
}

func (s *slot) interceptSafely(m *filter.Message) (err error) {
	original := *m
	defer func() {
		if cause := recover(); cause != nil {
			_ = s.disable("its interceptor panicked: %v", cause) // the fault is the policy's, not the message's
			*m, err = original, nil
		}
	}()
	return s.policy.(Interceptor).Intercept(m)
}

// penalise returns when the penalty for one more offence ends.
func (s *slot) penalise(now time.Time) time.Time {
	s.penalty = min(max(2*s.penalty, firstPenalty), longestPenalty)
	return now.Add(s.penalty)
}

func (s *slot) barredFields(now time.Time) []filter.Field {
	s.bars = slices.DeleteFunc(s.bars, func(b bar) bool { return !now.Before(b.until) })
	var fields []filter.Field
	for _, b := range s.bars {
		fields = append(fields, b.fields...)
	}
	return fields
}

// admit refuses a plan that repeats one that was undone.
func (s *slot) admit(now time.Time, plan hierarchy.Plan, result *hierarchy.Tree) error {
	barred := s.barredFields(now)
	if slices.ContainsFunc(s.bars, func(b bar) bool { return b.shape == result.Shape() }) {
		return errors.New("its plan is one that lately made sorting dearer")
	}
	for _, field := range fieldsOf(plan) {
		if slices.Contains(barred, field) {
			return fmt.Errorf("its plan splits on %s, which lately made sorting dearer", field)
		}
	}
	return nil
}
