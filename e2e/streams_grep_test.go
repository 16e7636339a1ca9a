package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestGrepSearchesAStreamAndLeavesItAsItWas(t *testing.T) {
	t.Parallel()
	hub, _ := startStockServer(t, func(t *testing.T, leafAddress string) (string, nats.Option, []string) {
		config, login, attach := withAccounts(t, leafAddress)
		return strings.Replace(config, "users: [", `users: [{user: blind, password: blind, permissions: {publish: "$JS.API.STREAM.INFO.*"}}, `, 1), login, attach
	})
	ctx, url := testkit.Context(t), strings.Replace(hub.url, "//", "//shop:shop@", 1)
	orders := hub.addStream(jetstream.StreamConfig{
		Name: "ORDERS", Subjects: []string{"orders.>"}, ConsumerLimits: jetstream.StreamConsumerLimits{InactiveThreshold: 20 * time.Second},
	})
	hub.addStream(jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs"}, Retention: jetstream.WorkQueuePolicy})
	hub.addStream(jetstream.StreamConfig{Name: "EMPTY"})
	hub.addStream(jetstream.StreamConfig{Name: "MIXED", Subjects: []string{"mixed"}})
	publish := func(subject, payload string, header nats.Header) {
		_, err := hub.js.PublishMsg(ctx, &nats.Msg{Subject: subject, Data: []byte(payload), Header: header})
		testkit.Must(t, err)
	}
	const count = 10_000
	for n := range count - 1 {
		testkit.Must(t, hub.js.Conn().Publish([]string{"orders.eu.x", "orders.us.x"}[n%2], fmt.Appendf(nil, `{"n":%d}`, n)))
	}
	publish("orders.eu.last", `{"n":9999}`, nats.Header{"Region": {"eu"}})
	for n := range 3 {
		publish("jobs", fmt.Sprintf(`{"n":%d}`, n), nil)
	}
	publish("mixed", `{"n":`, nil)
	publish("mixed", "\x08\x07", nats.Header{"Content-Type": {"application/protobuf; proto=shop.Order"}})
	bucket, err := hub.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "stock", History: 5})
	testkit.Must(t, err)
	_, errPut := bucket.PutString(ctx, "sku.1", `{"n":1}`)
	last, errLast := orders.GetMsg(ctx, count)
	testkit.Must(t, errors.Join(errPut, errLast, bucket.Delete(ctx, "sku.1"), orders.DeleteMsg(ctx, 3)))
	when := last.Time.UTC().Format(time.RFC3339Nano)

	for _, c := range []struct {
		args       []string
		code       int
		want, says string
	}{
		{args: []string{"n < 4", "--stream", "ORDERS"}, want: `{"n":0} {"n":1} {"n":3}`},
		{args: []string{"true", "--stream", "ORDERS", "--count"}, want: "9999"},
		{args: []string{`$subject startsWith "orders.us." && n < 4`, "--stream", "ORDERS"}, want: `{"n":1} {"n":3}`},
		{args: []string{`$subject == "elsewhere"`, "--stream", "ORDERS", "-c"}, want: "0"},
		{args: []string{"true", "--stream", "ORDERS", "--after", "9998"}, want: `{"n":9998} {"n":9999}`},
		{args: []string{"true", "--stream", "ORDERS", "--after", "20000"}},
		{args: []string{"true", "--stream", "ORDERS", "--since", when}, want: `{"n":9999}`},
		{args: []string{"n == 0", "--stream", "ORDERS", "--since", "1d"}, want: `{"n":0}`},
		{args: []string{`$time >= date("` + when + `") && $header["region"] == "eu"`, "--stream", "ORDERS"}, want: `{"n":9999}`},
		{args: []string{"n > 0", "--stream", "JOBS"}, want: `{"n":1} {"n":2}`},
		{args: []string{"true", "--stream", "EMPTY"}},
		{args: []string{`$header["Coppice-Bucket-Key"] == "sku.1" && n == 1`, "--stream", "stock"}, want: `{"n":1}`},
		{args: []string{`$header["Coppice-Deleted"] == "deleted"`, "--stream", "KV_stock", "-c"}, want: "1"},
		{args: []string{"m == 1", "--stream", "ORDERS"}, says: "nothing matched"},
		{
			args: []string{"n == 7", "--stream", "MIXED", "--proto", writeFile(t, "shop.proto", `syntax = "proto3"; package shop; message Order { int32 n = 1; }`)},
			code: 1, want: `{"n":7}`, says: "MIXED: message 1: broken JSON",
		},
		{args: []string{"true", "--stream", "orders"}, code: 1, says: "did you mean ORDERS?"},
		{args: []string{"true", "--stream", "orders.>"}, code: 2, says: "not the name of a stream"},
		{args: []string{"true", "--stream", "ORDERS", "--js-domain", "far"}, code: 1, says: "--js-domain"},
		{args: []string{"true", "--stream", "ORDERS", "-s", strings.Replace(hub.url, "//", "//blind:blind@", 1)}, code: 1, says: "must be allowed"},
		{args: []string{"true", "--stream", "ORDERS", "orders.json"}, code: 2, says: "give one of them"},
		{args: []string{"true", "--stream", "ORDERS", "--delimiter", ";"}, code: 2, says: "is for files"},
		{args: []string{"true", "--follow", "orders.json"}, code: 2, says: "is for a stream"},
	} {
		p := start(t, append([]string{"-s", url, "grep"}, c.args...)...)
		if code, got := p.wait(), strings.Join(p.stdout.lines(), " "); code != c.code || got != c.want || !strings.Contains(p.stderr.String(), c.says) {
			t.Errorf("%q: exit status %d and %.200q, want %d, %q and %q", c.args, code, got, c.code, c.want, c.says)
		}
	}
	var printed struct {
		Subject, Time string
		Sequence      int
	}
	testkit.Must(t, json.Unmarshal([]byte(succeed(t, "-s", url, "grep", "n == 9999", "--stream", "ORDERS", "--json")), &printed))
	if printed.Subject != "orders.eu.last" || printed.Sequence != count || printed.Time != when {
		t.Errorf("--json printed %+v", printed)
	}
	if head := startCommand(t, exec.Command("sh", "-c", `"$0" -s "$1" grep true --stream ORDERS --json | head -1`, binary, url)); head.wait() != 0 || head.stderr.String() != "" {
		t.Error("a reader that stops early was complained of")
	}
	if left, jobs := hub.state("ORDERS").Consumers, hub.state("JOBS").Msgs; left != 0 || jobs != 3 {
		t.Errorf("%d consumers are left, and %d of 3 jobs", left, jobs)
	}

	t.Log("--follow goes on through a restart of the server, and with a stream that is made anew")
	following := start(t, "-s", url, "grep", "n >= 9999", "--stream", "ORDERS", "--follow")
	hasPrinted := func(want string) {
		t.Helper()
		testkit.Eventually(t, "grep to print "+want, func() bool { return strings.Join(following.stdout.lines(), " ") == want })
	}
	hasPrinted(`{"n":9999}`)
	hub.kill()
	hub.start(t)
	testkit.Eventually(t, "the server to be back", func() bool { return hub.state("ORDERS").Msgs > 0 })
	publish("orders.eu.x", `{"n":10000}`, nil)
	hasPrinted(`{"n":9999} {"n":10000}`)
	testkit.Must(t, hub.js.DeleteStream(ctx, "ORDERS"))
	hub.addStream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	publish("orders.eu.x", `{"n":10001}`, nil)
	hasPrinted(`{"n":9999} {"n":10000} {"n":10001}`)
	following.says("made anew")
	if following.signal(syscall.SIGINT); following.wait() != 0 || hub.state("ORDERS").Consumers != 0 {
		t.Error("Ctrl-C failed it, or left its consumer")
	}
}
