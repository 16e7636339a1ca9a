package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/courier"
	"github.com/coppice-mq/coppice/internal/loop"
)

const (
	demoTick        = 100 * time.Millisecond
	demoJobsPerTick = 50
	// The couriers first come after demoLeadIn ticks, and then each crowd stays for demoShift.
	demoLeadIn = 20
	demoShift  = 100
)

// demoQueue gives each job to one courier. The others who could have done it only hear of it.
var demoQueue = client.Durable{Name: "jobs", Filter: "true", Queue: true, Local: true}

// A demoFirm publishes jobs, and sends crowds of couriers on and off duty.
type demoFirm struct {
	office, couriers *client.Client
	random           *rand.Rand
	onDuty           []*demoCourier
	caption          string

	// shift stops the couriers taking jobs, and open has the numbers of those that nobody has taken.
	shift loop.Group
	open  sync.Map

	jobs                     int
	delivered, taken, faults atomic.Int64
}

// A demoCourier knows which jobs it is due, so that it can tell if one goes missing, comes twice or is not for it.
type demoCourier struct {
	sub    *client.Subscription
	filter *filter.Filter
	due    chan int
}

func newDemoFirm(url string) (f *demoFirm, err error) {
	f = &demoFirm{random: rand.New(rand.NewPCG(1, 2)), caption: "Jobs pour into one inbox, and nobody has subscribed yet."}
	if f.office, err = client.Connect(url); err != nil {
		return nil, err
	}
	if f.couriers, err = client.Connect(url); err != nil {
		f.office.Close()
		return nil, err
	}
	return f, nil
}

func (f *demoFirm) close() {
	f.shift.Stop()
	f.couriers.Close()
	f.office.Close()
}

func (f *demoFirm) score() string {
	return fmt.Sprintf("so far   %d jobs, %d taken by one courier each, %d deliveries; %d missed, repeated or misdirected",
		f.jobs, f.taken.Load(), f.delivered.Load(), f.faults.Load())
}

// step does what is due at one tick.
func (f *demoFirm) step(ctx context.Context, tick int) error {
	if shift := (tick - demoLeadIn) / demoShift; tick >= demoLeadIn && (tick-demoLeadIn)%demoShift == 0 {
		name, filters := "continental", courier.Continental()
		if shift%2 == 1 {
			name, filters = "metropolitan", courier.Metropolitan()
		}
		f.caption = fmt.Sprintf("%d %s couriers want the likes of: %s", len(filters), name, filters[3])
		if err := f.changeShift(ctx, filters); err != nil {
			return err
		}
	}
	for range demoJobsPerTick {
		f.jobs++
		job := courier.Job(f.random, f.jobs)
		f.open.Store(f.jobs, true)
		for _, c := range f.onDuty {
			if wanted, _ := c.filter.Match(filter.Message{Payload: job}); wanted { // the jobs are well formed
				select {
				case c.due <- f.jobs:
				default:
					f.faults.Add(1)
				}
			}
		}
		if err := f.office.Publish(ctx, job, nil); err != nil {
			return err
		}
	}
	return f.office.Flush(ctx)
}

func (f *demoFirm) changeShift(ctx context.Context, filters []string) (err error) {
	for _, c := range f.onDuty {
		c.sub.Close()
	}
	f.onDuty = nil
	f.shift.Stop()
	for _, source := range filters {
		c := &demoCourier{due: make(chan int, demoShift*demoJobsPerTick)}
		if c.filter, err = filter.Parse(source); err != nil {
			return err
		}
		handle := client.Handle(func(m client.Message) { f.check(c, m) }, func(*client.Gap) { f.faults.Add(1) })
		if c.sub, err = f.couriers.Subscribe(ctx, source, handle, client.Named("courier"), client.Local()); err != nil {
			return err
		}
		taker, err := f.couriers.Take(ctx, client.DurableName{Name: demoQueue.Name}, source)
		if err != nil {
			return err
		}
		f.shift.Go(func(ctx context.Context) { f.work(ctx, c, taker) })
		f.onDuty = append(f.onDuty, c)
	}
	return nil
}

// work takes jobs until a courier's shift ends.
func (f *demoFirm) work(ctx context.Context, c *demoCourier, taker *client.Taker) {
	defer taker.Close()
	for job, err := taker.Next(ctx); err == nil; job, err = taker.Next(ctx) {
		if taker.Ack(context.WithoutCancel(ctx), job) != nil {
			return // the broker is stopping, or a visitor has removed the queue
		}
		if number := jobNumber(job.Message); number > 0 {
			wanted, _ := c.filter.Match(filter.Message{Payload: job.Payload}) // the jobs are well formed
			if _, open := f.open.LoadAndDelete(number); !wanted || !open {
				f.faults.Add(1)
			}
			f.taken.Add(1)
		}
	}
}

// jobNumber is 0 for what a visitor has published.
func jobNumber(m client.Message) int {
	var job struct {
		ID int `json:"job_id"`
	}
	_ = json.Unmarshal(m.Payload, &job)
	return job.ID
}

func (f *demoFirm) check(c *demoCourier, m client.Message) {
	number := jobNumber(m)
	if number == 0 {
		return
	}
	f.delivered.Add(1)
	for len(c.due) > 0 {
		if <-c.due == number {
			return
		}
		f.faults.Add(1)
	}
	f.faults.Add(1)
}
