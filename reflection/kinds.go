package reflection

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/coppice-mq/coppice/filter"
)

const (
	maxKinds = 8
	// A kind keeps its latest samples, up to either bound.
	kindSamples = 512
	kindBytes   = 3 << 20
	// probes is how many of a round's samples are read while no kind is short of them.
	probes = 16
	// readRate bounds the bytes of samples that are read each second, once readBurst is spent.
	readRate  = 64 << 10
	readBurst = 16 << 20
)

// A kind is the messages that have much the same fields at their top.
type kind struct {
	names    map[string]bool
	messages []filter.Message
	bytes    int
	seen     time.Time
	// full says that it has had more messages than it keeps.
	full bool
}

// kinds keeps a sample of each kind of message, so that a flood of one does not wash out what is known of the others.
type kinds struct {
	all     []*kind
	sampled uint64
	reading *rate.Limiter
}

// take reads the samples that are new, and forgets the kinds that have been silent for too long.
func (ks *kinds) take(v *View, forgetAfter time.Duration) {
	if ks.reading == nil {
		ks.reading = rate.NewLimiter(readRate, readBurst)
	}
	samples, wanted := v.newest(ks.sampled), probes
	ks.sampled = v.Sampled
	for i := len(samples) - 1; i >= 0 && wanted > 0; i-- {
		m := samples[i]
		if !ks.reading.AllowN(v.Now, len(m.Header)+len(m.Payload)) {
			break
		}
		k := ks.kindOf(topNames(v.messages, m.Message))
		if wanted--; !k.full {
			wanted = 4 * probes
		}
		k.add(m)
	}
	ks.all = slices.DeleteFunc(ks.all, func(k *kind) bool { return v.Now.Sub(k.seen) >= forgetAfter })
}

func topNames(limits filter.Limits, m filter.Message) map[string]bool {
	const mostNames = 256
	names := map[string]bool{}
	_ = limits.Walk(m, func(field filter.Field, _ filter.Value) { // what was sorted can be read
		name := field.String()
		if end := strings.IndexAny(name, ".["); end > 0 {
			name = name[:end]
		}
		if !strings.HasPrefix(name, "$") && len(names) < mostNames {
			names[name] = true
		}
	})
	return names
}

// kindOf returns the kind with which a message shares a third of its names, or of the kind's. Failing that it makes one,
// in the place of the smallest if there are too many.
func (ks *kinds) kindOf(names map[string]bool) *kind {
	for _, k := range ks.all {
		shared := 0
		for name := range names {
			if k.names[name] {
				shared++
			}
		}
		if len(names)+len(k.names) == 0 || shared > 0 && 3*shared >= min(len(names), len(k.names)) {
			return k
		}
	}
	if len(ks.all) == maxKinds {
		smallest := slices.MinFunc(ks.all, func(a, b *kind) int { return len(a.messages) - len(b.messages) })
		ks.all = slices.DeleteFunc(ks.all, func(k *kind) bool { return k == smallest })
	}
	ks.all = append(ks.all, &kind{names: names})
	return ks.all[len(ks.all)-1]
}

func (k *kind) add(sample Sample) {
	k.messages, k.bytes = append(k.messages, sample.Message), k.bytes+len(sample.Header)+len(sample.Payload)
	if sample.At.After(k.seen) {
		k.seen = sample.At
	}
	for len(k.messages) > kindSamples || k.bytes > kindBytes && len(k.messages) > 1 {
		k.bytes -= len(k.messages[0].Header) + len(k.messages[0].Payload)
		k.messages[0] = filter.Message{}
		k.messages, k.full = k.messages[1:], true
	}
}

// size returns the number of samples kept, and a figure that changes when a kind comes, goes or doubles.
func (ks *kinds) size(least int) (samples, scale int) {
	for _, k := range ks.all {
		samples += len(k.messages)
		for n := len(k.messages); n >= least; n /= 2 {
			scale++
		}
	}
	return samples, scale
}
