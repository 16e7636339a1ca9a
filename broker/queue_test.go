package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

var jobsQueue = client.DurableName{Name: "jobs"}

func addQueue(t *testing.T, c *client.Client, queue client.Durable) client.DurableInfo {
	t.Helper()
	queue.Name, queue.Filter, queue.Queue = "jobs", "true", true
	return durableAdd(t, c, queue)
}

func takeFrom(t *testing.T, c *client.Client, filter string) *client.Taker {
	t.Helper()
	taker, err := c.Take(testkit.Context(t), jobsQueue, filter)
	testkit.Must(t, err)
	t.Cleanup(taker.Close)
	return taker
}

func nextJob(t *testing.T, taker *client.Taker, want string, count int) client.Job {
	t.Helper()
	job, err := taker.Next(testkit.Context(t))
	if err != nil || string(job.Payload) != want || job.Count != count {
		t.Fatalf("got delivery %d of %s (%v), want delivery %d of %s", job.Count, job.Payload, err, count, want)
	}
	return job
}

func finishJobs(t *testing.T, taker *client.Taker, want ...string) {
	t.Helper()
	for _, payload := range want {
		testkit.Must(t, taker.Ack(testkit.Context(t), nextJob(t, taker, payload, 1)))
	}
}

func queueHas(t *testing.T, c *client.Client, waiting, held uint64) {
	t.Helper()
	durableUntil(t, c, "jobs", fmt.Sprintf("to have %d waiting and %d held", waiting, held), func(d client.DurableInfo) bool {
		return d.Taking != nil && d.Waiting == waiting && d.Unacked == held
	})
}

// stockTake makes one request for a job, as any client can.
func stockTake(t *testing.T, nc *nats.Conn, subject, body string) *nats.Msg {
	t.Helper()
	msg, err := nc.Request(subject, []byte(body), testkit.Patience)
	testkit.Must(t, err)
	return msg
}

func wantRefused(t *testing.T, msg *nats.Msg, code, says string) {
	t.Helper()
	if msg.Header.Get(wire.HeaderServiceErrorCode) != code || !strings.Contains(msg.Header.Get(wire.HeaderServiceError), says) {
		t.Errorf("got %v %s, want a %s that says %q", msg.Header, msg.Data, code, says)
	}
}

func TestEachJobGoesToOneOfTheCouriersWhoWantIt(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, ctx := connectClient(t, b), testkit.Context(t)
	addQueue(t, c, client.Durable{})
	filters := []string{"n < 480", "n >= 0 && n < 480", "n < 240"}
	got, all, working := make([][]int, len(filters)), make(chan struct{}, 480), sync.WaitGroup{}
	taking, stop := context.WithCancel(ctx)
	for i, filter := range filters {
		taker := takeFrom(t, connectClient(t, b), filter)
		taker.Ahead = 480
		working.Go(func() {
			for job, err := taker.Next(taking); err == nil; job, err = taker.Next(taking) {
				var body struct{ N int }
				if err := errors.Join(json.Unmarshal(job.Payload, &body), taker.Ack(ctx, job)); err != nil {
					t.Error(err)
				}
				got[i] = append(got[i], body.N)
				all <- struct{}{}
			}
		})
	}
	durableUntil(t, c, "jobs", "to have three takers", func(d client.DurableInfo) bool { return d.Taking.Takers == 3 })
	publish(t, c, `{"n":1000}`)
	publish(t, c, durableNumbers(0, 480)...)
	testkit.Eventually(t, "every job", func() bool { return len(all) == 480 })
	durableUntil(t, c, "jobs", "to show the job that nobody wants", func(d client.DurableInfo) bool {
		return d.Waiting == 1 && d.Unacked == 0 && d.Taking.Unwanted == 1 && time.Since(d.Taking.UnwantedSince) < time.Hour && len(d.Taking.Filters) == 3
	})
	stop()
	working.Wait()
	each := slices.Concat(got...)
	if slices.Sort(each); len(slices.Compact(each)) != 480 {
		t.Errorf("the couriers got %v", got)
	}
	for i, share := range []int{200, 200, 80} {
		if !slices.IsSorted(got[i]) || len(got[i]) < share*3/4 {
			t.Errorf("%s got %d jobs, where %d is fair: %v", filters[i], len(got[i]), share, got[i])
		}
	}
	finishJobs(t, takeFrom(t, c, "n > 999"), `{"n":1000}`)
}

