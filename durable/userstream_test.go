package durable

import "testing"

func TestCursorResumesInTheMiddleOfAMessage(t *testing.T) {
	for _, c := range []struct {
		cursor   cursor
		sequence uint64
		name     string
		covers   bool
		whole    uint64
	}{
		{cursor{Sequence: 7}, 7, "z", true, 7},
		{cursor{Sequence: 7}, 8, "a", false, 7},
		{cursor{Sequence: 7, Through: "m"}, 6, "z", true, 6},
		{cursor{Sequence: 7, Through: "m"}, 7, "m", true, 6},
		{cursor{Sequence: 7, Through: "m"}, 7, "m2", false, 6},
		{cursor{Sequence: 7, Through: "m"}, 8, "a", false, 6},
	} {
		if covers, whole := c.cursor.covers(c.sequence, c.name), c.cursor.whole(); covers != c.covers || whole != c.whole {
			t.Errorf("%+v: covers is %v and whole is %d", c, covers, whole)
		}
	}
}
