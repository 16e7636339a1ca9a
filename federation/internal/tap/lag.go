package tap

// Lose implements interest.Sink.
func (s *sender) Lose(_ string, count uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsent += count
}