func TestAJobIsHandedBackExtendedTerminatedAndRedriven(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, ctx := connectClient(t, b), testkit.Context(t)
	addQueue(t, c, client.Durable{MaxDeliver: 3, AckWait: client.Duration(time.Hour)})
	testkit.Must(t, c.Publish(ctx, []byte(`{"n":1}`), nats.Header{"Trace": {"x"}, "Nats-Msg-Id": {"one"}}))
	publish(t, c, `{"n":2}`)
	const own = `$header["Nats-Msg-Id"] == "one" && $time > date("2020-01-01")`
	ann, bob := takeFrom(t, c, own), takeFrom(t, c, "")

	first := nextJob(t, ann, `{"n":1}`, 1)
	if want := (nats.Header{"Trace": {"x"}, wire.HeaderMsgID: {"one"}, wire.HeaderSequence: {"1"}}); fmt.Sprint(first.Header) != fmt.Sprint(want) {
		t.Errorf("the job has the headers %v", first.Header)
	}
	if longer, err := ann.Extend(ctx, first); err != nil || !longer.Until.After(first.Until) {
		t.Errorf("extending gave %v, %v", longer.Until, err)
	}
	second := nextJob(t, bob, `{"n":2}`, 1)
	testkit.Must(t, ann.Retry(ctx, first, 0))
	again := make(chan client.Job, 1)
	go func() { job, _ := ann.Next(ctx); again <- job }()
	durableUntil(t, c, "jobs", "to keep the job from the taker that handed it back", func(d client.DurableInfo) bool {
		return slices.ContainsFunc(d.Taking.Filters, func(f client.TakerFilter) bool { return f.Filter == own && f.Asking == 1 })
	})
	passed := nextJob(t, bob, `{"n":1}`, 2)
	durableRefusal(t, ann.Ack(ctx, first), wire.CodeConflict, "no longer this taker's")
	testkit.Must(t, bob.Retry(ctx, passed, time.Millisecond))
	last := <-again
	testkit.Must(t, errors.Join(ann.Retry(ctx, last, 0), bob.Terminate(ctx, second, "no such\nstreet")))
	durableRefusal(t, ann.Ack(ctx, last), wire.CodeConflict, "dead letter")

	dead, err := c.DeadLetters(ctx, jobsQueue, 0)
	if err != nil || len(dead) != 2 || dead[0].Reason != "not acknowledged in 3 deliveries" || dead[1].Reason != "terminated by a taker: no such street" {
		t.Fatalf("the dead letters are %+v, %v", dead, err)
	}
	_, err = c.RedriveDurable(ctx, jobsQueue)
	testkit.Must(t, err)
	finishJobs(t, ann, `{"n":1}`)

	_, err = c.UpdateDurable(ctx, client.Durable{Name: "jobs", AckWait: client.Duration(20 * time.Millisecond), MaxDeliver: -1})
	testkit.Must(t, err)
	stock := connectStock(t, b)
	for _, delivery := range []string{"1", "2"} {
		if job := stockTake(t, stock, "coppice.take._.jobs", `{"wait":"1m"}`); job.Header.Get(wire.HeaderDelivery) != delivery {
			t.Fatalf("got %v %s", job.Header, job.Data)
		}
	}
}

