package auction

import (
	"testing"

	"github.com/coppice-mq/coppice/client"
)

// The open auctions are played out round by round, and must agree with the formulas.
func TestFormulasEqualTheRounds(t *testing.T) {
	for low := client.Credits(0); low <= 400; low += 25 {
		for middle := low; middle <= 400; middle += 25 {
			for high := middle; high <= 400; high += 25 {
				falling, rising, climbing, sinking := high, client.Credits(0), low, client.Credits(1000)
				for falling >= middle {
					falling -= step
				}
				for rising < low {
					rising += step
				}
				for climbing <= middle {
					climbing += step
				}
				for sinking > high {
					sinking -= step
				}
				got := [4]client.Credits{
					Buying(English, high, low, middle), Buying(Dutch, high, low, middle),
					Selling(English, low, high, middle), Selling(Dutch, low, high, middle),
				}
				if want := [4]client.Credits{max(falling, low), min(rising, high), min(climbing, high), max(sinking, low)}; got != want {
					t.Fatalf("prices %v, %v and %v: got %v, want %v", low, middle, high, got, want)
				}
			}
		}
	}
}
