package node

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func bareNode(t *testing.T) *Node {
	return &Node{Kernel: Kernel{Group: new(loop.Group), Log: testkit.Log(t)}}
}

func TestADutyThatFailsReadsItsStateAgainAndRequestsWaitForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, runs, fail := bareNode(t), 0, make(chan error)
		d := AddDuty(n, Work[int]{Name: "counting", Run: func(ctx context.Context, ready func(int) func()) error {
			runs++
			ready(runs)
			select {
			case err := <-fail:
				return err
			case <-ctx.Done():
				return nil
			}
		}})
		ask := AtHolder(d, "count", func(run int, _ context.Context, _ struct{}) (int, error) { return run, nil })
		testkit.Must(t, n.Lead(t.Context()))
		if run, err := ask(t.Context(), struct{}{}); run != 1 || err != nil {
			t.Errorf("at first: %d, %v", run, err)
		}
		fail <- errors.New("the store failed")
		synctest.Wait()
		if _, err := ask(t.Context(), struct{}{}); !errors.Is(err, ErrOffDuty) {
			t.Errorf("between the runs: %v", err)
		}
		if run, err := d.Ready(t.Context()); run != 2 || err != nil {
			t.Errorf("after the failure: %d, %v", run, err)
		}
		n.Stop()
		if _, err := d.Ready(t.Context()); wire.Refusal(err).Code != wire.CodeUnavailable {
			t.Errorf("off duty: %v", err)
		}
	})
}

func TestADutyThatCannotStartStopsThoseBeforeItAndOneWithACheckHoldsUpNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, broken := bareNode(t), errors.New("broken")
		var stopped []string
		n.Chore("first", func(ctx context.Context, ready func()) error {
			ready()
			<-ctx.Done()
			stopped = append(stopped, "first")
			return nil
		})
		AddDuty(n, Work[int]{Name: "slow", Check: func(context.Context) error { return nil }, Run: func(ctx context.Context, _ func(int) func()) error {
			<-ctx.Done()
			stopped = append(stopped, "slow")
			return nil
		}})
		n.Chore("last", func(context.Context, func()) error { return broken })
		if err := n.Lead(t.Context()); !errors.Is(err, broken) || !slices.Equal(stopped, []string{"slow", "first"}) {
			t.Errorf("the start gave %v, and stopped %q", err, stopped)
		}
	})
}
