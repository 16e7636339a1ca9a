package broker

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// The crossing table sends every awkward message through every way in, on every layout, and reads it through every way
// out, at every place, with every awkward filter. Each cell must deliver the same, or refuse and count.
//
// A feature adds its row to crossingMessages or crossingFilters, its column to waysIn or waysOut, or its layout to layouts.

// A fate is what becomes of a message. With none, every subscriber whose filter it matches gets it whole.
type fate int

const (
	// rejected is for one that nobody gets, and that its site counts.
	rejected fate = iota + 1
	// unstorable is for one that is rejected where messages are retained, since no copy of it would fit in a stream.
	unstorable
	// unmet is for one that a retained stream refuses, if its publisher waits to hear.
	unmet
)

type crossingMessage struct {
	name    string
	header  nats.Header
	payload string
	fate    fate
	// lists says that it has the lists which the costly filter reads.
	lists bool
	// placed says that it lies where and when the filter of functions asks.
	placed bool
}

func jsonList(items int) string { return "[" + strings.Repeat("1,", items-1) + "1]" }

func typed(contentType string) nats.Header { return nats.Header{"Content-Type": {contentType}} }

func manyHeaders(count int) nats.Header {
	header := nats.Header{}
	for i := range count {
		header[fmt.Sprint("H", i)] = []string{"v"}
	}
	return header
}

// padded returns JSON of exactly so many bytes.
func padded(bytes int) string {
	return `{"pad":"` + strings.Repeat("x", bytes-len(`{"pad":""}`)) + `"}`
}

func placedAt(lon float64, id uint64) string {
	return fmt.Sprintf(`{"lat":"-16.3","lon":%v,"id":%d,"ip":"10.1.2.3","ms":1577836800000}`, lon, id)
}

// crossingPayload is the limit of a payload: the default, but for the race detector.
var crossingPayload = testkit.Load(1 << 20)

var crossingMessages = []crossingMessage{
	{name: "JSON", payload: `{"city":"Köln","n":1}`},
	{name: "XML", payload: `<?xml version="1.0"?><job n="1"><city>Cork</city></job>`},
	{name: "text", payload: "plain words\r\nPUB x 0\r\n\r\n"},
	{name: "bytes", header: typed("application/octet-stream"), payload: "{\x00\xff\xfe\r\n"},
	{name: "a binary CloudEvent", header: nats.Header{"ce-specversion": {"1.0"}, "ce-type": {"t"}}, payload: `{"n":1}`},
	{name: "empty"},
	{name: "the largest payload", payload: padded(crossingPayload)},
	{name: "a byte too large", payload: padded(crossingPayload + 1), fate: rejected},
	{name: "broken JSON", payload: `{"n":`, fate: rejected},
	{name: "broken XML", header: typed("application/xml"), payload: `<a><b></a>`, fate: rejected},
	{name: "header names that client libraries refuse", header: nats.Header{"app/version": {"1"}, "a(b)": {"2"}, "größe": {"3"}}, payload: "{}"},
	{name: "repeated, empty and mixed-case headers", header: nats.Header{"X-a": {"2", "1"}, "x-A": {"3"}, "Empty": {""}}, payload: "{}"},
	{name: "headers that look like a server's word", header: nats.Header{"Status": {"409"}, "Description": {"Consumer Deleted"}}},
	{name: "headers that only the broker may set", header: nats.Header{"Coppice-Notice": {"gap"}, "coppice-lost": {"9"}, "Coppice-Deleted": {"deleted"}, "Nats-Trace": {"x"}}, payload: "{}"},
	{name: "a thousand headers", header: manyHeaders(1000), payload: "{}"},
	{name: "a huge header", header: nats.Header{"Huge": {strings.Repeat("h", 64_000)}}, payload: "{}"},
	{name: "a header at JetStream's limit", header: nats.Header{"Huge": {strings.Repeat("h", 65_350)}}, payload: "{}", fate: unstorable},
	{name: "headers beyond JetStream's limit", header: nats.Header{"Huge": {strings.Repeat("h", 70_000)}}, payload: "{}", fate: unstorable},
	{name: "headers that were meant for another stream", payload: "{}", header: nats.Header{
		"Nats-TTL": {"1h"}, "Nats-Rollup": {"all"}, "Nats-Batch-Id": {"b"}, "Nats-Batch-Sequence": {"2"}, "Nmqtt-Pub": {"1"},
	}},
	{name: "a condition for another stream", header: nats.Header{"Nats-Expected-Stream": {"ORDERS"}}, payload: "{}", fate: unmet},
	{name: "a place across longitude 180", payload: placedAt(-179.95, math.MaxUint64), placed: true},
	{name: "a place too far away", payload: placedAt(-179.5, math.MaxUint64)},
	{name: "an unsigned id that is one less", payload: placedAt(179.95, math.MaxUint64-1)},
	{name: "Protobuf", header: typed(jobType), payload: protobufLists, lists: true},
	{name: "Protobuf whose type the config gives", header: nats.Header{"Kind": {"job"}}, payload: protobufLists, lists: true},
	{name: "Protobuf with a forged type", header: nats.Header{filter.HeaderContentType: {jobType}}, payload: protobufLists},
	{name: "Protobuf of an unknown type", header: typed("application/protobuf; proto=other.Job"), payload: protobufLists},
	{name: "truncated Protobuf", header: typed(jobType), payload: protobufLists[:5], fate: rejected},
	{name: "MessagePack", header: typed("application/msgpack"), payload: "\x82\xa1a\x91\x01\xa1b\x91\x01", lists: true},
	{name: "CBOR in gzip", header: nats.Header{"Content-Type": {"application/cbor"}, "Content-Encoding": {"gzip"}}, payload: gzipped("\xa2\x61a\x81\x01\x61b\x81\x01"), lists: true},
	{name: "a bomb", header: nats.Header{"Content-Encoding": {"gzip"}}, payload: gzipped(padded(crossingPayload + 1)), fate: rejected},
	{name: "a log line", payload: "[INFO] <pump> started"},
	{name: "JSON that fails its schema", header: nats.Header{"Checked": {"yes"}}, payload: `{"kg":51}`, fate: rejected},
	{name: "long lists", payload: fmt.Sprintf(`{"a":%s,"b":%[1]s}`, jsonList(150)), lists: true},
}

