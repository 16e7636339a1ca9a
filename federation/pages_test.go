package federation

import "testing"

func TestAReminderRestoresAPullThatALateOneReplaced(t *testing.T) {
	direct, slow, r := new(peer), new(peer), new(relayedPull)
	for _, step := range []struct {
		name     string
		ask      pull
		from     *peer
		answered bool
	}{
		{"a pull on the new path", pull{ID: 2}, direct, true},
		{"its reminder", pull{ID: 2, Reminder: true}, direct, false},
		{"the pull before it, late on the old path", pull{ID: 1}, slow, true},
		{"the next reminder", pull{ID: 2, Reminder: true}, direct, true},
		{"a reminder that a relay sends another way", pull{ID: 2, Reminder: true}, slow, true},
		{"a relay's repeat, having lost the page", pull{ID: 2}, slow, true},
	} {
		if got := r.hold(step.ask, step.from, nil); got != step.answered || r.ID != step.ask.ID || r.from != step.from || r.Reminder {
			t.Errorf("%s: to be answered is %v, and %+v is held", step.name, got, r.pull)
		}
	}
}
