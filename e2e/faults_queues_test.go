package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	faultAckWait = 3 * time.Second
	// orderedQueue has the zone as its key.
	plainQueue, orderedQueue = "jobs", "ordered"
)

var faultQueues = []struct{ name, site string }{{plainQueue, "hub"}, {orderedQueue, "hub"}, {orderedQueue, "east"}, {plainQueue, "west"}}

// A faultTaker records what one taker gets, and decides what it does with that.
type faultTaker struct {
	run   *faultRun
	name  string
	want  history.Want
	queue *history.Queue
	// all has the jobs of all the queue's takers.
	all *history.Subscriber
}

// startQueues gives each queue three takers whose filters overlap. In the cluster they are at different nodes.
func (r *faultRun) startQueues() {
	for _, q := range faultQueues {
		all := r.enrol(history.Subscriber{Name: q.name, Durable: true, Want: history.Want{Kinds: wantedKinds, Least: 80}}, q.site)
		queue := &history.Queue{Name: all.Name, Site: q.site, Ordered: q.name == orderedQueue}
		r.record(func(h *history.Round) { h.Queues = append(h.Queues, queue) })
		definition := client.Durable{Name: q.name, Filter: spell(all.Want), Queue: true, AckWait: client.Duration(faultAckWait), MaxDeliver: -1}
		if queue.Ordered {
			definition.OrderBy = "zone"
		}
		_, err := r.admins[q.site].AddDurable(testkit.Context(r.t), definition)
		testkit.Must(r.t, err)
		for i, want := range []history.Want{{Kinds: wantedKinds[:2]}, {Kinds: wantedKinds[1:]}, {Kinds: wantedKinds, Least: 90}} {
			where := q.site
			if len(r.nodesOf(where)) > 1 && i > 0 {
				where = faultBrokers[i]
			}
			t := faultTaker{run: r, name: fmt.Sprintf("taker-%d@%s", i, where), want: want, queue: queue, all: all}
			if i == 1 {
				nc := r.connectStock(where)
				r.standing.Go(func() { t.takeStock(r.t.Context(), nc, q.name) })
			} else {
				c := r.connect(where)
				r.standing.Go(func() { t.take(r.t.Context(), c, q.name) })
			}
		}
	}
}

// do works on a job. At its first delivery some values are handed back, and a few are left until the hold runs out.
func (t faultTaker) do(job client.Job, acknowledge func() (confirmed bool), handBack func()) {
	var m history.Message
	_ = json.Unmarshal(job.Payload, &m) // a changed payload fails its checksum
	h := holdOf(t.name, job.Sequence(), job.Count, time.Now(), job.Until, faultAckWait)
	h.Key, h.Unwanted = m.Zone, !t.want.Matches(m)
	d := deliveryOf(job.Header, job.Payload, h.Job)
	t.run.record(func(*history.Round) { t.all.Got, t.queue.Holds = append(t.all.Got, d), append(t.queue.Holds, h) })
	if job.Count == 1 && m.Value == 99 && m.Zone < 2 {
		return
	}
	time.Sleep(time.Duration(m.Value%4) * time.Millisecond) // the work
	done := job.Count > 1 || m.Value%7 > 0
	t.run.record(func(*history.Round) { h.LetGo, h.Done = time.Now(), done })
	if !done {
		handBack()
	} else if acknowledge() {
		t.run.record(func(*history.Round) { h.Confirmed = time.Now() })
	}
}

func (t faultTaker) take(ctx context.Context, c *client.Client, queue string) {
	taker, err := c.Take(ctx, client.DurableName{Name: queue}, spell(t.want))
	if err != nil {
		t.run.tellGap(t.all, err)
		return
	}
	for ctx.Err() == nil {
		if job, err := taker.Next(ctx); err == nil {
			t.do(job, func() bool { return taker.Ack(ctx, job) == nil }, func() { _ = taker.Retry(ctx, job, 0) }) // or else its hold runs out
		} else if ctx.Err() == nil {
			t.run.tellGap(t.all, err)
			loop.Rest(ctx, time.Second)
		}
	}
}

func (t faultTaker) takeStock(ctx context.Context, nc *nats.Conn, queue string) {
	request := fmt.Appendf(nil, `{"filter":%q,"wait":"1s"}`, spell(t.want))
	for ctx.Err() == nil {
		m, err := nc.Request(wire.TakeSubject(loginAt(t.queue.Site, operatorLogin), queue), request, 2*time.Second)
		if err != nil || m.Reply == "" {
			loop.Rest(ctx, loop.Beat)
			continue
		}
		if lost := m.Header.Get(wire.HeaderLost); lost != "" {
			t.run.tellGap(t.all, errors.New("the queue lost "+lost))
		}
		count, _ := strconv.Atoi(m.Header.Get(wire.HeaderDelivery)) // two with none are held at once
		held, _ := strconv.Atoi(m.Header.Get(wire.HeaderHold))
		job := client.Job{Message: client.Message{Header: m.Header, Payload: m.Data}, Count: count, Until: time.Now().Add(time.Duration(held) * time.Millisecond)}
		t.do(job, func() bool {
			answer, err := nc.Request(m.Reply, []byte("+ACK"), 2*time.Second)
			return err == nil && len(answer.Header) == 0
		}, func() { _ = nc.Publish(m.Reply, []byte("-NAK")) }) // or else its hold runs out
	}
}

// auditQueues asks each site what its queues still have.
func (r *faultRun) auditQueues() {
	for i, q := range faultQueues {
		left := r.left(r.admins[q.site], q.name)
		r.record(func(h *history.Round) { h.Queues[i].Left = left })
	}
}

// left counts what some durable interests still have. One that is not listed counts as having a message.
func (r *faultRun) left(c *client.Client, names ...string) int {
	ctx, cancel := context.WithTimeout(r.t.Context(), history.MostLag)
	defer cancel()
	all, _ := c.Durables(ctx)
	count := len(names)
	for _, d := range all {
		if slices.Contains(names, d.Name) {
			count += jobsLeft(d) - 1
		}
	}
	return count
}

// durableName returns the broker's name for a subscriber's durable interest.
func durableName(s *history.Subscriber) string {
	name, _, _ := strings.Cut(s.Name, "@")
	return name
}
