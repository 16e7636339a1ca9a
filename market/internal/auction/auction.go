// Package auction prices the four regimes. In each the best bidder wins, and what it gets follows from its own price,
// the runner-up's and the reserve, so no round need be played out.
package auction

import "github.com/coppice-mq/coppice/client"

// The regimes, as MQL numbers them.
const (
	Sealed int8 = 1 + iota
	SecondPrice
	English
	Dutch
)

// step is how far the price moves in a round of an open auction.
const step client.Credits = 100

// Name says what a regime is called.
func Name(regime int8) string {
	switch regime {
	case SecondPrice:
		return "second-price auction"
	case English:
		return "English auction"
	case Dutch:
		return "Dutch auction"
	}
	return "sealed auction"
}

// Buying returns what a buyer pays the lowest of several asks, where lowest <= second <= ceiling.
func Buying(regime int8, ceiling, lowest, second client.Credits) client.Credits {
	switch regime {
	case SecondPrice:
		return second
	case English:
		// The price falls from the ceiling until it is under the second ask.
		return max(lowest, ceiling-step*((ceiling-second)/step+1))
	case Dutch:
		// The price rises by whole steps until it reaches the lowest ask.
		return min(ceiling, lowest+(step-lowest%step)%step)
	}
	return lowest
}

// Selling is the mirror of Buying: what the highest of several bids pays, where ask <= second <= highest.
func Selling(regime int8, ask, highest, second client.Credits) client.Credits {
	return -Buying(regime, -ask, -highest, -second)
}