func TestOneJobOfEachKeyIsOutAtATimeThroughARestart(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.Listen = testkit.Address(t)
	b := startBroker(t, config)
	c, ctx := connectClient(t, b), testkit.Context(t)
	addQueue(t, c, client.Durable{OrderBy: "who.id", AckWait: client.Duration(time.Hour)})
	jobs := []string{`{"who":{"id":7},"n":1}`, `{"who":{"id":7.0},"n":2}`, `{"who":{"id":"b"},"n":3}`, `{"n":4}`, `five`, `{"who":{"id":"b"},"n":6}`}
	publish(t, c, jobs...)
	taker := takeFrom(t, c, "")
	seven, other, keyless := nextJob(t, taker, jobs[0], 1), nextJob(t, taker, jobs[2], 1), nextJob(t, taker, jobs[3], 1)
	durableUntil(t, c, "jobs", "to count those with no key", func(d client.DurableInfo) bool { return d.Taking.Keyless == 2 && d.Waiting == 3 })
	testkit.Must(t, taker.Ack(ctx, other))
	testkit.Must(t, taker.Retry(ctx, nextJob(t, taker, jobs[5], 1), 0))
	held := nextJob(t, taker, jobs[5], 2)

	b.Close()
	b = startBroker(t, config)
	if msg := stockTake(t, connectStock(t, b), "coppice.take._.jobs", `{"wait":"100ms"}`); msg.Header.Get("Status") != "408" {
		t.Fatalf("after the restart another taker got %s", msg.Data)
	}
	testkit.Must(t, errors.Join(taker.Ack(ctx, other, seven), taker.Retry(ctx, held, 0)))
	finishJobs(t, taker, jobs[1])
	testkit.Must(t, taker.Ack(ctx, nextJob(t, taker, jobs[5], 3), keyless))
	finishJobs(t, taker, jobs[4])
	queueHas(t, c, 0, 0)
}

func TestAQueueIsPurgedRewoundTrimmedBackedUpAndRemoved(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, ctx := connectClient(t, b), testkit.Context(t)
	addQueue(t, c, client.Durable{MaxMessages: 3, AckWait: client.Duration(time.Hour)})
	taker, numbers := takeFrom(t, c, ""), durableNumbers(0, 10)
	publish(t, c, numbers...)
	finishJobs(t, taker, numbers[:8]...) // it catches up as it gets room
	queueHas(t, c, 2, 0)
	_, err := c.PurgeDurable(ctx, jobsQueue)
	testkit.Must(t, err)
	queueHas(t, c, 0, 0)

	_, err = c.RewindDurable(ctx, jobsQueue, client.Start{Age: time.Hour})
	testkit.Must(t, err)
	finishJobs(t, taker, numbers[0])
	_, err = c.UpdateDurable(ctx, client.Durable{Name: "jobs", WhenFull: wire.DropOld})
	testkit.Must(t, err)
	durableUntil(t, c, "jobs", "to be trimmed", func(d client.DurableInfo) bool { return d.Dropped == 6 && d.Waiting == 3 })
	nextJob(t, taker, numbers[7], 1)

	restored, _ := backUpAndRestore(t, c, func() {})
	queueHas(t, restored, 2, 1)
	finishJobs(t, takeFrom(t, restored, ""), numbers[8:]...)

	testkit.Must(t, c.RemoveDurable(ctx, jobsQueue))
	_, err = taker.Next(ctx)
	durableRefusal(t, err, wire.CodeNotFound, "there is no queue")
}

func TestAQueuesJournalStaysShort(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, ctx := connectClient(t, b), testkit.Context(t)
	info := addQueue(t, c, client.Durable{MaxDeliver: -1, AckWait: client.Duration(time.Hour)})
	publish(t, c, `{"n":1}`, `{"n":2}`)
	taker := takeFrom(t, c, "")
	nextJob(t, taker, `{"n":1}`, 1)
	for count := 1; count <= 1500; count++ {
		testkit.Must(t, taker.Retry(ctx, nextJob(t, taker, `{"n":2}`, count), 0))
	}
	stream, err := durableJS(t, b).Stream(ctx, info.Stream)
	testkit.Must(t, err)
	if held := stream.CachedInfo().State.Msgs; held > 1000 {
		t.Errorf("the stream has %d messages", held)
	}
	restored, _ := backUpAndRestore(t, c, func() {})
	nextJob(t, takeFrom(t, restored, ""), `{"n":2}`, 1501)
}

