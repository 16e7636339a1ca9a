package reflection

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestAGuardPassesEachMessageOnceAndEndsWhenIdle(t *testing.T) {
	others := goleak.IgnoreCurrent()
	var g guard
	g.timeout.Store(int64(testkit.Patience))
	calls, refusal := 0, errors.New("no")
	intercept := func(m *filter.Message) error {
		calls++
		m.Payload = []byte(m.Subject)
		return refusal
	}
	for range 2 {
		var callers sync.WaitGroup
		for caller := range 4 {
			callers.Go(func() {
				for i := range 500 {
					m := filter.Message{Subject: fmt.Sprint(caller, ".", i)}
					if hung, err := g.pass(&m, intercept); hung || !errors.Is(err, refusal) || string(m.Payload) != m.Subject {
						t.Errorf("%s became %q: hung %v, error %v", m.Subject, m.Payload, hung, err)
						return
					}
				}
			})
		}
		callers.Wait()
		testkit.Eventually(t, "the end of the guard's goroutines", func() bool { return goleak.Find(others) == nil })
	}
	if calls != 4000 {
		t.Errorf("the interceptor was called %d times", calls)
	}
}

func TestAGuardLeavesAHungCallBehind(t *testing.T) {
	others := goleak.IgnoreCurrent()
	var g guard
	g.timeout.Store(int64(time.Millisecond))
	release, seen := make(chan struct{}), make(chan string, 1)
	intercept := func(m *filter.Message) error {
		m.Subject = "early"
		<-release
		m.Subject = "late"
		seen <- string(m.Header) + string(m.Payload)
		return errors.New("late")
	}
	buffer := []byte("mine")
	messages := []filter.Message{{Subject: "sent", Header: buffer[:2], Payload: buffer[2:]}, {Subject: "sent"}}
	for i := range messages {
		if hung, err := g.pass(&messages[i], intercept); !hung || err != nil {
			t.Errorf("message %d: hung %v, error %v", i, hung, err)
		}
	}
	copy(buffer, "next")
	close(release)
	if got := <-seen; got != "mine" {
		t.Errorf("the call woke to find %q", got)
	}
	testkit.Eventually(t, "the end of the guard's goroutines", func() bool { return goleak.Find(others) == nil })
	if messages[0].Subject != "sent" || messages[1].Subject != "sent" {
		t.Errorf("the messages became %+v", messages)
	}
}

func BenchmarkGuard(b *testing.B) {
	var g guard
	g.timeout.Store(int64(time.Minute))
	var m filter.Message
	for b.Loop() {
		if hung, err := g.pass(&m, func(*filter.Message) error { return nil }); hung || err != nil {
			b.Fatal(hung, err)
		}
	}
}
