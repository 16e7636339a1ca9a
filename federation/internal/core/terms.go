package core

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/negotiation"
)

// The issues that sites negotiate. The negotiation wants lower to be better, so the rate is negated.
const (
	issuePrice = iota // credits an hour
	issueRate         // minus the messages a second
	issueDelay        // milliseconds
	issues
)

const (
	// everyMessage is the rate of a feed that is not thinned.
	everyMessage = 1e9
	// ticksPerHop gives a negotiation five round trips.
	ticksPerHop = 10
	// priceSlack is the most by which two prices that are the same can differ.
	priceSlack = 1e-9
)

// The bounds on all terms. The price is in credits an hour.
const (
	MostPrice = 1e9
	MostDelay = 24 * time.Hour
	// MostMargin bounds a relay's mark-up.
	MostMargin = 100
)

// scale weighs the issues against each other when offers are compared.
var scale = negotiation.Scale{issuePrice: 10, issueRate: 100, issueDelay: 1000}

// propose spells terms as the negotiation takes them. A rate of 0 is every message.
func propose(price, rate float64, delay time.Duration) negotiation.Proposal {
	if rate == 0 {
		rate = everyMessage
	}
	return negotiation.Proposal{
		issuePrice: min(price, MostPrice),
		issueRate:  -min(rate, everyMessage),
		issueDelay: float64(min(delay, MostDelay)) / float64(time.Millisecond),
	}
}

// sound reports whether terms from a peer can be used.
func sound(terms negotiation.Proposal) bool {
	return len(terms) == issues && terms[issuePrice] >= 0 && terms[issuePrice] <= MostPrice &&
		terms[issueRate] < 0 && terms[issueRate] >= -everyMessage &&
		terms[issueDelay] >= 0 && terms[issueDelay] <= float64(MostDelay.Milliseconds())
}

func priceOf(terms negotiation.Proposal) float64 { return terms[issuePrice] }

func samePrice(a, b float64) bool { return math.Abs(a-b) <= priceSlack }

// tidy takes off the error that marking a price up and down has left.
func tidy(price float64) float64 {
	if rounded := math.Round(price*1e8) / 1e8; math.Abs(rounded-price) <= 1e-14*max(price, 1) {
		return rounded
	}
	return price
}

// serves reports whether terms are no worse than those needed, whatever their price.
func serves(terms, need negotiation.Proposal) bool {
	return terms[issueRate:].Satisfies(need[issueRate:])
}

func rateOf(terms negotiation.Proposal) float64 {
	if rate := -terms[issueRate]; rate < everyMessage {
		return rate
	}
	return 0
}

func delayOf(terms negotiation.Proposal) time.Duration {
	return time.Duration(terms[issueDelay] * float64(time.Millisecond)).Round(time.Microsecond)
}

func withPrice(terms negotiation.Proposal, price float64) negotiation.Proposal {
	return negotiation.Proposal{issuePrice: price, issueRate: terms[issueRate], issueDelay: terms[issueDelay]}
}

func agreed(origin string, terms negotiation.Proposal) wire.Agreed {
	return wire.Agreed{Site: origin, Rate: rateOf(terms), Delay: wire.Duration(delayOf(terms)), Price: terms[issuePrice]}
}

// limitsOf returns the best and the worst that a subscriber's terms name, for a kind of feed. Without a range it allows
// the whole delay at once, since batching is its purpose.
func limitsOf(terms wire.Terms, kind Kind) negotiation.Concession {
	if kind != Thinned {
		terms.Rate, terms.LeastRate = 0, 0
	}
	return negotiation.Concession{
		Ideal:       propose(terms.LeastPrice, terms.Rate, time.Duration(*cmp.Or(terms.LeastDelay, &terms.Delay))),
		Reservation: propose(max(terms.Price, 0), cmp.Or(terms.LeastRate, terms.Rate), time.Duration(terms.Delay)),
	}
}

// inCents is a strategy whose prices on the way are whole cents, so that what is agreed reads well.
type inCents struct{ negotiation.Concession }

// Plan implements negotiation.Strategy.
func (s inCents) Plan(progress float64) negotiation.Proposal {
	plan := s.Concession.Plan(progress)
	price, ideal, limit := plan[issuePrice], s.Ideal[issuePrice], s.Reservation[issuePrice]
	if price == ideal || price == limit {
		return plan
	}
	return withPrice(plan, min(math.Ceil(price*100)/100, max(ideal, limit)))
}

func describeIssue(terms negotiation.Proposal, issue int) string {
	switch {
	case issue == issuePrice:
		return fmt.Sprintf("price %.6g", terms[issuePrice])
	case issue == issueDelay:
		return fmt.Sprint("delay ", delayOf(terms))
	case rateOf(terms) == 0:
		return "every message"
	}
	return fmt.Sprintf("rate %.6g", rateOf(terms))
}

// shortfall names the terms that could not be met, and the offer that came closest.
func shortfall(limit, closest negotiation.Proposal) string {
	var unmet, offered []string
	for _, issue := range []int{issueRate, issueDelay, issuePrice} {
		offered = append(offered, describeIssue(closest, issue))
		if !closest[issue : issue+1].Satisfies(limit[issue : issue+1]) {
			unmet = append(unmet, describeIssue(limit, issue))
		}
	}
	return fmt.Sprintf("cannot meet %s; the closest offer is %s", strings.Join(unmet, " and "), strings.Join(offered, ", "))
}
