package wire

// Terms are what a subscriber will accept. The zero value asks for everything, at once.
type Terms struct {
	// Rate is the most messages a second, or 0 for all of them.
	Rate float64 `json:"rate,omitempty"`
	// LeastRate is the lowest rate to settle for with another site. 0 means Rate.
	LeastRate float64 `json:"least_rate,omitempty"`
	// Per names the fields that make a key. Rate then applies to each key, and the latest message of each arrives.
	Per []string `json:"per,omitempty"`
	// Delay is the longest that links may hold a message, end to end.
	Delay Duration `json:"delay,omitempty"`
	// LeastDelay, if set, is the delay to ask for first. A longer one, up to Delay, is taken if the price allows no better.
	LeastDelay *Duration `json:"least_delay,omitempty"`
	// Price is the most credits an hour. One up to LeastPrice is taken at once, and a higher one is bargained down.
	Price      float64 `json:"price,omitempty"`
	LeastPrice float64 `json:"least_price,omitempty"`
}

// Agreed is the terms on which one other site's messages arrive.
type Agreed struct {
	Site  string   `json:"site"`
	Rate  float64  `json:"rate,omitempty"`
	Delay Duration `json:"delay,omitempty"`
	Price float64  `json:"price,omitempty"`
	// Bound, if set, is a filter beyond which that site's messages do not come.
	Bound string `json:"bound,omitempty"`
}
