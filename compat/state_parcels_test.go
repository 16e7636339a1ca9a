package compat

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// From the fifth generation on, port has parcels: in a queue, behind an interest that is full, and forwarded to a user's stream.

func parcel(n int) string { return fmt.Sprintf(`{"type":"parcel","parcel":%d,"street":%d}`, n, n%4) }

var (
	parcelQueue = client.DurableName{Name: "parcels", Owner: "admin"}
	// packedParcel is {"type":"parcel","parcel":9} in MessagePack.
	packedParcel = "\x82\xa4type\xa6parcel\xa6parcel\x09"
)

func (s site) takeParcel(ctx context.Context, taker *client.Taker, payload string, count int) client.Job {
	s.t.Helper()
	job := must(taker.Next(ctx))(s.t)
	same(s.t, "the next job", fmt.Sprint(string(job.Payload), job.Count), fmt.Sprint(payload, count))
	return job
}

func (s site) awaitForwarded(ctx context.Context, want uint64) {
	testkit.Eventually(s.t, "the parcels to be forwarded", func() bool {
		forwarded := s.durable(ctx, "parcels-out")
		return forwarded.Waiting == 0 && must(s.jetStream().Stream(ctx, "DEPOT"))(s.t).CachedInfo().State.Msgs == want
	})
}

func (s site) writeParcels(ctx context.Context) {
	const parcels = `type == "parcel"`
	t := s.t
	must(s.jetStream().CreateStream(ctx, jetstream.StreamConfig{Name: "DEPOT", Subjects: []string{"depot"}}))(t)
	for _, durable := range []client.Durable{
		{Name: "parcels", Queue: true, OrderBy: "street", Takers: []string{"lab"}, AckWait: client.Duration(time.Hour)},
		{Name: "parcels-full", MaxMessages: 1}, {Name: "parcels-out", To: "depot"},
	} {
		durable.Filter, durable.Local = parcels, true
		must(s.AddDurable(ctx, durable))(t)
	}
	for n := 1; n <= 8; n++ {
		s.publish(ctx, parcel(n))
	}
	must(s.UpdateDurable(ctx, client.Durable{Name: "parcels-full", Filter: parcels + " && parcel > 9"}))(t)
	testkit.Must(t, errors.Join(s.Publish(ctx, []byte(packedParcel), nats.Header{"Content-Type": {"application/msgpack"}}), s.Flush(ctx)))
	s.awaitForwarded(ctx, 9)

	taker := must(s.login("lab").Take(ctx, parcelQueue, "parcel < 5"))(t)
	defer taker.Close()
	var jobs []client.Job // the first stays held
	for n := 1; n <= 4; n++ {
		jobs = append(jobs, s.takeParcel(ctx, taker, parcel(n), 1))
	}
	testkit.Must(t, errors.Join(taker.Retry(ctx, jobs[1], 0), taker.Retry(ctx, jobs[2], ages), taker.Terminate(ctx, jobs[3], "no such street")))
}

func (s site) checkParcels(ctx context.Context) {
	t := s.t
	named := must(s.Tree(ctx, client.TreeRequest{}))(t).Named
	if len(named) != 1 || named[0].Subject != "coppice.named.parcels.heavy" || named[0].Filter != "kilos > 30" {
		t.Errorf("the named channels are %+v", named)
	}

	queue := s.durable(ctx, "parcels")
	same(t, "the queue", fmt.Sprintln(queue.Queue, queue.OrderBy, queue.Takers, queue.Waiting, queue.Unacked, queue.Dead), "true street [lab] 7 1 1\n")
	same(t, "its dead letter", must(s.DeadLetters(ctx, parcelQueue, 0))(t)[0].Reason, "terminated by a taker: no such street")
	taker := must(s.login("lab").Take(ctx, parcelQueue, "parcel > 0"))(t)
	defer taker.Close()
	testkit.Must(t, taker.Ack(ctx, s.takeParcel(ctx, taker, parcel(2), 2)))
	for _, payload := range []string{parcel(6), parcel(8), packedParcel} { // 5 and 7 are behind one that is held and one that is delayed
		s.takeParcel(ctx, taker, payload, 1)
	}

	s.publish(ctx, parcel(10))
	s.work(ctx, "parcels-full", parcel(1), parcel(2), parcel(3), parcel(4), parcel(5), parcel(6), parcel(7), parcel(8), parcel(10))
	s.awaitForwarded(ctx, 10)
}
