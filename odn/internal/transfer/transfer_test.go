package transfer

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coppice-mq/coppice/internal/object"
)

// A path is a link in virtual time: pieces take turns at its rate, and it is cut after limit bytes.
type path struct {
	roundTrip   time.Duration
	rate, limit int

	mu                sync.Mutex
	source, stored    map[object.Ref][]byte
	free              time.Time
	carried, sinceCut int
	worstWait         time.Duration
}

func (p *path) job(chunks, size int) Job {
	job := Job{Ask: p.ask}
	p.source, p.stored = map[object.Ref][]byte{}, map[object.Ref][]byte{}
	for i := range chunks {
		data := make([]byte, size+i)
		_, _ = rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(data)
		job.Chunks = append(job.Chunks, object.RefOf(data))
		p.source[job.Chunks[i]] = data
	}
	job.Has = func(ref object.Ref) bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.stored[ref] != nil
	}
	job.Store = func(ref object.Ref, data []byte) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.stored[ref] = data; !bytes.Equal(data, p.source[ref]) {
			return errors.New("stored the wrong bytes")
		}
		return nil
	}
	return job
}

func (p *path) ask(_ context.Context, ref object.Ref, offset, size int) ([]byte, error) {
	p.mu.Lock()
	wait := max(0, time.Until(p.free)) + time.Duration(size)*time.Second/time.Duration(p.rate)
	p.free, p.worstWait = time.Now().Add(wait), max(p.worstWait, wait)
	p.sinceCut += size
	cut := p.limit > 0 && p.sinceCut > p.limit
	if !cut {
		p.carried += size
	}
	p.mu.Unlock()
	if time.Sleep(wait + p.roundTrip); cut {
		return nil, ErrCut
	}
	return p.source[ref][offset : offset+size], nil
}

func TestLongPathIsFilledWithoutALongQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &path{roundTrip: 2 * time.Second, rate: 200 << 10}
		began := time.Now()
		if err := NewFetcher().Fetch(t.Context(), p.job(64, 256<<10)); err != nil || len(p.stored) != 64 {
			t.Fatalf("stored %d chunks: %v", len(p.stored), err)
		}
		if least := time.Duration(p.carried/p.rate) * time.Second; time.Since(began) > least*12/10 || p.worstWait > 3*p.roundTrip {
			t.Fatalf("took %v where the rate allows %v, and queued for up to %v", time.Since(began), least, p.worstWait)
		}
	})
}

func TestPiecesShrinkUntilTheyFitBetweenCuts(t *testing.T) {
	for _, limit := range []int{100 << 10, 10 << 10} {
		synctest.Test(t, func(t *testing.T) {
			p, f := &path{roundTrip: 2 * time.Second, rate: 1 << 20, limit: limit}, NewFetcher()
			job, cuts := p.job(2, 500<<10), 0
			for err := f.Fetch(t.Context(), job); err != nil; err = f.Fetch(t.Context(), job) {
				if p.sinceCut, cuts = 0, cuts+1; !errors.Is(err, ErrCut) || cuts > 1000<<10/limit*14/10 {
					t.Fatalf("after %d cuts of %d bytes: %v", cuts, limit, err)
				}
			}
			if len(p.stored) != 2 || p.carried != 1000<<10+1 {
				t.Fatalf("%d chunks took %d bytes", len(p.stored), p.carried)
			}
		})
	}
}

func TestTwoObjectsFetchASharedChunkOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, f := &path{roundTrip: time.Second, rate: 1 << 20}, NewFetcher()
		job := p.job(1, 300<<10)
		var both sync.WaitGroup
		for range 2 {
			both.Go(func() {
				if err := f.Fetch(t.Context(), job); err != nil || !job.Has(job.Chunks[0]) {
					t.Errorf("returned without the chunk: %v", err)
				}
			})
		}
		if both.Wait(); p.carried != 300<<10 {
			t.Fatalf("carried %d bytes", p.carried)
		}
	})
}

func TestPolicySpans(t *testing.T) {
	at := func(text string) time.Time {
		parsed, _ := time.Parse("02 15:04", text)
		return parsed.AddDate(2026, 0, 0)
	}
	for _, c := range [][5]string{ // policy, queued, now, start, end
		{"always", "01 10:00", "01 10:00", "01 10:00"},
		{"batch 15m", "01 10:01", "01 10:14", "01 10:15"},
		{"batch 15m", "01 10:01", "01 11:07", "01 11:07"},
		{"window 22:00-06:00", "01 10:00", "01 10:00", "01 22:00", "02 06:00"},
		{"window 22:00-06:00", "01 10:00", "02 03:00", "02 03:00", "02 06:00"},
		{"window 22:00 - 06:00", "01 10:00", "02 06:00", "02 22:00", "03 06:00"},
		{"window 01:00-05:00", "01 00:00", "01 23:00", "02 01:00", "02 05:00"},
	} {
		policy, err := ParsePolicy(c[0])
		start, end := policy.Span(at(c[1]), at(c[2]))
		if err != nil || !start.Equal(at(c[3])) || c[4] == "" && !end.IsZero() || c[4] != "" && !end.Equal(at(c[4])) {
			t.Errorf("%q: from %v to %v (%v)", c, start, end, err)
		}
	}
	for _, bad := range []string{"never", "always 1", "batch", "batch -1s", "window 22:00", "window 25:00-01:00", "window 01:00-01:00"} {
		if _, err := ParsePolicy(bad); err == nil {
			t.Errorf("%q was taken", bad)
		}
	}
}
