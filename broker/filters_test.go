package broker

import (
	"bytes"
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestEveryFilterCaseThroughALiveBroker(t *testing.T) {
	t.Parallel()
	cases, err := os.ReadFile("../filter/testdata/filters.jsonl")
	testkit.Must(t, err)
	c, ctx := connectClient(t, startBroker(t, Config{})), testkit.Context(t)
	// Earlier subscriptions stay, so that each case runs in a fuller index.
	for line := range bytes.Lines(cases) {
		var want struct {
			Filter, Refused string
			Match, Skip     []string
		}
		testkit.Must(t, json.Unmarshal(line, &want))
		if want.Refused != "" {
			if _, err := c.Subscribe(ctx, want.Filter); err == nil || !strings.Contains(err.Error(), "column") {
				t.Errorf("%s: got %v; want it refused because %s", want.Filter, err, want.Refused)
			}
			continue
		}
		t.Log(want.Filter)
		sub := subscribe(t, c, want.Filter)
		// A repeat of the last match would stand in the way of the second round.
		for range 2 {
			publish(t, c, append(want.Skip, want.Match...)...)
			expect(t, sub, want.Match...)
		}
	}
}

func TestFormatsShareOneInboxAndHeadersPassThrough(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	c, nc, ctx := connectClient(t, b), connectStock(t, b), testkit.Context(t)
	const src = `$ce.type == "job" && $ce.data.kg < 10 || job.kg < 10 || $header["x-kg"] < 10`
	sub, where := subscribe(t, c, src), subscribeStock(t, nc, wire.Where(src))
	awaitSubscribers(t, b, 2)

	messages := func(kg string) []*nats.Msg {
		all := []*nats.Msg{
			{Header: nats.Header{"Content-Type": {"application/cloudevents+json"}}, Data: []byte(`{"specversion":"1.0", "type":"job", "data":{"kg":` + kg + `}}`)},
			{Header: nats.Header{"ce-specversion": {"1.0"}, "ce-type": {"job"}, "content-type": {"application/json"}}, Data: []byte(`{"kg":` + kg + `}`)},
			{Header: nats.Header{}, Data: []byte("<?xml version='1.0' encoding='ISO-8859-1'?><job to='K\xf6ln'><kg>" + kg + "</kg></job>")},
			{Header: nats.Header{"X-Kg": {kg}, "Content-Type": {"application/octet-stream"}}, Data: []byte("{\x00\xff")},
			{Header: nats.Header{"X-Kg": {kg}}},
		}
		for _, m := range all {
			m.Subject = wire.Inbox
			m.Header["traceparent"] = []string{"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}
			m.Header["x-MiXed"] = []string{"one", "two: 2"}
		}
		return all
	}
	for _, m := range append(messages("10"), messages("9.5")...) {
		testkit.Must(t, nc.PublishMsg(m))
	}
	for _, want := range messages("9.5") {
		fromGo, err := sub.Next(ctx)
		testkit.Must(t, err)
		for _, got := range []*nats.Msg{{Header: fromGo.Header, Data: fromGo.Payload}, nextStock(t, where)} {
			users := nats.Header{}
			for name, values := range got.Header {
				if !strings.HasPrefix(name, "Coppice-") && !strings.HasPrefix(name, "Nats-") {
					users[name] = values
				}
			}
			if !bytes.Equal(got.Data, want.Data) || !reflect.DeepEqual(users, want.Header) {
				t.Fatalf("got %v %q, want %v %q", got.Header, got.Data, want.Header, want.Data)
			}
		}
	}
}
