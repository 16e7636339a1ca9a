package sorter

import "fmt"

// SetSources replaces the sources of a sorter that has an inbox.
func (s *Sorter) SetSources(sources []string) {
	s.lock()
	defer s.unlock()
	for i := range s.config.Sources {
		s.out.buffer = fmt.Appendf(s.out.buffer, "UNSUB %d\r\n", sidSources+i)
	}
	s.config.Sources = sources
	for i, subject := range sources {
		s.out.buffer = fmt.Appendf(s.out.buffer, "SUB %s %d\r\n", subject, sidSources+i)
	}
}
