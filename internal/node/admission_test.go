package node

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestRequestsAreBoundedForEachCallerAndLeaveRoomForOthers(t *testing.T) {
	for _, size := range []int{0, 6 << 20} {
		var a admission
		var tickets []ticket
		var admitted []int
		for caller := range 6 {
			before := len(tickets)
			for held, err := a.admit(fmt.Sprint(caller), size); err == nil; held, err = a.admit(fmt.Sprint(caller), size) {
				tickets = append(tickets, held)
			}
			admitted = append(admitted, len(tickets)-before)
		}
		if want := map[int]string{0: "[32768 32768 1 1 1 1]", 6 << 20: "[11 11 1 1 1 1]"}[size]; fmt.Sprint(admitted) != want {
			t.Errorf("of %d bytes each, the callers got in %v", size, admitted)
		}
		for _, held := range tickets {
			held.leave()
		}
		if len(a.callers)+a.all.bytes+a.all.requests != 0 {
			t.Errorf("%d callers and %+v remain", len(a.callers), a.all)
		}
	}
}

func TestALargeRequestWaitsOnlyBehindItsCallersOwn(t *testing.T) {
	var a admission
	over, cancel := context.WithCancel(t.Context())
	cancel()
	own, _ := a.admit("ann", 0)
	other, _ := a.admit("bob", 0)
	done, err := own.await(t.Context(), 1<<40)
	testkit.Must(t, err)
	if own.loads[0].working.TryAcquire(1) {
		t.Error("a second large request would run beside the first")
	}
	_, err = own.await(over, slightWeight)
	testkit.Must(t, err)
	_, err = other.await(testkit.Context(t), 1<<40)
	testkit.Must(t, err)
	done()
	_, err = own.await(testkit.Context(t), 1<<40)
	testkit.Must(t, err)
}

func TestABodyThatWouldDecodeToTooMuchIsRefused(t *testing.T) {
	for body, refused := range map[string]bool{
		"[" + strings.Repeat(`{},`, mostObjects) + "{}]": true, "[" + strings.Repeat(`"",`, mostValues+1) + `""]`: true,
		`{"payload":"\"` + strings.Repeat(`{},`, mostValues+1) + `"}`: false,
	} {
		if weight, err := weigh([]byte(body)); (err != nil) != refused || !refused && weight < mostWeight {
			t.Errorf("%.20s weighs %d, %v", body, weight, err)
		}
	}
}
