package reflection

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/seen"
)

const (
	maxSamples     = 1024
	maxSampleBytes = 8 << 20
	// drawEvery is how often the sorter is asked for samples when nobody is asking about them.
	drawEvery = 500 * time.Millisecond
	// maxNewcomers bounds the interests that are known to be younger than the samples waiting in the sorter.
	maxNewcomers = 4096
	// maxUncounted bounds the batches that wait for their unknowns to be counted. A later one then stands for two.
	maxUncounted = 8
	// longestCataloguing is how long one draw may take over the catalogue. A declaration may be waiting for it.
	longestCataloguing = 50 * time.Millisecond
)

// traffic is what has been learned from the samples of a space.
type traffic struct {
	// drawing lets one draw run at a time, and guards the budgets and the catalogue.
	drawing     sync.Mutex
	extraDraws  budget
	cataloguing budget
	catalogue   *seen.Catalogue
	// unknowns belongs to observe.
	unknowns unknowns

	mu      sync.Mutex
	samples []Sample // never changed in place
	sampled uint64
	// known is a copy of the catalogue, or nil if that has changed since. Requests read it with no lock.
	known   *seen.Catalogue
	bounded map[string]boundedCatalogue
	// draws counts them, and uncounted are those whose unknowns have yet to be counted.
	draws     uint64
	uncounted []batch
	// newcomers holds the count of draws when each interest began.
	newcomers map[string]uint64
	// arrived is rung for a newcomer, and drawn for a batch.
	arrived, drawn chan struct{}
}

// A budget hands out a share of the time that passes, and saves up a little.
type budget struct {
	left time.Duration
	at   time.Time
}

// available returns the time that may be spent now, at 1 part in every share and with at most saved in hand.
func (b *budget) available(share int, saved time.Duration) time.Duration {
	now := time.Now()
	b.left, b.at = min(b.left+now.Sub(b.at)/time.Duration(share), saved), now
	return b.left
}

func (b *budget) spend(long time.Duration) { b.left -= long }

// welcome notes an interest that has just begun, and asks for a draw, so that it is not charged with earlier messages.
func (t *traffic) welcome(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.newcomers == nil {
		t.newcomers = map[string]uint64{}
	}
	if len(t.newcomers) < maxNewcomers {
		t.newcomers[id] = t.draws
	}
	loop.Ring(t.arrived)
}

func (sp *space) observe(ctx context.Context) {
	due := time.NewTimer(drawEvery)
	defer due.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-sp.traffic.arrived:
			sp.drawSoon()
		case <-sp.traffic.drawn:
			sp.countUnknowns()
		case <-due.C:
			sp.traffic.drawing.Lock()
			sp.draw()
			sp.traffic.drawing.Unlock()
			sp.measure()
			sp.logProblems()
			// Rates are taken between two rounds, so these must not come close together.
			due.Reset(drawEvery - loop.IdleBeat + loop.UntilBeat(loop.IdleBeat))
		}
	}
}

// drawSoon draws now, for someone who wants the latest, unless that has been done a lot lately. Each draw makes the
// sorter copy a new batch of messages.
func (sp *space) drawSoon() {
	const drawCost, drawsInHand = 250 * time.Millisecond, 8
	t := &sp.traffic
	t.drawing.Lock()
	defer t.drawing.Unlock()
	if t.extraDraws.available(1, drawsInHand*drawCost) > 0 {
		t.extraDraws.spend(drawCost * time.Duration(sp.draw()) / (maxSamples / 2))
	}
}