func TestAHandBackIsStoredBeforeItIsConfirmed(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, ctx := connectClient(t, b), testkit.Context(t)
	info := addQueue(t, c, client.Durable{MaxDeliver: -1, AckWait: client.Duration(time.Hour)})
	publish(t, c, `{"n":1}`)
	stream, err := durableJS(t, b).Stream(ctx, info.Stream)
	testkit.Must(t, err)
	last := func() uint64 {
		now, err := stream.Info(ctx)
		testkit.Must(t, err)
		return now.State.LastSeq
	}
	taker := takeFrom(t, c, "")
	for count := 1; count <= 300; count++ {
		job := nextJob(t, taker, `{"n":1}`, count)
		held := last()
		if testkit.Must(t, taker.Retry(ctx, job, 0)); last() == held {
			t.Fatalf("hand-back %d was confirmed, and a restart would find the job still held", count)
		}
	}
}

func TestWhatAQueueRefuses(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, nc, ctx := connectClient(t, b), connectStock(t, b), testkit.Context(t)
	info := addQueue(t, c, client.Durable{OrderBy: "id"})
	durableAdd(t, c, client.Durable{Name: "plain", Filter: "true"})
	for says, durable := range map[string]client.Durable{
		"add it with --queue":    {Name: "a", Filter: "true", OrderBy: "id"},
		"cannot forward":         {Name: "a", Filter: "true", Queue: true, To: "out"},
		"which is not a field":   {Name: "a", Filter: "true", Queue: true, OrderBy: "id +"},
		"no login of that name":  {Name: "a", Filter: "true", Queue: true, Takers: []string{"ann"}},
		"was set when it was ad": {Name: "plain", Queue: true},
		"what it is ordered by":  {Name: "jobs", OrderBy: "other"},
	} {
		if _, err := c.AddDurable(ctx, durable); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%+v got %v", durable, err)
		}
	}
	if _, err := c.Work(info); err == nil || !strings.Contains(err.Error(), "coppice take jobs") {
		t.Errorf("a worker got %v", err)
	}
	for _, bad := range []struct{ subject, body, code, says string }{
		{"jobs", "", "400", "USER.QUEUE"},
		{"_.plain", "", "404", "--queue"},
		{"_.jobs", "weight < 10", "400", "not a JSON request"},
		{"_.jobs", `{"filtr":"true"}`, "400", "filtr"},
		{"_.jobs", `{"filter":"weight <"}`, "400", "column 9"},
		{"_.jobs", `{"count":1001}`, "400", "from 1 to 1000"},
		{"_.jobs", `{"wait":"2h"}`, "400", "to 1m"},
		{"_.gone.1.1", "+ACK", "404", "removed"},
	} {
		wantRefused(t, stockTake(t, nc, wire.TakePrefix+bad.subject, bad.body), bad.code, bad.says)
	}
	publish(t, c, `{"id":1}`)
	job := stockTake(t, nc, "coppice.take._.jobs", "")
	wantRefused(t, stockTake(t, nc, job.Reply, "done"), "400", "send +ACK")
	wantRefused(t, stockTake(t, nc, job.Reply, "-NAK soon"), "400", "no delay")
	testkit.Must(t, job.AckSync())
	queueHas(t, c, 0, 0)

	_, err := connectClient(t, startBroker(t, Config{})).Take(ctx, jobsQueue, "")
	durableRefusal(t, err, wire.CodeBadRequest, "--retain")
}

