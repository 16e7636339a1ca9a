package history

// A Nuisance is a stuck subscriber, a costly filter or a costly tenant.
type Nuisance struct {
	What, Broker string
	// Stopped says that the broker cut it off, suspended it or set it apart, and counted that.
	Stopped bool
}

// A FloodEnd is how a flood went for its own publisher.
type FloodEnd struct {
	Site     string
	Messages int
	// Trouble is set if the publisher was disconnected, or its flush failed.
	Trouble string
}

func (r *Round) checkNuisances(found *findings) {
	for _, f := range r.Floods {
		if f.Trouble != "" && !r.disturbed(f.Site, f.Site, roundEnd) {
			found.add(PlainNATS, "the flood at %s was not just slowed: %s", f.Site, f.Trouble)
		}
	}
	for _, n := range r.Nuisances {
		if !n.Stopped {
			found.owe(NoHoldUp, "%s still serves %s", n.Broker, n.What)
		}
	}
}

// Work is what the sorters of one site counted during the round.
type Work struct {
	Site              string
	Sorted, Publishes int
	// Abandoned counts the interests whose end was lost in a fault, and which wait for their leases to run out.
	Abandoned int
	// Moves counts the times that feeds moved to another path. Each move sorts again what came both ways.
	Moves int
}

// checkWork bounds each site's work by the messages that it has a use for and the interests that they match. The site
// has many more interests, which match nothing.
func (r *Round) checkWork(found *findings) {
	for _, w := range r.Work {
		messages, matches := 0, 0
		for _, p := range r.Publishers {
			for _, m := range p.Sent {
				if p.Site == w.Site || r.wantedBeyond(p.Site, m) {
					messages++
				}
				for _, s := range r.Subscribers {
					if s.Site == w.Site && !s.Durable && s.Want.Matches(m) {
						matches++
					}
				}
			}
		}
		if w.Sorted > (1+w.Moves)*messages {
			found.add(FlatCost, "%s sorted %d times for %d messages", w.Site, w.Sorted, messages)
		}
		if w.Publishes > matches+(1+w.Abandoned)*messages { // the one is for a pinned channel
			found.add(FlatCost, "%s published %d times for %d matches", w.Site, w.Publishes, matches)
		}
	}
}

func (r *Round) wantedBeyond(site string, m Message) bool {
	for _, s := range r.Subscribers {
		if s.Site != site && s.Want.Matches(m) {
			return true
		}
	}
	return false
}

// Carried is what passed a link's sockets during the round, both ways.
type Carried struct {
	Link  string
	Bytes int
}

// checkLinks needs messages that do not compress, and are so large that a quarter more covers all else on a link.
func (r *Round) checkLinks(found *findings) {
	wanted := 0
	for _, p := range r.Publishers {
		for _, m := range p.Sent {
			if r.wantedBeyond(p.Site, m) {
				wanted += m.Size
			}
		}
	}
	for _, c := range r.Carried {
		if c.Bytes > wanted+wanted/4 {
			found.add(OncePerLink, "%s carried %d bytes, and the messages wanted at other sites have %d", c.Link, c.Bytes, wanted)
		}
	}
}

// Usage is what a broker at rest holds.
type Usage struct {
	Goroutines int
	// Heap is the bytes that survive a collection.
	Heap int
}

// CheckUsage compares what a broker holds after the run with what it held before. The slack covers the records that it
// keeps for a time, and in a cluster the clients and JetStream consumers that have moved to it.
func CheckUsage(broker string, clustered bool, before, after Usage) []Violation {
	goroutines, heap := 15, 12<<20
	if clustered {
		goroutines = 50
	}
	var found findings
	if after.Goroutines > before.Goroutines+goroutines {
		found.owe(NoLeak, "%s went from %d goroutines to %d", broker, before.Goroutines, after.Goroutines)
	}
	if after.Heap > before.Heap+before.Heap/4+heap {
		found.owe(NoLeak, "%s went from a heap of %d MiB to %d MiB", broker, before.Heap>>20, after.Heap>>20)
	}
	return found
}