// A sent is a message as one way in published it.
type sent struct {
	crossingMessage
	way *wayIn
}

// as gives a message the headers that name it, and that the bounded login and thinning go by.
func (m crossingMessage) as(way *wayIn, region string) sent {
	m.name = way.name + ": " + m.name
	m.header = maps.Clone(m.header)
	if m.header == nil {
		m.header = nats.Header{}
	}
	m.header["Case"], m.header["Region"] = []string{m.name}, []string{region}
	return sent{m, way}
}

type crossingFilter struct {
	name, source, user string
	// thinned gives each message a key of its own, so that thinning must let all of them through.
	thinned bool
	matches func(sent) bool
}

var crossingFilters = []crossingFilter{
	{name: "all", source: "true", user: "subscriber", matches: func(sent) bool { return true }},
	{name: "bounded", source: "true", user: "bounded", matches: func(m sent) bool { return m.header.Get("Region") == "eu" }},
	{name: "thinned", source: `$header["Case"] != nil`, user: "subscriber", thinned: true, matches: func(sent) bool { return true }},
	{name: "functions", user: "subscriber", matches: func(m sent) bool { return m.placed || m.lists }, source: `$time > date("1 Jan 2020") && (has(b) ||
		distance(number(lat), lon, -16.3, 179.99) < 9000 && within(number(lat), lon, '{"type":"Polygon","coordinates":[[[170,-10],[190,-10],[180,-20]]]}') &&
		id == 18446744073709551615 && cidr(ip, "10.0.0.0/8") && unixMilli(ms) < $time)`},
	// On the long lists it takes more than its share, so from there on it lags.
	{name: "costly", source: "none(a, any(b, # == -1 || # == -2 || # == -3 || # == -4 || # + 1 == 0 || # + 2 == 0 || # + 3 == 0 || # + 4 == 0))", user: "subscriber", matches: func(m sent) bool { return m.lists }},
}

// tooCostly runs out of steps on the message with long lists, and matches a probe.
var tooCostly = crossingFilter{name: "suspended", source: "none(a, any(b, any(a, # * 2 == 1)))", user: "subscriber"}

// marker returns a small message that every filter matches. Readers pass over those that are named "probe".
func marker(name string) crossingMessage {
	return crossingMessage{name: name, payload: `{"a":[1],"b":[1]}`, lists: true}
}

