package chane_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/chane"
	n "github.com/coppice-mq/coppice/negotiation"
)

// near checks a figure against the reference simulation's, to the digits that it gives.
func near(t *testing.T, what string, got, want, within float64) {
	t.Helper()
	if math.Abs(got-want) > within {
		t.Errorf("%s = %.4f, want %v", what, got, want)
	}
}

// Every figure is checked under COPPICE_LONG=1, and otherwise a few of each experiment.

func TestTheWorkedExample(t *testing.T) {
	var offers []float64
	chain := chane.Chain{Mode: n.Chained, Supplier: n.Concession{Ideal: n.Proposal{200}, Reservation: n.Proposal{100}}}
	chain.Trace = func(m n.Message) { offers = append(offers, math.Round(m.Terms[0])) }
	for _, c := range []struct {
		ideal, limit float64
		offers       []float64
		outcome      n.Outcome
		tick         int
	}{
		{60, 150, []float64{60, 180, 96, 140, 132}, n.Unmatched, 12},
		{90, 170, []float64{90, 180, 122, 140}, n.Matched, 10},
	} {
		offers = nil
		result := chain.Negotiate(n.Concession{Ideal: n.Proposal{c.ideal}, Reservation: n.Proposal{c.limit}}, 1, 16)
		if got := slices.Compact(offers); !slices.Equal(got, c.offers) || result.Outcome != c.outcome || result.Tick != c.tick {
			t.Errorf("offers %v ended %s at tick %d; want %+v", got, result.Outcome, result.Tick, c)
		}
	}
}

func TestUtilityAgainstDeadline(t *testing.T) {
	t.Parallel()
	deadlines := []int{2, 4, 5, 6, 8, 10, 12, 16, 20, 50, 100}
	for _, row := range []struct {
		mode      n.Mode
		middlemen int
		utility   []float64
		messages  float64
	}{
		{n.Forwarding, 0, []float64{0, .504, .043, .316, .214, .216, .224, .221, .222, .222, .222}, 77.9},
		{n.Forwarding, 1, []float64{0, 0, 0, 0, .504, .043, .316, .214, .216, .222, .222}, 78.0},
		{n.Chained, 1, []float64{0, 0, 0, 0, .504, .043, .316, .288, .305, .344, .365}, 61.8},
		{n.Chained, 3, []float64{0, 0, 0, 0, 0, 0, 0, .504, .043, .306, .344}, 0},
	} {
		for i, deadline := range deadlines {
			if !testkit.Long() && !slices.Contains([]int{2, 5, 8, 16}, deadline) {
				continue
			}
			setup := chane.Setup{Mode: row.mode, Middlemen: row.middlemen, Issues: 1, Deadline: deadline}
			means, agreed := setup.Measure(), 0.0
			if deadline >= 2*(row.middlemen+1) {
				agreed = 1
			}
			near(t, fmt.Sprintf("utility of %+v", setup), means.Utility, row.utility[i], .001)
			near(t, fmt.Sprintf("share agreed of %+v", setup), means.Agreed, agreed, 1e-6)
			if deadline == 100 && row.messages > 0 {
				near(t, fmt.Sprintf("messages of %+v", setup), means.Messages, row.messages, .1)
			}
		}
	}
}

func TestNumberOfIssues(t *testing.T) {
	t.Parallel()
	for mode, row := range map[n.Mode][][2]float64{
		n.Chained:   {{.954, .365}, {.868, .283}, {.741, .251}, {.604, .238}, {.453, .229}},
		n.Upgrading: {{.954, .385}, {.920, .383}, {.892, .383}, {.872, .385}, {.845, .384}},
	} {
		for i, want := range row {
			if !testkit.Long() && i != 1 {
				continue
			}
			setup := chane.Setup{Mode: mode, Middlemen: 1, Issues: i + 1, Deadline: 100}
			means := setup.Measure()
			near(t, fmt.Sprintf("matched share of %+v", setup), means.Matched, want[0], .001)
			near(t, fmt.Sprintf("utility of %+v", setup), means.Utility, want[1], .001)
		}
	}
}

func TestProfitRate(t *testing.T) {
	t.Parallel()
	want := map[int][3]float64{
		0: {0, 1, .222}, 10: {11.52, .942, .144}, 20: {18.09, .767, .083}, 25: {18.99, .653, .059}, 30: {18.77, .545, .041},
		35: {17.13, .433, .026}, 40: {14.51, .326, .016}, 50: {7.17, .134, .004}, 60: {1.69, .027, 0}, 70: {},
	}
	peak, most := 0, 0.0
	for rate := 0; rate <= 70; rate += 5 {
		if !testkit.Long() && rate != 25 {
			continue
		}
		means := chane.Setup{Mode: n.Forwarding, Middlemen: 1, Issues: 1, Deadline: 100, Profit: float64(rate) / 100}.Measure()
		if means.Profit > most {
			peak, most = rate, means.Profit
		}
		if row, ok := want[rate]; ok {
			near(t, fmt.Sprint("profit at ", rate), means.Profit, row[0], .01)
			near(t, fmt.Sprint("share agreed at ", rate), means.Agreed, row[1], .001)
			near(t, fmt.Sprint("utility at ", rate), means.Utility, row[2], .001)
		}
		if rate == 70 && means.Agreed != 0 {
			t.Errorf("a share of %v agreed at 70%%", means.Agreed)
		}
	}
	if peak != 25 {
		t.Errorf("profit peaks at %d%%", peak)
	}
}

func TestSharing(t *testing.T) {
	t.Parallel()
	end := func(mode n.Mode, run uint64) chane.Shared { return chane.Share(mode, run)[chane.SharingClients-1] }
	for mode, want := range map[n.Mode]chane.Shared{
		n.Forwarding: {Served: 500, Commitments: 500},
		n.Chained:    {Served: 1906, Commitments: 25},
		n.Upgrading:  {Served: 1997, Commitments: 1},
	} {
		if got := end(mode, 1); got != want {
			t.Errorf("mode %d: %+v, want %+v", mode, got, want)
		}
	}
	if !testkit.Long() {
		return
	}
	var served, commitments float64
	for run := range uint64(chane.SharingRuns) {
		state := end(n.Chained, run+1)
		served += float64(state.Served) / chane.SharingRuns
		commitments += float64(state.Commitments) / chane.SharingRuns
	}
	near(t, "mean consumers served", served, 1908, .5)
	near(t, "mean commitments", commitments, 28.9, .05)
}
