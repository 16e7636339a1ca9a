package natsd

import (
	"slices"
	"sync"
)

// endFlushers ends the goroutine that saves each consumer's state, just before the server stops. The server stops its
// consumers in turn, and sleeps 10 ms for each such goroutine that it has to end itself. It still saves what is unsaved.
func (s *Server) endFlushers() (ended int) {
	for _, stream := range s.streams() {
		store := storeOf(stream)
		if store == nil {
			continue
		}
		for _, consumer := range slices.Collect(store.Consumers()) {
			mu, quit := field[sync.Mutex](consumer, "mu"), field[chan struct{}](consumer, "qch")
			if mu == nil || quit == nil {
				continue // it is kept in memory
			}
			mu.Lock()
			if *quit != nil {
				close(*quit)
				*quit = nil
				ended++
			}
			mu.Unlock()
		}
	}
	return ended
}