func TestCrossingTable(t *testing.T) {
	t.Parallel()
	for _, l := range layouts {
		for _, retained := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, retained %t", l.name, retained), func(t *testing.T) {
				t.Parallel()
				c := newCrossing(t, l, retained)
				c.carryEveryMessage(t)
				c.holdAtOnce(t)
				c.askEveryMessage(t)
				c.suspendEveryReader(t)
			})
		}
	}
}

func (c *crossing) carryEveryMessage(t *testing.T) {
	readers := c.startReaders(t, crossingFilters, waysOut...)
	var all []sent
	for _, way := range c.ways {
		c.probe(t, way, readers)
		for i, m := range append(slices.Clone(crossingMessages), marker("the end")) {
			region := []string{"eu", "us"}[i%2]
			if m.lists {
				region = "eu"
			}
			if c.retained && m.fate == unstorable {
				m.fate = rejected
			}
			if m := m.as(way, region); way.publish(m) {
				all = append(all, m)
			}
		}
		for _, r := range readers {
			r.await(t, "the end", func() bool { return r.has(way.name + ": the end") })
		}
	}
	for _, r := range append(readers, c.startReaders(t, crossingFilters, replayOut, catchUpOut)...) {
		r.await(t, "the last end", func() bool { return r.has(all[len(all)-1].name) })
		r.check(t, all)
		r.Stop()
	}
	want := count(all, func(m sent) bool { return m.fate == rejected })
	testkit.Eventually(t, fmt.Sprint(want, " rejections to be counted"), func() bool { return c.status(t).Rejected == want })
}

// holdAtOnce shows that a where subject holds from the moment that a plain subject does, at every place of the site.
func (c *crossing) holdAtOnce(t *testing.T) {
	publisher := c.places[0].stock(t, "admin")
	for _, at := range c.places {
		if at.name == "another site" { // there a feed is negotiated first
			continue
		}
		subscriber := at.stock(t, "admin")
		for n := range 20 {
			where, plain := subscribeStock(t, subscriber, wire.Where(fmt.Sprint("round==", n))), subscribeStock(t, subscriber, fmt.Sprint("round.", n))
			for arrived := 0; arrived == 0; arrived, _, _ = plain.Pending() {
				testkit.Must(t, errors.Join(publisher.Publish(plain.Subject, nil), publisher.Flush()))
			}
			testkit.Must(t, publisher.Publish(wire.Inbox, fmt.Appendf(nil, `{"round":%d}`, n)))
			expectStock(t, where, fmt.Sprintf(`{"round":%d}`, n))
		}
		subscriber.Close()
	}
}

// askEveryMessage sends the messages as requests, to a responder with each filter at each place.
func (c *crossing) askEveryMessage(t *testing.T) {
	conn, reply, answers := rawClient(t, c.places[0])
	way, ctx := &wayIn{name: "a request"}, testkit.Context(t)
	ask := func(m sent) (answer string) {
		testkit.Must(t, conn.Write(raw.AppendPublish(nil, wire.Ask+" "+reply, filter.NewHeader(m.header), []byte(m.payload))))
		select {
		case answer = <-answers:
		case <-ctx.Done():
			t.Fatalf("%s was not answered", m.name)
		}
		return answer
	}
	for _, at := range c.places {
		for _, f := range crossingFilters {
			if f.thinned || f.user == "bounded" || c.retained && f.name != "all" {
				continue
			}
			r, nc := &reader{name: fmt.Sprintf("a responder at %s, with the filter %q", at.name, f.name), filter: f}, at.stock(t, f.user)
			_, err := nc.Subscribe(wire.AnswerSubject(f.source), func(m *nats.Msg) {
				r.take(m.Header, m.Data)
				_ = m.Respond([]byte(r.name))
			})
			testkit.Must(t, err)
			probe := marker("probe").as(way, "eu")
			r.await(t, "a probe", func() bool { return ask(probe) == r.name })
			var all []sent
			for _, m := range crossingMessages {
				all = append(all, m.as(way, "eu"))
				m, want := all[len(all)-1], wire.NoResponders
				if m.fate == rejected {
					want = `"code":400`
				} else if f.matches(m) {
					want = r.name
				}
				if got := ask(m); !strings.Contains(got, want) {
					t.Errorf("%s: %s got %q, want %q", r.name, m.name, got, want)
				}
			}
			r.check(t, all)
			nc.Close()
			r.await(t, "to have gone", func() bool { return !c.answers(t, f.source) })
		}
	}
}

