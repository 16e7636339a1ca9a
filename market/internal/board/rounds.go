package board

// mostAbroad bounds the standing requests that visit other sites at once.
const mostAbroad = 1000

// A round sends each standing request to the other sites again, some at a time, after their offers have changed.
type round struct {
	// after is the last task that the round has passed, or nil between rounds. again asks for another.
	after *Task
	again bool
}

// News returns a number that changes whenever an offer here may suit a request that it did not suit before.
func (b *Board) News() int64 { return b.news }

// Rouse notes that the News of another site has changed.
func (b *Board) Rouse() { b.round.again = true }

// Beat does what the clock asks for, and moves the round on.
func (b *Board) Beat() {
	b.Tick()
	b.continueRound()
}

func (b *Board) continueRound() {
	if b.round.after == nil && b.round.again {
		b.round = round{after: &Task{}}
	}
	if b.round.after == nil || b.abroad >= mostAbroad {
		return
	}
	from, passed := b.round.after, 0
	b.round.after = nil
	var here []*Task
	b.byAge.AscendGreaterOrEqual(from, func(t *Task) bool {
		passed++
		if b.abroad >= mostAbroad || passed > 10*mostAbroad {
			b.round.after = t
			return false
		}
		switch {
		case t.Attended || t.Circle: // Its owner sends it again.
		case t.roaming:
			t.stale = true
		case t.Terms.AllSellers: // It buys here at once if the last link has gone.
			here = append(here, t)
		default:
			b.roam(t)
		}
		return true
	})
	b.giveTurns(here)
}
