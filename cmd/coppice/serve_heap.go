package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"

	"github.com/coppice-mq/coppice/internal/loop"
)

// paceCollector gives a busy broker with a small heap more room between collections. By default Go would collect it many
// times a second, and each collection takes a core from the messages. An idle broker stays small. A large heap, which is mostly
// views and interests that stay, grows by half and does not double. GOGC or GOMEMLIMIT turns all this off.
func paceCollector(ctx context.Context) {
	const room, large, busyCycles, calmBeats = 64 << 20, 256 << 20, 2, 40
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	defer debug.SetGCPercent(100)
	samples := []metrics.Sample{{Name: "/gc/cycles/automatic:gc-cycles"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(samples)
	for percent, calm := 100, calmBeats; loop.Rest(ctx, loop.UntilBeat(loop.IdleBeat)); {
		before := samples[0].Value.Uint64()
		metrics.Read(samples)
		if cycles := samples[0].Value.Uint64() - before; cycles >= busyCycles || cycles > 0 && percent > 100 {
			calm = 0
		}
		wanted := 100
		if calm++; calm < calmBeats {
			wanted = max(100, int(100*room/max(samples[1].Value.Uint64(), 4<<20))) //nolint:gosec // at most 1,600
		}
		if samples[1].Value.Uint64() > large {
			wanted = 50
		}
		if wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
}