// answers reports whether any place knows of a responder with a filter.
func (c *crossing) answers(t *testing.T, source string) bool {
	return slices.ContainsFunc(c.places, func(at place) bool {
		nc := cmp.Or(at.broker, &at).stock(t, "admin")
		defer nc.Close()
		var status client.Status
		testkit.Must(t, wire.Call(testkit.Context(t), nc, wire.StatusSubject, wire.StatusRequest{}, &status))
		return slices.ContainsFunc(status.Interests, func(in client.InterestStatus) bool { return in.Subject == wire.AnswerSubject(source) })
	})
}

// suspendEveryReader shows that a filter which is too costly is never left to miss messages in silence.
func (c *crossing) suspendEveryReader(t *testing.T) {
	readers, way := c.startReaders(t, []crossingFilter{tooCostly}, waysOut...), c.ways[0]
	c.probe(t, way, readers)
	way.publish(crossingMessages[len(crossingMessages)-1].as(way, "eu"))
	for _, r := range append(readers, c.startReaders(t, []crossingFilter{tooCostly}, replayOut, catchUpOut)...) {
		r.await(t, "to be told of the suspension", func() bool { return r.wasTold("too many steps") })
	}
}

// probe returns once every reader gets what a way in publishes.
func (c *crossing) probe(t *testing.T, way *wayIn, readers []*reader) {
	probe := marker("probe").as(way, "eu")
	for _, r := range readers {
		r.await(t, "a probe from "+way.name, func() bool { return r.has(probe.name) || !way.publish(probe) })
	}
}

// check compares all that a reader has had with all that was sent.
func (r *reader) check(t *testing.T, all []sent) {
	t.Helper()
	got, told := r.received()
	var want []sent
	for _, m := range all {
		if m.fate != rejected && r.filter.matches(m) {
			want = append(want, m)
		}
	}
	if !slices.EqualFunc(got, want, func(got *nats.Msg, want sent) bool { return got.Header.Get("Case") == want.name }) {
		t.Errorf("%s got\n%s\nand was told %q; want\n%s", r.name, listNames(got, func(m *nats.Msg) string { return m.Header.Get("Case") }),
			told, listNames(want, func(m sent) string { return m.name }))
		return
	}
	for i, m := range got {
		if subject := m.Header.Get(wire.HeaderSubject); subject != want[i].way.source {
			t.Errorf("%s: %s came from the subject %q", r.name, want[i].name, subject)
		}
		if name := m.Header.Get(wire.HeaderStream); (name == "STREAMED") != (want[i].way.source == crossingStreamed) {
			t.Errorf("%s: %s came from the stream %q", r.name, want[i].name, name)
		}
		if !maps.EqualFunc(r.publishersOwn(m.Header), withoutReserved(want[i].header), slices.Equal) || !bytes.Equal(m.Data, []byte(want[i].payload)) {
			t.Errorf("%s: %s came as %.300v with %.100q", r.name, want[i].name, fmt.Sprint(m.Header), m.Data)
		}
	}
	if len(told) > 0 || r.dropped != nil && r.dropped() > 0 {
		t.Errorf("%s lost nothing, and was told %q", r.name, told)
	}
}

// publishersOwn leaves out the headers that the broker adds.
func (r *reader) publishersOwn(header nats.Header) nats.Header {
	header = maps.Clone(header)
	for _, name := range []string{wire.HeaderSubject, wire.HeaderStream, wire.HeaderStreamSequence, wire.HeaderStreamTime} {
		delete(header, name)
	}
	if header.Get("Kind") == "job" {
		delete(header, filter.HeaderContentType)
	}
	if r.retained {
		delete(header, wire.HeaderSequence)
	}
	if r.dropped != nil {
		delete(header, wire.HeaderMsgID)
		delete(header, wire.HeaderLost)
	}
	return header
}

func withoutReserved(header nats.Header) nats.Header {
	header = maps.Clone(header)
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return strings.HasPrefix(strings.ToLower(name), "coppice-") || strings.HasPrefix(name, "Nats-") || strings.HasPrefix(name, "Nmqtt-")
	})
	return header
}

func count[T any](items []T, counts func(T) bool) (n uint64) {
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return n
}

func listNames[T any](items []T, name func(T) string) string {
	var names []string
	for _, item := range items {
		names = append(names, "\t"+name(item))
	}
	return strings.Join(names, "\n")
}
