package client

import (
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

// Rate thins the subscription to at most so many messages a second, keeping the latest. Another site may offer less,
// down to least; 0 there means no less than most.
func Rate(least, most float64) Option {
	return func(s *Subscription) { s.request.LeastRate, s.request.Rate = least, most }
}

// Per applies the Rate to each combination of these fields' values, so that the latest message of each arrives.
func Per(fields ...string) Option {
	return func(s *Subscription) { s.request.Per = append(s.request.Per, fields...) }
}

// Delay lets the links between sites hold a message for this long in all, to batch and compress it.
func Delay(most time.Duration) Option {
	return func(s *Subscription) { s.request.Delay = wire.Duration(most) }
}

// Price is the most credits an hour that the subscription will pay another site.
func Price(most float64) Option { return func(s *Subscription) { s.request.Price = most } }

// LeastDelay makes the Delay a range: the subscription gets the shortest, down to least, that its Price allows.
func LeastDelay(least time.Duration) Option {
	return func(s *Subscription) { s.request.LeastDelay = new(wire.Duration(least)) }
}

// LeastPrice makes the Price a range: one up to least is taken at once, and only a higher one is bargained down.
func LeastPrice(least float64) Option { return func(s *Subscription) { s.request.LeastPrice = least } }

// Agreed is the terms on which one other site's messages arrive.
type Agreed struct {
	Site  string   `json:"site"`
	Rate  float64  `json:"rate,omitempty"`
	Delay Duration `json:"delay,omitempty"`
	Price float64  `json:"price,omitempty"`
	// Bound, if set, is a filter beyond which that site's messages do not come.
	Bound string `json:"bound,omitempty"`
}

// Agreed returns the terms that now hold with each other site.
func (s *Subscription) Agreed() []Agreed {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	var all []Agreed
	for _, terms := range s.declared.Agreed {
		all = append(all, Agreed{Site: terms.Site, Rate: terms.Rate, Delay: Duration(terms.Delay), Price: terms.Price, Bound: terms.Bound})
	}
	return all
}
