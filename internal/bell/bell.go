// Package bell wakes a goroutine that waits on a channel with room for one.
package bell

// Ring wakes whoever waits on c, now or next. It never blocks: rings that have not been answered count as one.
func Ring(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
