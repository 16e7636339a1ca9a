package broker

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestForwardingWaitsForItsStream(t *testing.T) {
	t.Parallel()
	hub, ctx := startTheirNATS(t, func(o *server.Options) { o.MaxPayload = 16 << 10 }), testkit.Context(t)
	small := func(most int64) func(*jetstream.StreamConfig) {
		return func(c *jetstream.StreamConfig) {
			c.MaxMsgs, c.Discard, c.MaxMsgSize = most, jetstream.DiscardNew, 4<<10
		}
	}
	hub.add("BILLING", small(3))
	c := connectClient(t, startBroker(t, hub.attached()))
	info := durableAdd(t, c, client.Durable{Name: "f", Filter: "!(n < 0)  || pad != nil", To: "billing.x"})
	if _, err := c.Work(info); err == nil || !strings.Contains(err.Error(), "stream BILLING") {
		t.Errorf("a worker on an interest that forwards: %v", err)
	}
	blocked := func(says string) {
		t.Helper()
		durableUntil(t, c, "f", "to say "+says, func(d client.DurableInfo) bool { return strings.Contains(d.Blocked, says) })
	}

	testkit.Must(t, c.Publish(ctx, []byte(`{"n":0}`), nats.Header{"Region": {"eu"}, jetstream.MsgIDHeader: {"own"}}))
	publish(t, c, append([]string{`{"n":-1}`}, durableNumbers(1, 10)...)...)
	blocked("maximum messages")
	first := hub.holds("BILLING", durableNumbers(0, 3)...)[0]
	if h := first.Header; first.Subject != "billing.x" || len(h) != 4 || h.Get("Region") != "eu" || h.Get(wire.HeaderMsgID) != "own" ||
		h.Get(wire.HeaderSequence) != "1" || h.Get(jetstream.MsgIDHeader) == "" {
		t.Errorf("it came on %s with %v", first.Subject, h)
	}
	hub.add("BILLING", small(100))
	hub.holds("BILLING", durableNumbers(0, 10)...)

	t.Log("what can never be stored becomes a dead letter, and holds nothing up")
	publish(t, c, padded(8<<10), padded(32<<10), `{"n":10}`)
	hub.holds("BILLING", durableNumbers(0, 11)...)
	dead, err := c.DeadLetters(ctx, client.DurableName{Name: "f"}, 0)
	if testkit.Must(t, err); len(dead) != 2 || !strings.Contains(dead[0].Reason, "BILLING refuses it") || !strings.Contains(dead[1].Reason, "max_payload of 16384") {
		t.Errorf("the dead letters are %.300v", dead)
	}
	durableUntil(t, c, "f", "to be empty", func(d client.DurableInfo) bool { return d.Waiting == 0 && d.Blocked == "" })

	t.Log("the stream is gone for a while")
	testkit.Must(t, hub.DeleteStream(ctx, "BILLING"))
	publish(t, c, `{"n":11}`)
	blocked("no stream takes billing.x")
	hub.add("BILLING")
	hub.holds("BILLING", `{"n":11}`)

	t.Log("a rewind forwards again, within the duplicate window too")
	_, err = c.RewindDurable(ctx, client.DurableName{Name: "f"}, client.Start{After: new(uint64(13))})
	testkit.Must(t, err)
	hub.holds("BILLING", `{"n":11}`, `{"n":10}`, `{"n":11}`)
}

