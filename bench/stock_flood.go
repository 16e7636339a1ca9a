package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/procfs"
)

func init() {
	register("stock-flood", "losses, memory and a quiet neighbour's lag under stock publishers flat out; 25 floods of 30 s", stockFloods)
}

var (
	floodTime = flag.Duration("flood", 30*time.Second, "how long each flood of stock-flood lasts")
	floodOnly = flag.String("only", "", "run just the floods whose names match this `pattern`")
)

type flood struct {
	coppice, node, retained bool
	publishers, bytes       int
}

func (f flood) String() string {
	broker, library := "plain NATS", "nats.go"
	if f.retained {
		broker = "Coppice retaining"
	} else if f.coppice {
		broker = "Coppice"
	}
	if f.node {
		library = "nats.js"
	}
	return fmt.Sprintf("%s, %d %s at %d B", broker, f.publishers, library, f.bytes)
}

func stockFloods(ctx context.Context) error {
	floods := []flood{{coppice: true, retained: true, publishers: 16, bytes: 100}}
	for _, node := range []bool{false, true} {
		for _, bytes := range []int{100, 100_000} {
			for _, publishers := range []int{1, 4, 16} {
				floods = append(floods, flood{false, node, false, publishers, bytes}, flood{true, node, false, publishers, bytes})
			}
		}
	}
	wanted, err := regexp.Compile(*floodOnly)
	for _, f := range floods {
		if err == nil && wanted.MatchString(f.String()) {
			err = f.run(ctx)
		}
	}
	return err
}

// run has nobody subscribe to the flood, so that it comes as fast as it can. Coppice's own count says what it has sorted.
func (f flood) run(ctx context.Context) error {
	y, err := newYard()
	if err != nil {
		return err
	}
	defer y.close()
	var flags []string
	if f.retained {
		flags = []string{"--retain", "1h"}
	}
	b, err := startStockBroker(ctx, y, f.coppice, flags...)
	if err != nil {
		return err
	}
	var sent, failed atomic.Int64
	var load sync.WaitGroup
	defer load.Wait()
	for range f.publishers {
		nc, err := b.connect(y)
		if err != nil {
			return err
		}
		load.Go(func() {
			count, err := f.publish(ctx, b, nc)
			if sent.Add(int64(count)); err != nil {
				fmt.Println("a publisher failed:", err)
				failed.Add(1)
			}
		})
	}
	quietSent, lags, err := beQuiet(y, b)
	if load.Wait(); err != nil {
		return err
	}
	lost := int64(0)
	if f.coppice {
		err = b.await(ctx, func() error {
			status, err := b.coppice.client.Status(ctx, 0, 1)
			if lost = sent.Load() + int64(quietSent) - int64(status.Sorted); err == nil && lost > int64(status.Dropped) {
				err = fmt.Errorf("%d messages are not accounted for", lost)
			}
			return err
		})
	}
	process, errProcess := procfs.NewProc(b.pid)
	memory, errMemory := process.NewStatus()
	if err := errors.Join(err, errProcess, errMemory); err != nil {
		return err
	}
	fmt.Printf("%-39s %8.0f/s, %d lost, %d disconnected, %3d MiB; the neighbour lost %d, and lagged %v at the median and %v at most\n",
		f, float64(sent.Load())/floodTime.Seconds(), lost, failed.Load(), memory.VmHWM>>20, quietSent-len(lags),
		lags[len(lags)/2].Round(time.Millisecond), lags[len(lags)-1].Round(time.Millisecond))
	return nil
}

func (f flood) publish(ctx context.Context, b stockBroker, nc *nats.Conn) (sent int, err error) {
	if f.node {
		return b.runNode(ctx, "flood", b.to(0), f.bytes, floodTime.Seconds())
	}
	payload, subject := []byte(`{"pad":"`+strings.Repeat("x", f.bytes-10)+`"}`), b.to(0)
	for began := time.Now(); sent%16 != 0 || time.Since(began) < *floodTime; sent++ {
		if err := nc.Publish(subject, payload); err != nil {
			return sent, err
		}
	}
	return sent, nc.FlushTimeout(time.Minute)
}

// beQuiet sends itself a hundred messages a second during a flood, and returns the lag of each that arrives, in order of size.
func beQuiet(y *yard, b stockBroker) (sent int, lags []time.Duration, err error) {
	nc, err := b.connect(y)
	if err != nil {
		return 0, nil, err
	}
	began, arrived := time.Now(), make(chan time.Duration, int(floodTime.Seconds()*100)+1)
	_, err = nc.Subscribe(b.prefix+"1", func(m *nats.Msg) {
		var body struct{ At time.Duration }
		if json.Unmarshal(m.Data, &body) == nil {
			arrived <- time.Since(began) - body.At
		}
	})
	for ; err == nil && time.Since(began) < *floodTime; time.Sleep(10 * time.Millisecond) {
		sent, err = sent+1, nc.Publish(b.to(1), fmt.Appendf(nil, `{"n":1,"at":%d}`, time.Since(began)))
	}
	for waited := time.Now(); len(arrived) < sent && time.Since(waited) < 10*time.Second; {
		time.Sleep(10 * time.Millisecond)
	}
	for len(arrived) > 0 {
		lags = append(lags, <-arrived)
	}
	if slices.Sort(lags); err == nil && len(lags) == 0 {
		err = errors.New("the neighbour got nothing")
	}
	return sent, lags, err
}
