package natsd

// Pending returns the most bytes that the server holds for a subscriber of just this subject, and whether any is beyond a route.
func (s *Server) Pending(subject string) (bytes int64, routed bool) {
	for _, sub := range s.Subscribers(subject) {
		lock := clientLock.of(sub.client)
		lock.RLock()
		bytes, routed = max(bytes, *clientPending.of(sub.client)), routed || sub.Way == ByRoute
		lock.RUnlock()
	}
	return bytes, routed
}
