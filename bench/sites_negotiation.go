package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/coppice-mq/coppice/internal/testkit/chane"
	"github.com/coppice-mq/coppice/negotiation"
)

func init() {
	register("negotiation", "the four ChaNE experiments, drawn into docs/images", func(context.Context) error {
		return errors.Join(chaneDeadlines(), chaneIssues(), chaneProfit(), chaneSharing())
	})
}

// chaneSweep measures a setup at each x, and returns the curves that pick takes from the means.
func chaneSweep(xs []int, setup func(x int) chane.Setup, pick ...func(chane.Means) float64) [][]chanePoint {
	curves := make([][]chanePoint, len(pick))
	for _, x := range xs {
		means := setup(x).Measure()
		for i := range pick {
			curves[i] = append(curves[i], chanePoint{float64(x), pick[i](means)})
		}
	}
	return curves
}

func chaneUtility(m chane.Means) float64 { return m.Utility }

func chaneDeadlines() error {
	plot := chanePlot{title: "A. Client utility against the deadline", x: "deadline, in ticks", xMax: 100, yMax: 0.6}
	for _, row := range []struct {
		name      string
		mode      negotiation.Mode
		middlemen int
	}{
		{"direct", negotiation.Forwarding, 0}, {"forwarding", negotiation.Forwarding, 1},
		{"chained", negotiation.Chained, 1}, {"chained, 3 middlemen", negotiation.Chained, 3},
		{"upgrading (sites)", negotiation.Upgrading, 1}, {"upgrading, 3 middlemen", negotiation.Upgrading, 3},
	} {
		plot.add(row.name, chaneSweep([]int{2, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 50, 100}, func(deadline int) chane.Setup {
			return chane.Setup{Mode: row.mode, Middlemen: row.middlemen, Issues: 1, Deadline: deadline}
		}, chaneUtility)[0])
	}
	return plot.save("negotiation-deadline.svg")
}

func chaneIssues() error {
	plot := chanePlot{title: "B. Sharing and utility against the number of issues", x: "issues", xMax: 5, yMax: 1}
	for i, mode := range []negotiation.Mode{negotiation.Chained, negotiation.Upgrading} {
		name := []string{"chained", "upgrading (sites)"}[i]
		curves := chaneSweep([]int{1, 2, 3, 4, 5}, func(issues int) chane.Setup {
			return chane.Setup{Mode: mode, Middlemen: 1, Issues: issues, Deadline: 100}
		}, func(m chane.Means) float64 { return m.Matched }, chaneUtility)
		plot.add(name+": matched", curves[0])
		plot.add(name+": utility", curves[1])
	}
	return plot.save("negotiation-issues.svg")
}

func chaneProfit() error {
	plot := chanePlot{title: "C. A middleman's profit against its margin", x: "margin, in per cent", xMax: 75, yMax: 125}
	for i, mode := range []negotiation.Mode{negotiation.Forwarding, negotiation.Upgrading} {
		curves := chaneSweep([]int{0, 5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60, 65, 70}, func(rate int) chane.Setup {
			return chane.Setup{Mode: mode, Middlemen: 1, Issues: 1, Deadline: 100, Profit: float64(rate) / 100}
		},
			func(m chane.Means) float64 { return m.Profit },
			func(m chane.Means) float64 { return 100 * m.Agreed },
			func(m chane.Means) float64 { return 100 * m.Utility })
		for j, name := range []string{"profit", "agreed, %", "utility, %"} {
			plot.add([]string{"forwarding", "upgrading (sites)"}[i]+": "+name, curves[j])
		}
	}
	return plot.save("negotiation-profit.svg")
}

func chaneSharing() error {
	const step = 500
	plot := chanePlot{title: "D. Consumers served by five sites of 500 slots, and commitments at the publisher", x: "consumers that have asked", xMax: chane.SharingClients, yMax: 2000}
	for i, mode := range []negotiation.Mode{negotiation.Forwarding, negotiation.Chained, negotiation.Upgrading} {
		served, commitments := make([]chanePoint, 1+chane.SharingClients/step), 0.0
		for run := range uint64(chane.SharingRuns) {
			states := chane.Share(mode, run+1)
			for at := 1; at < len(served); at++ {
				served[at] = chanePoint{float64(at * step), served[at].y + float64(states[at*step-1].Served)/chane.SharingRuns}
			}
			commitments += float64(states[len(states)-1].Commitments) / chane.SharingRuns
		}
		plot.add(fmt.Sprintf("%s: %.3g", []string{"forwarding", "chained", "upgrading (sites)"}[i], commitments), served)
	}
	return plot.save("negotiation-sharing.svg")
}
