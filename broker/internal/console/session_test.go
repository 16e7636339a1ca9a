package console

import (
	"net/http"
	"testing"
	"time"
)

func TestSessionsLapseAndAreBoundedForEachUser(t *testing.T) {
	all, now := newSessions("node"), time.Now()
	holds := func(value string) bool {
		r := &http.Request{Header: http.Header{}}
		r.AddCookie(all.cookie(r, value))
		return all.find(r, now) != ""
	}
	other, idle, used := all.start("bob", "b", now), all.start("ann", "a", now), all.start("ann", "a", now)
	for range sessionsEach {
		now = now.Add(time.Second)
		holds(used)
		all.start("ann", "a", now)
	}
	if !holds(other) || holds(idle) || !holds(used) || holds("") || len(all.open) != sessionsEach+1 {
		t.Errorf("of %d sessions, another's holds: %t; an idle one: %t; one in use: %t", len(all.open), holds(other), holds(idle), holds(used))
	}
	if now = now.Add(sessionIdle + time.Second); holds(used) {
		t.Error("a session outlasted its time")
	}
}
