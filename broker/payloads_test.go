package broker

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

const (
	jobFile = "testdata/payloads/job.proto"
	jobType = "application/protobuf; proto=depot.Job"
	// protobufLists is {"a":[1],"b":[1]}.
	protobufLists = "\x0a\x01\x01\x12\x01\x01"
)

func jobPayloads() PayloadsConfig {
	return PayloadsConfig{
		Proto:   []string{jobFile},
		Types:   []PayloadType{{Header: "Kind", Value: "job", Proto: "depot.Job"}},
		Schemas: []PayloadSchema{{Filter: `$header["Checked"] == "yes"`, File: "testdata/payloads/job.schema.json"}},
	}
}

func protobufJob(city string, done bool, kg byte) string {
	return fmt.Sprintf("\x1a%c%s%s\x28%c", len(city), city, map[bool]string{true: "\x20\x01"}[done], kg)
}

func gzipped(text string) string {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func publishAs(t *testing.T, c *client.Client, contentType string, payloads ...string) {
	t.Helper()
	for _, payload := range payloads {
		testkit.Must(t, c.Publish(testkit.Context(t), []byte(payload), typed(contentType)))
	}
	testkit.Must(t, c.Flush(testkit.Context(t)))
}

func payloadsStatus(t *testing.T, c *client.Client) (status wire.PayloadsStatus) {
	t.Helper()
	all, err := c.Status(testkit.Context(t), 0, 1)
	testkit.Must(t, err)
	testkit.Must(t, json.Unmarshal(all.Sections["payloads"], &status))
	return status
}

func mentions(texts []string, part string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, part) })
}

func TestProtobufHasFieldsForEveryPartOfTheBroker(t *testing.T) {
	t.Parallel()
	config := withPasswords(map[string]User{"admin": {Roles: []string{"admin"}}, "cork": {Roles: []string{"subscriber"}, Filter: `home_city == "Cork"`}})
	config.HTTP, config.Payloads = "127.0.0.1:0", jobPayloads()
	b, ctx := startBroker(t, config), testkit.Context(t)
	admin := connectClient(t, b, passwordOf("admin")...)
	bounded := subscribe(t, connectClient(t, b, passwordOf("cork")...), `state == 1`)
	frame, _ := consoleMatches(t, b, "admin", `kg == 3`)
	jobs := []string{protobufJob("Sligo", true, 1), protobufJob("Cork", false, 2), protobufJob("Cork", true, 3)}
	publishAs(t, admin, jobType, jobs...)
	expect(t, bounded, jobs[2])

	shown := frame().Latest[0]
	if want := `{"a":[],"b":[],"home_city":"Cork","state":"DONE","kg":3}`; shown.Payload != want || shown.Base64 != base64.StdEncoding.EncodeToString([]byte(jobs[2])) {
		t.Errorf("the console shows %+v, want %s", shown, want)
	}
	testkit.Eventually(t, "the fields to be seen", func() bool {
		catalogue, err := operator.Fields(ctx, admin, wire.Events)
		testkit.Must(t, err)
		return strings.Contains(fmt.Sprint(catalogue), "home_city")
	})
	e, err := operator.Explain(ctx, admin, wire.ExplainRequest{
		Filter: `homeCity == "Cork" && state == "OPEN"`, Base64: []byte(protobufJob("Cork", false, 51)), Headers: nats.Header{"Kind": {"job"}, "Checked": {"yes"}},
	})
	if err != nil || !*e.Matches || e.Sample.True != 1 || len(e.Warnings) != 1 || !mentions(e.Warnings, "at /kg, rule maximum") {
		t.Errorf("explained as %+v, %v", e, err)
	}

	publishAs(t, admin, "application/protobuf; proto=other.Job", jobs...)
	testkit.Must(t, admin.Publish(ctx, []byte(gzipped("GIF")), nats.Header{"Content-Type": {"Image/GIF"}, "Content-Encoding": {"gzip"}}))
	publish(t, admin, "a line", "")
	if got := fmt.Sprint(payloadsStatus(t, admin).Opaque); got != "map[image/gif:1 none:1 other.Job:3]" {
		t.Errorf("counted %s", got)
	}
	if _, metrics := consoleAsk(t, b, "admin", "GET /metrics", ""); !strings.Contains(metrics, `coppice_messages_opaque_total{type="other.Job"} 3`) {
		t.Error("the metrics do not count the unknown type")
	}
	testkit.Eventually(t, "a warning of the unknown type", func() bool {
		e, err := operator.Explain(ctx, admin, wire.ExplainRequest{Filter: `colour == "red"`})
		return err == nil && mentions(e.Warnings, "Protobuf of other.Job has no fields")
	})
	for i := range 200 {
		testkit.Must(t, admin.Publish(ctx, []byte("x"), typed(fmt.Sprint("image/", i))))
	}
	testkit.Must(t, admin.Flush(ctx))
	if counts := payloadsStatus(t, admin).Opaque; len(counts) != 101 || counts["other"] != 103 {
		t.Errorf("%d types are counted, and %d others", len(counts), counts["other"])
	}
}