// draw takes the sorter's samples, and returns how many there were.
func (sp *space) draw() int {
	t := &sp.traffic
	t.mu.Lock()
	t.draws++
	number := t.draws
	t.mu.Unlock()
	messages, of := sp.sorter.Samples()
	if len(messages) > 0 {
		rand.Shuffle(len(messages), func(i, j int) { messages[i], messages[j] = messages[j], messages[i] }) // any first few are a sample too
		t.learn(messages, of)
		sp.rates.offer(messages, of)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if last := len(t.uncounted) - 1; last >= 0 && (len(t.uncounted[last].messages) == 0 || last >= maxUncounted) {
		of, t.uncounted = of+t.uncounted[last].of, t.uncounted[:last]
	}
	t.uncounted = append(t.uncounted, batch{number, messages, of})
	loop.Ring(t.drawn)
	return len(messages)
}

// learn keeps messages that stand for so many, and catalogues as many as there is time for. It needs t.drawing.
func (t *traffic) learn(messages []filter.Message, of uint64) {
	now, weight := time.Now(), float64(of)/float64(len(messages))
	allowed := min(t.cataloguing.available(200, 200*time.Millisecond), longestCataloguing)
	for i := 0; i < len(messages) && time.Since(now) < allowed; i++ {
		t.catalogue.Add(messages[i], weight)
	}
	t.cataloguing.spend(time.Since(now))

	t.mu.Lock()
	defer t.mu.Unlock()
	samples := slices.Grow(slices.Clip(t.samples), len(messages))
	for _, m := range messages {
		samples = append(samples, Sample{Message: m, At: now, Weight: weight})
	}
	first, bytes := len(samples), 0
	for ; first > 0 && len(samples)-first < maxSamples && bytes < maxSampleBytes; first-- {
		bytes += len(samples[first-1].Header) + len(samples[first-1].Payload)
	}
	t.samples, t.sampled = slices.Clone(samples[first:]), t.sampled+uint64(len(messages))
	t.known = nil
}

// flowing reports whether a sample has been drawn within a time.
func (t *traffic) flowing(within time.Duration) bool {
	samples, _ := t.latest()
	return len(samples) > 0 && time.Since(samples[len(samples)-1].At) < within
}

func (t *traffic) latest() ([]Sample, uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.samples, t.sampled
}

// within returns the samples that a caller with the given bound, or none, may know of.
func within(bound *filter.Filter, samples []Sample) []Sample {
	if bound == nil {
		return samples
	}
	const longest = 250 * time.Millisecond
	began := time.Now()
	return slices.DeleteFunc(slices.Clone(samples), func(sample Sample) bool {
		if time.Since(began) > longest {
			return true
		}
		truth, _ := bound.Truth(sample.Message) // an error is no match
		return truth != filter.True
	})
}

// A boundedCatalogue is made afresh from the samples that match a bound, so it can tell of nothing beyond.
type boundedCatalogue struct {
	*seen.Catalogue
	sampled uint64
	expires time.Time
}

// catalogue returns the one that a caller with the given bound, or none, may see. It must not be changed.
func (sp *space) catalogue(bound *filter.Filter) *seen.Catalogue {
	const maxBounds = 32
	t := &sp.traffic
	if bound == nil {
		return t.snapshot()
	}
	t.mu.Lock()
	c, found := t.bounded[bound.String()]
	samples, sampled, now := t.samples, t.sampled, time.Now()
	t.mu.Unlock()
	if found && (c.sampled == sampled || now.Before(c.expires)) {
		return c.Catalogue
	}
	c = boundedCatalogue{Catalogue: seen.New(sp.node.Limits), sampled: sampled}
	for _, sample := range within(bound, samples) {
		c.Add(sample.Message, 1)
	}
	if c.Sampled > 0 {
		c.expires = now.Add(min(thrift*time.Since(now), longestRest))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bounded == nil || len(t.bounded) >= maxBounds {
		t.bounded = map[string]boundedCatalogue{}
	}
	t.bounded[bound.String()] = c
	return c.Catalogue
}

func (t *traffic) snapshot() *seen.Catalogue {
	t.mu.Lock()
	known := t.known
	t.mu.Unlock()
	if known != nil {
		return known
	}
	t.drawing.Lock()
	defer t.drawing.Unlock()
	known = t.catalogue.Clone()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.known = known
	return known
}
