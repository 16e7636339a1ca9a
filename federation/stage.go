package federation

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

const nothingToReplay = "there is nothing to replay, because this broker keeps no messages; start it with --retain"

// addStage holds each declaration until every reachable site has answered. It fails only if the subscriber set terms and
// no site would meet them: one site's prices must not keep a plain subscriber from the messages of the rest.
func (f *service) addStage() {
	await := node.AtHolder(f.engines, "feeds.await", (*engine).await)
	f.node.Interests.AddStage(func(ctx context.Context, in *interest.Interest, reply *wire.Declared) error {
		var v core.Verdict
		var err error
		if !in.Local && (in.Space == wire.Events || in.Space == wire.Durables) {
			v, err = await(ctx, in.ID) // the cluster's stage has brought the interest to the holder
		}
		if err != nil && !offDuty(err) {
			v.Warnings = []string{"other sites may not be serving the interest yet: " + err.Error()}
		}
		if terms := in.Terms; len(v.Refusals) > 0 && len(v.Agreed) == 0 && (terms.Rate > 0 || terms.Delay > 0 || terms.Price > 0) {
			return wire.Errorf(wire.CodeConflict, "%s. Widen the terms, or use --local for this site's messages alone", strings.Join(v.Refusals, ". "))
		}
		if f.retained == nil && !in.Replay.IsZero() {
			if !v.Replays {
				return wire.Errorf(wire.CodeBadRequest, "%s", strings.Join(append([]string{nothingToReplay}, v.Warnings...), "; "))
			}
			f.node.Interests.Update(in.ID, func(in *interest.Interest) { in.Replay = wire.Start{} })
			v.Warnings = append(v.Warnings, "this site retains nothing, so its own messages are live from now on")
		}
		reply.Agreed, reply.Warnings = v.Agreed, slices.Concat(reply.Warnings, v.Refusals, v.Warnings)
		return nil
	})
}

func (e *engine) await(ctx context.Context, id string) (core.Verdict, error) {
	answer := make(chan core.Verdict, 1)
	e.step(func() {
		e.waiters[id] = append(e.waiters[id], answer)
		e.site.Await(id)
	})
	select {
	case v := <-answer:
		v.Warnings = append(v.Warnings, e.typeWarnings(id, v.Agreed)...)
		return v, nil
	case <-ctx.Done():
		return core.Verdict{}, ctx.Err()
	case <-e.ctx.Done():
		return core.Verdict{}, node.ErrOffDuty
	}
}

// offDuty reports whether an error says that no node in reach runs the feeds just now.
func offDuty(err error) bool {
	refusal, is := errors.AsType[*wire.Error](err)
	return is && refusal.Code == node.ErrOffDuty.Code
}