func TestAJobIsNotSpentOnATakerThatHasGone(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, gone := connectClient(t, b), connectStock(t, b)
	addQueue(t, c, client.Durable{AckWait: client.Duration(time.Hour)})
	inbox := listenTo(t, gone, nats.NewInbox())
	testkit.Must(t, gone.PublishRequest("coppice.take._.jobs", inbox.Subject, []byte(`{"wait":"1m"}`)))
	durableUntil(t, c, "jobs", "to have a taker", func(d client.DurableInfo) bool { return d.Taking.Takers == 1 })
	testkit.Must(t, errors.Join(inbox.Unsubscribe(), gone.Flush()))
	publish(t, c, durableNumbers(1, 3)...)
	greedy := takeFrom(t, c, "")
	greedy.Ahead = 2
	finishJobs(t, greedy, `{"n":1}`)
	queueHas(t, c, 0, 1)
	greedy.Close()
	nextJob(t, takeFrom(t, c, ""), `{"n":2}`, 2)
}

func TestAQueuesOwnerSaysWhoMayTakeAndEachKeepsItsBound(t *testing.T) {
	t.Parallel()
	subscriber := []string{"subscriber"}
	config := withPasswords(map[string]User{
		"office": {Roles: []string{"publisher", "subscriber"}}, "cork": {Roles: subscriber, Filter: `city == "Cork"`, MaxInterests: 1},
		"stranger": {Roles: subscriber}, "rival": {Roles: subscriber},
	})
	config.Retain, config.Retention.Sync, config.Data = time.Hour, "interval", t.TempDir()
	b := startBroker(t, config)
	at, ctx := placeOf("", b), testkit.Context(t)
	office, cork, stranger := at.client(t, "office"), at.client(t, "cork"), at.client(t, "stranger")
	addQueue(t, office, client.Durable{Takers: []string{"cork"}, AckWait: client.Duration(time.Hour)})
	publish(t, office, `{"city":"Lyon"}`, `{"city":"Cork"}`, `{"city":"Cork","n":2}`)

	_, err := stranger.Take(ctx, client.DurableName{Name: "jobs", Owner: "office"}, "")
	durableRefusal(t, err, wire.CodeNotFound, "--takers")
	nc := at.stock(t, "stranger")
	testkit.Must(t, errors.Join(nc.PublishRequest("coppice.take.cork.jobs", nc.NewInbox(), nil), nc.Flush()))
	if err := nc.LastError(); !errors.Is(err, nats.ErrPermissionViolation) {
		t.Errorf("taking under another's name got %v", err)
	}
	own := at.stock(t, "cork")
	job := stockTake(t, own, "coppice.take.cork.jobs", `{"filter":"true"}`)
	if string(job.Data) != `{"city":"Cork"}` {
		t.Fatalf("the bounded taker got %s", job.Data)
	}
	wantRefused(t, stockTake(t, nc, strings.Replace(job.Reply, ".cork.", ".stranger.", 1), "+ACK"), "409", "no longer")
	wantRefused(t, stockTake(t, own, "coppice.take.cork.jobs", `{"filter":"n > 0"}`), "429", "1 filters")

	addQueue(t, at.client(t, "rival"), client.Durable{Takers: []string{"*"}})
	_, err = cork.Take(ctx, jobsQueue, "")
	durableRefusal(t, err, wire.CodeConflict, "name the owner")
	taker, err := cork.Take(ctx, client.DurableName{Name: "jobs", Owner: "office"}, "")
	testkit.Must(t, err)

	config = b.config
	config.Users = maps.Clone(config.Users)
	config.Users["cork"] = User{Roles: subscriber, Filter: `city == "Lyon"`}
	testkit.Must(t, b.Reload(config))
	finishJobs(t, taker, `{"city":"Lyon"}`)
	_, err = office.UpdateDurable(ctx, client.Durable{Name: "jobs", Takers: []string{}})
	testkit.Must(t, err)
	_, err = taker.Next(ctx)
	durableRefusal(t, err, wire.CodeNotFound, "--takers")
	testkit.Must(t, job.AckSync()) // what it holds is still its own
	queueHas(t, office, 1, 0)
}

