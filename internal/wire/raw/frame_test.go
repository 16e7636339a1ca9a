package raw

import (
	"fmt"
	"testing"
)

func TestFramesOfClientsAndLeafNodesAreReadWholeOrNotAtAll(t *testing.T) {
	for _, c := range []struct {
		leaf       bool
		text, want string
	}{
		{false, "MSG in 0 2\r\nhi\r\n", "1 0 in||||hi"},
		{false, "MSG in 17 r 0\r\n\r\n", "1 17 in|r|||"},
		{false, "HMSG in 2 r 3 5\r\nHDRhi\r\n", "1 2 in|r||HDR|hi"},
		{false, "PONG\r\n", "3 0 ||||"},
		{true, "LMSG in 1\r\n\n\r\n", "1 0 in||||\n"},
		{true, "LMSG in + 2\r\nhi\r\n", "1 0 in|+|||hi"},
		{true, "LMSG in 7 2\r\nhi\r\n", "1 0 in|7|||hi"},
		{true, "HMSG in + r a b 3 5\r\nHDRhi\r\n", "1 0 in|r|a b|HDR|hi"},
		{true, "LMSG in | a 2\r\nhi\r\n", "1 0 in||a||hi"},
		{true, "LS+ a.>\r\n", "5 0 a.>||||"},
		{true, "LS+ a workers 3\r\n", "5 0 a||workers||"},
		{true, "LS- a workers\r\n", "6 0 a||workers||"},
	} {
		var f Frame
		n, err := f.Parse([]byte(c.text+"PONG\r\n"), c.leaf)
		got := fmt.Sprintf("%d %d %s|%s|%s|%s|%s", f.Verb, f.Subscription, f.Subject, f.Reply, f.Queues, f.Header, f.Payload)
		if err != nil || n != len(c.text) || got != c.want {
			t.Errorf("%q: got %q, %d, %v", c.text, got, n, err)
		}
		for cut := range len(c.text) {
			if n, err := f.Parse([]byte(c.text[:cut]), c.leaf); err != nil || n <= cut || n > len(c.text) {
				t.Errorf("%q cut at %d: needs %d, %v", c.text, cut, n, err)
			}
		}
	}
}
