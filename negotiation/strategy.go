package negotiation

import "math"

// A Strategy is how a party gives ground.
type Strategy interface {
	// Plan returns the least that the party will settle for, as progress runs
	// from 0, at the start, to 1, when it must have conceded all that it will.
	Plan(progress float64) Proposal
}

// Concession is Faratin's time-dependent tactic: it moves from the ideal to
// the reservation values as the deadline nears.
type Concession struct {
	Ideal, Reservation Proposal
	// Beta above 1 concedes early, and below 1 late. 0 means 1, a steady pace.
	Beta float64
}

// Plan implements Strategy.
func (c Concession) Plan(progress float64) Proposal {
	if progress >= 1 {
		return c.Reservation
	}
	if c.Beta != 0 {
		progress = math.Pow(progress, 1/c.Beta)
	}
	return c.Ideal.each(func(i int) float64 { return c.Ideal[i] + progress*(c.Reservation[i]-c.Ideal[i]) })
}

// Utility scores terms from 0, at the reservation values, to 1, at the ideal.
func (c Concession) Utility(terms Proposal) float64 {
	var sum float64
	for i, value := range terms {
		if span := c.Ideal[i] - c.Reservation[i]; span != 0 {
			sum += min(max((value-c.Reservation[i])/span, 0), 1)
		} else if value == c.Ideal[i] {
			sum++
		}
	}
	return sum / float64(len(terms))
}