func TestForwardingIsRefusedWhereItLoopsOrIsNotAllowed(t *testing.T) {
	t.Parallel()
	hub, ctx := startTheirNATS(t), testkit.Context(t)
	for _, name := range []string{"BILLING", "SECRET", "FEED", "SEEN", "BOTH"} {
		hub.add(name)
	}
	hub.add("ORDERS", func(c *jetstream.StreamConfig) { c.Sources = []*jetstream.StreamSource{{Name: "FEED"}} })
	hub.add("ECHO", func(c *jetstream.StreamConfig) {
		c.RePublish = &jetstream.RePublish{Source: "echo.>", Destination: "orders.>"}
	})
	config := hub.attached("ORDERS")
	config.From = []string{"seen.>"}
	config.Users = map[string]User{"root": {Roles: []string{"admin"}}, "ann": {Roles: []string{"subscriber"}}, "attached": {Roles: []string{"subscriber"}}}
	logins := func(annMay string) string {
		return `authorization { timeout: 60, users: [{user: root, password: secret-root, permissions: {publish: {deny: "secret.top"}}},
			{user: ann, password: secret-ann, permissions: {publish: "` + annMay + `"}}] }`
	}
	config.NATS.Config = logins("billing.ann")
	b := startBroker(t, config)
	own := theirStreams{durableJS(t, b, passwordOf("root")...), t}
	own.add("BOTH")
	own.add("HERE")
	root, ann, remote := connectClient(t, b, passwordOf("root")...), connectClient(t, b, passwordOf("ann")...), hub.client()
	for _, refused := range []struct {
		by        *client.Client
		owner, to string
		code      int
		says      string
	}{
		{root, "", "orders.again", wire.CodeBadRequest, "would loop"},
		{root, "", "feed.x", wire.CodeBadRequest, "ORDERS takes in what stream FEED stores"},
		{root, "", "echo.x", wire.CodeBadRequest, "would loop"},
		{root, "", "seen.x", wire.CodeBadRequest, "would loop"},
		{root, "", wire.Inbox, wire.CodeBadRequest, "could loop"},
		{root, "", "$JS.API.STREAM.DELETE.ORDERS", wire.CodeBadRequest, "belongs to Coppice or to NATS"},
		{root, "", "billing.*", wire.CodeBadRequest, "no wildcard"},
		{root, "", "billing.x 1\r\nPUB y", wire.CodeBadRequest, "no wildcard"},
		{root, "", "nowhere", wire.CodeBadRequest, "no stream takes"},
		{root, "", "both.x", wire.CodeBadRequest, "both this broker and the attached NATS"},
		{root, "", "secret.top", wire.CodeForbidden, "may not publish"},
		{root, "ann", "secret.x", wire.CodeForbidden, "may not publish"},
		{ann, "", "secret.x", wire.CodeForbidden, "may not publish"},
		{ann, "", "here.x", wire.CodeForbidden, "may not publish"},
		{remote, "", "billing.x", wire.CodeForbidden, "may not publish"},
	} {
		_, err := refused.by.AddDurable(ctx, client.Durable{Name: "f", Owner: refused.owner, Filter: "true", To: refused.to})
		durableRefusal(t, err, refused.code, refused.says)
	}

	durableAdd(t, ann, client.Durable{Name: "f", Filter: "true", To: "billing.ann"})
	durableAdd(t, root, client.Durable{Name: "here", Filter: "true", To: "here.x"})
	_, err := ann.UpdateDurable(ctx, client.Durable{Name: "f", To: "secret.x"})
	durableRefusal(t, err, wire.CodeBadRequest, "set when it is added")
	publish(t, root, `{"n":0}`)
	hub.holds("BILLING", `{"n":0}`)
	own.holds("HERE", `{"n":0}`)

	t.Log("a permission that is taken away stops it")
	config = b.config
	config.NATS.Config = logins("billing.other")
	testkit.Must(t, b.Reload(config))
	publish(t, root, `{"n":1}`)
	durableUntil(t, ann, "f", "to be blocked", func(d client.DurableInfo) bool { return strings.Contains(d.Blocked, "may not publish") })
	hub.holds("BILLING", `{"n":0}`)
}

func TestAReplicatedStreamIsReadAndFedThroughTheLossOfAServer(t *testing.T) {
	t.Parallel()
	routes := []string{testkit.Address(t), testkit.Address(t), testkit.Address(t)}
	var hubs []*theirNATS
	for i, route := range routes {
		hubs = append(hubs, startTheirNATS(t, func(o *server.Options) {
			o.ServerName, o.Routes = fmt.Sprint("hub", i), server.RoutesFromStr("nats://"+strings.Join(routes, ",nats://"))
			o.Cluster = server.ClusterOpts{Name: "hubs", Host: "127.0.0.1", Port: portOf(t, route)}
		}))
	}
	stays := hubs[1]
	for _, name := range []string{"ORDERS", "BILLING"} {
		testkit.Eventually(t, "the servers to make "+name, func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := stays.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{strings.ToLower(name) + ".>"}, Replicas: 3, AllowDirect: true})
			return err == nil
		})
	}
	order := func(n int) {
		testkit.Eventually(t, "an order to be stored", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := stays.Publish(ctx, "orders.x", []byte(durableNumbers(n, n+1)[0]), jetstream.WithMsgID(fmt.Sprint(n)))
			return err == nil
		})
	}
	order(0)
	c := connectClient(t, startBroker(t, hubs[0].attached("ORDERS"))) // it learns of the other servers from this one
	durableAdd(t, c, client.Durable{Name: "f", Filter: "true", From: fromTheStart, To: "billing.x"})
	stays.holds("BILLING", `{"n":0}`)
	natstest.Stop(hubs[0].server)
	order(1)
	order(2)
	sourceReaches(t, c, "ORDERS", 3)
	durableUntil(t, c, "f", "to forward all", func(d client.DurableInfo) bool { return d.Waiting == 0 })
	stays.holds("BILLING", durableNumbers(0, 3)...)
}
