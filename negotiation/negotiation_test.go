package negotiation_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/coppice-mq/coppice/internal/testkit/chane"
	"github.com/coppice-mq/coppice/negotiation"
)

type proposal = negotiation.Proposal

// firm is a strategy that gives no ground.
type firm proposal

func (f firm) Plan(float64) proposal { return proposal(f) }

func Example() {
	supplier := negotiation.Supplier{Offers: []negotiation.Strategy{
		negotiation.Concession{Ideal: proposal{200}, Reservation: proposal{100}},
	}}
	client := negotiation.Client{Strategy: negotiation.Concession{Ideal: proposal{60}, Reservation: proposal{150}}}
	var middleman negotiation.Middleman

	m := client.Open(2, 16)
	for m.Kind == negotiation.Propose {
		action := middleman.FromBelow(m, negotiation.Holdings{})
		for action.Up {
			answer, _ := supplier.Answer(action.Message, false, nil)
			action = middleman.FromAbove(answer, negotiation.Holdings{})
		}
		m = client.Step(action.Message)
	}
	fmt.Println(m.Kind, m.Outcome, m.Terms)
	// Output: accept unmatched [132]
}

func TestADeclinedUpgradeBecomesASecondCommitment(t *testing.T) {
	slow, quick := proposal{1, 200}, proposal{5, 20}
	supplier := negotiation.Supplier{Offers: []negotiation.Strategy{firm(slow), firm(quick)}}
	held := negotiation.Holdings{Commitments: []negotiation.Commitment{{ID: 7, Terms: slow, Upgradable: true}}}
	client := negotiation.Client{Strategy: firm(quick)}
	var middleman negotiation.Middleman

	action := middleman.FromBelow(client.Open(2, 16), held)
	if !action.Up || action.Commitment != 7 || !slices.Equal(action.Message.Terms, proposal{1, 20}) {
		t.Fatalf("the first action is %+v", action)
	}
	answer, _ := supplier.Answer(action.Message, false, &negotiation.Grant{Terms: slow})
	action = middleman.FromAbove(answer, held)
	if !action.Up || action.Commitment != 0 {
		t.Fatalf("after %+v the action is %+v", answer, action)
	}
	if answer, grant := supplier.Answer(action.Message, false, nil); answer.Kind != negotiation.Accept || grant.Offer != 1 {
		t.Errorf("the supplier answered %+v with %+v", answer, grant)
	}
}

func TestAFailedClientKnowsTheClosestOffer(t *testing.T) {
	supplier := negotiation.Supplier{Offers: []negotiation.Strategy{firm{1, 900}, firm{3, 200}}}
	client := negotiation.Client{Strategy: firm{1, 20}}
	m := client.Open(1, 8)
	for m.Kind == negotiation.Propose {
		m, _ = supplier.Answer(m, false, nil)
		m = client.Step(m)
	}
	if m.Outcome != negotiation.Expired || !slices.Equal(client.Closest(), proposal{3, 200}) {
		t.Errorf("it ended %+v, with the closest offer %v", m, client.Closest())
	}
}

func TestNoPartyIsPushedPastItsLimitsOrItsDeadline(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		workload := chane.NewWorkload(rapid.Uint64().Draw(t, "run"), rapid.IntRange(1, 3).Draw(t, "issues"))
		supplier := workload.Supplier()
		chain := chane.Chain{
			Supplier: supplier,
			Mode:     negotiation.Mode(rapid.IntRange(0, 2).Draw(t, "mode")),
			Profit:   rapid.Float64Range(0, .2).Draw(t, "profit"),
			Slots:    rapid.IntRange(0, 4).Draw(t, "slots"),
		}
		for range 10 {
			client, deadline := workload.Client(), rapid.IntRange(0, 40).Draw(t, "deadline")
			result := chain.Negotiate(client, rapid.IntRange(0, 3).Draw(t, "middlemen"), deadline)
			if result.Kind != negotiation.Accept {
				continue
			}
			if result.Tick > deadline || !result.Terms.Satisfies(client.Reservation) || !supplier.Reservation.Satisfies(result.Terms) {
				t.Fatalf("%+v for client %+v and supplier %+v", result, client, supplier)
			}
		}
		if chain.Slots > 0 && chain.Granted() > chain.Slots {
			t.Fatalf("%d commitments in %d slots", chain.Granted(), chain.Slots)
		}
	})
}
