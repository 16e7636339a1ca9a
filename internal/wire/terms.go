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
	// Price is the most credits an hour.
	Price float64 `json:"price,omitempty"`
}

// Agreed is the terms on which one other site's messages arrive.
type Agreed struct {
	Site  string   `json:"site"`
	Rate  float64  `json:"rate,omitempty"`
	Delay Duration `json:"delay,omitempty"`
	Price float64  `json:"price,omitempty"`
}
