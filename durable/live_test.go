package durable

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/node"
)

func TestALiveReaderSkipsOnlyWhatWasStoredBeforeItsNodeStarted(t *testing.T) {
	started := time.Now()
	f := &liveReader{service: &service{node: &node.Node{Kernel: node.Kernel{Started: started}}}, backlog: 10}
	for _, c := range []struct {
		name     string
		sequence uint64
		after    time.Duration
		skipped  bool
	}{
		{"from before, on a copy that lagged", 10, -time.Second, true},
		{"published while the node was starting", 10, time.Second, false},
		{"new, under a leader whose clock is slow", 11, -time.Second, false},
	} {
		reply := fmt.Sprintf("$JS.ACK.S.c.1.%d.1.%d.0", c.sequence, started.Add(c.after).UnixNano())
		if got := f.predates(stored{c.sequence, &nats.Msg{Reply: reply}}); got != c.skipped {
			t.Errorf("%s: skipped is %v", c.name, got)
		}
	}
}
