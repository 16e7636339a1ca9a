package natsd

import (
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// JetStream keeps each block that it has written and read in memory for 10 s, which is gigabytes for a stream that is
// written as fast as the disk allows. A short life would cost a slow stream a read of its last block for each write. So
// blocks get one only while their stream takes busyBytes between two looks.
const (
	busyBytes = 4 << 20
	busyCache = 200 * time.Millisecond
	calmCache = 10 * time.Second
)

// limitCaches sets the life of each stream's next blocks. It takes and returns their last sequences, by name.
func (s *Server) limitCaches(before map[string]uint64) map[string]uint64 {
	now := map[string]uint64{}
	for name, stream := range s.streams() {
		store := storeOf(stream)
		mu, config := field[sync.RWMutex](store, "mu"), field[server.FileStoreConfig](store, "fcfg")
		if mu == nil || config == nil {
			continue
		}
		var state server.StreamState
		store.FastState(&state)
		now[name] = state.LastSeq
		life := calmCache
		if last, known := before[name]; known && state.Msgs > 0 && state.LastSeq > last && (state.LastSeq-last)*(state.Bytes/state.Msgs) >= busyBytes {
			life = busyCache
		}
		mu.Lock()
		if config.CacheExpire != life {
			config.CacheExpire = life
		}
		mu.Unlock()
	}
	return now
}