func TestATakerWithACostlyFilterIsServedApartAndExactly(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c := connectClient(t, b)
	addQueue(t, c, client.Durable{})
	var terms []string
	for i := range 40 {
		terms = append(terms, fmt.Sprintf("any(list, # * n == %d)", -1-i))
	}
	job := func(n int) string { return fmt.Sprintf(`{"n":%d,"list":%s}`, n, jsonList(400)) }
	var jobs []string
	for n := range 120 {
		jobs = append(jobs, job(n))
	}
	publish(t, c, jobs[:60]...)
	costly := takeFrom(t, connectClient(t, b), strings.Join(terms, " || ")+" || n % 40 == 39")
	publish(t, c, jobs[60:]...)
	finishJobs(t, takeFrom(t, c, "n == 118"), job(118))
	finishJobs(t, costly, job(39), job(79), job(119))
	publish(t, c, job(159))
	finishJobs(t, costly, job(159))
}

// The clients here are those of the attached NATS and of each node, and the lease moves while they hold jobs.
func TestQueuesAndRequestsInAnAttachedCluster(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	hub := startHub(t, address, "")
	brokers, _ := startCluster(t, Config{Attach: "nats://" + address, Retain: time.Hour, Retention: RetentionConfig{Sync: "interval"}})
	testkit.Eventually(t, "every node to attach", func() bool {
		return hub.GlobalAccount().SubscriptionInterest("coppice.take._.jobs") && !slices.ContainsFunc(brokers, func(b *Broker) bool { return len(b.node.Server.Hubs()) == 0 })
	})
	holder, others := splitByLease(brokers)
	theirs, ctx := place{url: hub.ClientURL()}, testkit.Context(t)
	c := connectClient(t, others[0])

	listenTo(t, connectStock(t, others[0]), "coppice.*") // so the attached NATS sends a copy to every node
	checkRequestsBetween(t, theirs, placeOf("", holder), placeOf("", others[0]), placeOf("", others[1]))

	addQueue(t, c, client.Durable{OrderBy: "key", AckWait: client.Duration(time.Hour)})
	publish(t, c, `{"key":1,"n":1}`, `{"key":1,"n":2}`, `{"key":2,"n":3}`, `{"key":2,"n":4}`, `{"key":3,"n":5}`)
	far, near := takeFrom(t, theirs.client(t, ""), "key == 1"), takeFrom(t, connectClient(t, others[1]), "key > 0")
	first, third := nextJob(t, far, `{"key":1,"n":1}`, 1), nextJob(t, near, `{"key":2,"n":3}`, 1)
	finishJobs(t, near, `{"key":3,"n":5}`)
	holder.Close()
	testkit.Must(t, near.Ack(ctx, third))
	finishJobs(t, near, `{"key":2,"n":4}`)
	testkit.Must(t, far.Ack(ctx, first))
	finishJobs(t, far, `{"key":1,"n":2}`)
	queueHas(t, c, 0, 0)
}

func TestAQueueIsServedByAHolderThatHasNoCopyOfIt(t *testing.T) {
	t.Parallel()
	brokers, _ := startNodes(t, 4, Config{Retain: time.Hour, Retention: RetentionConfig{Sync: "interval"}})
	holder, others := splitByLease(brokers)
	c, nc := connectClient(t, others[0]), connectStock(t, others[0])
	info := addQueue(t, c, client.Durable{OrderBy: "key"})
	publish(t, c, `{"key":1,"n":1}`, `{"key":1,"n":2}`)
	queueHas(t, c, 2, 0)
	testkit.Eventually(t, "the holder's copy to move", func() bool {
		_, _ = nc.Request("$JS.API.STREAM.PEER.REMOVE."+info.Stream, fmt.Appendf(nil, `{"peer":%q}`, holder.node.Name), time.Second)
		return !slices.Contains(holder.node.Server.StreamNames(), info.Stream)
	})
	publish(t, c, `{"key":2,"n":3}`)
	finishJobs(t, takeFrom(t, c, "n == 3"), `{"key":2,"n":3}`)
	finishJobs(t, takeFrom(t, c, "key == 1"), `{"key":1,"n":1}`, `{"key":1,"n":2}`)
	queueHas(t, c, 0, 0)
}
