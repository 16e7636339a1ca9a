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
)

// traffic is what has been learned from the samples of a space.
type traffic struct {
	// drawing lets one draw run at a time, and guards the budgets and the unknowns.
	drawing     sync.Mutex
	extraDraws  budget
	cataloguing budget
	unknowns    unknowns

	mu        sync.Mutex
	samples   []Sample // never changed in place
	sampled   uint64
	catalogue *seen.Catalogue
	bounded   map[string]boundedCatalogue

	newcomersMu sync.Mutex
	newcomers   map[string]bool
	arrived     chan struct{}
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
	t.newcomersMu.Lock()
	defer t.newcomersMu.Unlock()
	if t.newcomers == nil {
		t.newcomers = map[string]bool{}
	}
	if len(t.newcomers) < maxNewcomers {
		t.newcomers[id] = true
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
	t.newcomersMu.Lock()
	newcomers := t.newcomers
	t.newcomers = nil
	t.newcomersMu.Unlock()
	messages, of := sp.sorter.Samples()
	if len(messages) > 0 {
		rand.Shuffle(len(messages), func(i, j int) { messages[i], messages[j] = messages[j], messages[i] }) // any first few are a sample too
		t.learn(messages, of)
		sp.rates.offer(messages, of)
	}
	sp.countUnknown(messages, of, newcomers)
	return len(messages)
}

// learn keeps messages that stand for so many, and catalogues as many as there is time for. It needs t.drawing.
func (t *traffic) learn(messages []filter.Message, of uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, weight := time.Now(), float64(of)/float64(len(messages))
	samples := slices.Grow(slices.Clip(t.samples), len(messages))
	for _, m := range messages {
		samples = append(samples, Sample{Message: m, At: now, Weight: weight})
	}
	first, bytes := len(samples), 0
	for ; first > 0 && len(samples)-first < maxSamples && bytes < maxSampleBytes; first-- {
		bytes += len(samples[first-1].Header) + len(samples[first-1].Payload)
	}
	t.samples, t.sampled = slices.Clone(samples[first:]), t.sampled+uint64(len(messages))

	allowed := t.cataloguing.available(200, 200*time.Millisecond)
	for i := 0; i < len(messages) && time.Since(now) < allowed; i++ {
		t.catalogue.Add(messages[i], weight)
	}
	t.cataloguing.spend(time.Since(now))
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
	return slices.DeleteFunc(slices.Clone(samples), func(sample Sample) bool {
		matches, _ := bound.Match(sample.Message) // an error is no match
		return !matches
	})
}

// A boundedCatalogue is made afresh from the samples that match a bound, so it can tell of nothing beyond.
type boundedCatalogue struct {
	*seen.Catalogue
	sampled uint64
	expires time.Time
}

// consult calls use with the catalogue that a caller with the given bound, or none, may see.
func (sp *space) consult(bound *filter.Filter, use func(*seen.Catalogue)) {
	const maxBounds = 32
	t := &sp.traffic
	t.mu.Lock()
	defer t.mu.Unlock()
	if bound == nil {
		use(t.catalogue)
		return
	}
	c, found := t.bounded[bound.String()]
	if now := time.Now(); !found || c.sampled != t.sampled && now.After(c.expires) {
		c = boundedCatalogue{Catalogue: seen.New(sp.node.Limits), sampled: t.sampled}
		for _, sample := range within(bound, t.samples) {
			c.Add(sample.Message, 1)
		}
		if c.Sampled > 0 {
			c.expires = now.Add(min(thrift*time.Since(now), longestRest))
		}
		if t.bounded == nil || len(t.bounded) >= maxBounds {
			t.bounded = map[string]boundedCatalogue{}
		}
		t.bounded[bound.String()] = c
	}
	use(c.Catalogue)
}
