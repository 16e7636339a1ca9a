package chane

import "github.com/coppice-mq/coppice/negotiation"

// Setup is one point of experiments A to C.
type Setup struct {
	Mode      negotiation.Mode
	Middlemen int
	Issues    int
	Deadline  int
	Profit    float64
}

// Means are averages over all clients, failures included.
type Means struct{ Utility, Agreed, Matched, Profit, Messages float64 }

// Measure averages 200 runs of 100 clients.
func (s Setup) Measure() Means {
	const runs, clients = 200, 100
	const share = 1.0 / (runs * clients)
	var means Means
	for run := range uint64(runs) {
		workload := NewWorkload(run+1, s.Issues)
		chain := Chain{Supplier: workload.Supplier(), Mode: s.Mode, Profit: s.Profit}
		for range clients {
			client := workload.Client()
			result := chain.Negotiate(client, s.Middlemen, s.Deadline)
			means.Messages += share * float64(result.Messages)
			if result.Kind != negotiation.Accept {
				continue
			}
			means.Agreed += share
			means.Utility += share * client.Utility(result.Terms)
			means.Profit += share * (result.Terms[0] - result.SupplierPrice)
			if result.Outcome == negotiation.Matched {
				means.Matched += share
			}
		}
	}
	return means
}

// The shape of experiment D: a publisher, then a line of middlemen to which clients attach in turn.
const (
	SharingMiddlemen = 4
	SharingSlots     = 500
	SharingClients   = 4000
	SharingIssues    = 2
	SharingRuns      = 50
	sharingDeadline  = 60
)

// Shared is the state of experiment D after some clients have tried.
type Shared struct{ Served, Commitments int }

// Share runs experiment D once, and returns the state after each client.
func Share(mode negotiation.Mode, run uint64) []Shared {
	workload := NewWorkload(run, SharingIssues)
	chain := Chain{Supplier: workload.Supplier(), Mode: mode, Slots: SharingSlots}
	states := make([]Shared, SharingClients)
	served := 0
	for i := range states {
		if chain.Negotiate(workload.Client(), 1+i%SharingMiddlemen, sharingDeadline).Kind == negotiation.Accept {
			served++
		}
		states[i] = Shared{served, chain.Granted()}
	}
	return states
}