func TestARetainedMessageKeepsTheTypeThatItsSubjectGaveIt(t *testing.T) {
	t.Parallel()
	config, ctx := retaining(t), testkit.Context(t)
	source := filepath.Join(t.TempDir(), "job.proto")
	text, err := os.ReadFile(jobFile)
	testkit.Must(t, errors.Join(err, os.WriteFile(source, text, 0o600)))
	config.Listen, config.From = "127.0.0.1:0", []string{"jobs.>"}
	config.Payloads = PayloadsConfig{Proto: []string{source}, Types: []PayloadType{{Subject: "jobs.*", Proto: "depot.Job"}}}
	b := startBroker(t, config)
	c, stock := connectClient(t, b), connectStock(t, b)
	live, renamed, job := subscribe(t, c, `kg == 60`), subscribe(t, c, `weight == 61`), protobufJob("Cork", true, 60)
	testkit.Must(t, errors.Join(stock.Publish("jobs.too.deep", []byte(job)), stock.Publish("jobs.new", []byte(job))))
	if m, err := live.Next(ctx); err != nil || m.Header.Get(wire.HeaderSubject) != "jobs.new" || m.Header.Get(filter.HeaderContentType) != jobType {
		t.Fatalf("got %+v, %v", m, err)
	}

	// The rule goes, a field is renamed, and a schema comes that the stored message would fail.
	testkit.Must(t, os.WriteFile(source, []byte("message {"), 0o600))
	if err := b.Reload(config); err == nil || !strings.Contains(err.Error(), "job.proto:1:9") {
		t.Errorf("a broken file was reloaded with %v", err)
	}
	testkit.Must(t, os.WriteFile(source, bytes.Replace(text, []byte("kg"), []byte("weight"), 1), 0o600))
	config.Payloads.Types, config.Payloads.Schemas = nil, []PayloadSchema{{Filter: "weight == 60", File: "testdata/payloads/job.schema.json"}}
	testkit.Must(t, b.Reload(config))
	publishAs(t, c, jobType, protobufJob("Cork", true, 61))
	expect(t, renamed, protobufJob("Cork", true, 61))
	expect(t, subscribe(t, c, `weight >= 60`, client.Since(time.Hour)), job, protobufJob("Cork", true, 61))
	if err := errors.Join(c.Publish(ctx, []byte(job), typed(jobType)), c.Flush(ctx)); err == nil || !strings.Contains(err.Error(), "rule required") {
		t.Errorf("the new schema gave %v", err)
	}
}

func TestSitesNameTheProtobufTypesInWhichTheyDiffer(t *testing.T) {
	t.Parallel()
	sites, ctx := sitesChain(t, Config{Payloads: jobPayloads()}, Config{}, Config{Payloads: jobPayloads()}), testkit.Context(t)
	a, b, c := sites[0], sites[1], sites[2]
	const lacks = "site b lacks the Protobuf types of package depot"
	atB := subscribe(t, b.c, `kg == 7`)
	for at, sub := range map[string]*client.Subscription{"origin": subscribe(t, a.c, `kg == 7`), "reader": atB, "relay": subscribe(t, c.c, `kg == 7`)} {
		if !mentions(sub.Warnings(), lacks) {
			t.Errorf("with the %s lacking, the warnings are %q", at, sub.Warnings())
		}
	}
	everything := subscribe(t, b.c, `has($header["Content-Type"])`)
	if mentions(everything.Warnings(), lacks) {
		t.Errorf("a filter on headers was warned: %q", everything.Warnings())
	}
	job := protobufJob("Cork", true, 7)
	publishAs(t, a.c, jobType, job)
	expect(t, everything, job)
	if _, err := atB.Next(ctx); err == nil || !strings.Contains(err.Error(), "depot.Job, which site b lacks") {
		t.Errorf("the subscriber was told %v", err)
	}

	config := b.config
	config.Payloads = jobPayloads()
	testkit.Must(t, b.Reload(config))
	var atC *client.Subscription
	testkit.Eventually(t, "the sites to agree", func() bool {
		atC = subscribe(t, c.c, `state == "DONE" && kg == 8`)
		return !mentions(atC.Warnings(), "Protobuf types")
	})
	publishAs(t, a.c, jobType, job, protobufJob("Cork", true, 8))
	expect(t, atB, job)
	expect(t, atC, protobufJob("Cork", true, 8))
}

func TestTheTreeSplitsOnAnEnumsNamesAndStillServesItsNumbers(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{Reflection: reflectionQuick(), Payloads: jobPayloads()})
	c := connectClient(t, b)
	subs := subscribeEach(t, c, `%s`, `state == "DONE"`, `state == "DONE" && true`, `state == "OPEN"`)
	treeAwaitCovered(t, b, len(subs))
	subs = append(subs, subscribe(t, c, `state == 1`), subscribe(t, c, `state in [0, 7]`))
	plain := listenTo(t, connectStock(t, b), "coppice.ch.>")
	open, done := protobufJob("Cork", false, 1), protobufJob("Cork", true, 2)
	publishAs(t, c, jobType, open, done, open, done)
	for i, want := range []string{done, done, open, done, open} {
		expect(t, subs[i], want, want)
	}
	if m := nextStock(t, plain); !strings.Contains(m.Subject, "state=OPEN") {
		t.Errorf("the default of the enum came on %s", m.Subject)
	}
}

func TestStatusNamesANodeThatLacksTypes(t *testing.T) {
	t.Parallel()
	nodes, _ := startCluster(t, Config{}, func(config *Config) {
		if !strings.Contains(config.NATS.Config, "server_name: n2") {
			config.Payloads = jobPayloads()
		}
	})
	publishAs(t, connectClient(t, nodes[2]), jobType, protobufLists)
	status := payloadsStatus(t, connectClient(t, nodes[0]))
	if len(status.Warnings) != 1 || !mentions(status.Warnings, "node n2 lacks the Protobuf types of package depot") || status.Opaque["depot.Job"] != 1 {
		t.Errorf("got %+v", status)
	}
}
