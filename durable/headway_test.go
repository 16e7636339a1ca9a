package durable

import (
	"testing"
	"time"
)

// floodHeadway offers lots of 50 messages for ten seconds, to a live reader that takes so long over each, or gets none if that is 0.
func floodHeadway(cost time.Duration) (admitted, mostWaiting int) {
	var h headway
	var began, due time.Time
	waiting, inHand, start := 0, 0, time.Unix(1e9, 0)
	for now := start; now.Sub(start) < 10*time.Second; now = now.Add(time.Millisecond) {
		if inHand > 0 && !now.Before(due) {
			h.endBatch(began, now, began.Add(-time.Second), inHand)
			waiting, inHand = waiting-inHand, 0
		}
		if inHand == 0 && waiting > 0 && cost > 0 {
			inHand, began, due = waiting, now, now.Add(time.Duration(waiting)*cost)
			h.beginBatch()
		}
		if h.admit(now, 50, false) {
			admitted, waiting = admitted+50, waiting+50
		}
		mostWaiting = max(mostWaiting, waiting)
	}
	return admitted, mostWaiting
}

func TestStoringKeepsJustAheadOfTheLiveReader(t *testing.T) {
	const offered = 500_000
	if admitted, _ := floodHeadway(time.Microsecond); admitted != offered {
		t.Errorf("a fast reader let %d of %d in", admitted, offered)
	}
	if admitted, waiting := floodHeadway(200 * time.Microsecond); admitted < 45_000 || waiting > 1000 {
		t.Errorf("a reader that sorts 50,000 let %d in, and up to %d waited", admitted, waiting)
	}
	if admitted, _ := floodHeadway(0); admitted < offered*3/4 {
		t.Errorf("of %d repeats, which the reader never gets, %d were let in", offered, admitted)
	}
}
