package filter_test

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/filter/protofile"
	"github.com/coppice-mq/coppice/internal/testkit"
)

var shop = sync.OnceValue(func() filter.Limits {
	files, err := protofile.Load([]string{"testdata/protos/shop/order.proto"}, nil)
	if err != nil {
		panic(err)
	}
	return filter.Limits{Types: filter.NewTypes(files)}
})

func asOrder(bytes string) filter.Message {
	return typed("application/protobuf; proto=shop.Order", bytes)
}

// encodeOrder encodes one from Protobuf's JSON.
func encodeOrder(t testing.TB, text string) string {
	t.Helper()
	m := dynamicpb.NewMessage(shop().Types.Find("shop.Order"))
	testkit.Must(t, protojson.UnmarshalOptions{AllowPartial: true, Resolver: dynamicpb.NewTypes(shop().Types.Files())}.Unmarshal([]byte(text), m))
	bytes, err := proto.MarshalOptions{AllowPartial: true, Deterministic: true}.Marshal(m)
	testkit.Must(t, err)
	return string(bytes)
}

func record(number protowire.Number, inside string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), inside))
}

// orders has messages, each of which is its parts one after the other, with filters that hold for them.
var orders = []struct {
	parts []string
	holds string
}{
	{[]string{`{}`}, `id == 0 && customer_name == "" && status == "NEW" && status == 0 && gift == false && token == "" && kg == 0 && len(items) == 0 &&
		len(by_sku) == 0 && not has(floor) && not has(first) && not has(card) && not has(at) && not has(note) && not has(first.qty) && all(tags, # == "x")`},
	{[]string{`{"id":"18446744073709551615","cents":"-9223372036854775807","small":-5,"large":-6,"code":4294967295,"count":7,"credit":-8,"floor":0,"far":"x"}`},
		`id == 18446744073709551615 && id != 18446744073709551614 && cents == -9223372036854775807 && small + large == -11 && code == 4294967295 &&
		count == 7 && credit == -8 && floor == 0 && far == "x"`},
	{[]string{`{"customerName":"Ö","kg":42.3400612,"total":"-Infinity","gift":true,"token":"AP8=","weights":[0.1,3e10,"NaN"]}`},
		`customer_name == "Ö" && customerName == "Ö" && kg == 42.34006 && total < -1e308 && gift && token == "AP8=" && weights == [0.1, 3e10, nil]`},
	{[]string{`{"status":"SHIPPED","history":["PAID","LOST",7],"steps":{"-3":"PAID"},"flags":{"true":"9"}}`},
		`status == "SHIPPED" && status == 2 && status in ["PAID", "SHIPPED"] && status > 1 && status != "PAID" && status not in [0, 1] && lower(status) == "shipped" &&
		"LOST" in history && -1 in history && history[2] == 7 && history[2] != "PAID" && any(history, # < 0) && steps["-3"] == 1 && flags["true"] == 9`},
	{[]string{`{"items":[{"sku":"a","qty":2},{}],"deltas":[-1,300],"tags":["x"]}`, `{"id":1,"items":[{"status":"PAID","within":{"id":4}}],"deltas":[5]}`},
		`len(items) == 3 && items[1].qty == 0 && items[-1].within.id == 4 && any(items, .sku == "a" && .qty > 1) && any(items, .status == 1) &&
		count(items, .status == "NEW") == 2 && deltas == [-1, 300, 5] && deltas[2] == 5 && "x" in tags && len(items[0]) == 3 && items[0] != items[1]`},
	{[]string{`{"bySku":{"a":{"qty":1,"sku":"old"},"b":{}}}`, `{"bySku":{"a":{"qty":2}},"customerName":"a"}`},
		`by_sku.a.qty == 2 && by_sku.a.sku == "" && bySku.b.qty == 0 && len(by_sku) == 2 && by_sku[customer_name].qty == 2 && not has(by_sku.c)`},
	{[]string{`{"id":1,"first":{"sku":"a","within":{"id":1,"tags":["x"]}},"swap":{"qty":1}}`, `{"id":2,"first":{"qty":3,"within":{"tags":["y"]}},"card":"c"}`, `{"swap":{"sku":"s"}}`},
		`id == 2 && first.sku == "a" && first.qty == 3 && first.within.id == 1 && first.within.tags == ["x", "y"] && not has(card) && swap.qty == 0 && swap.sku == "s"`},
	{[]string{`{"at":"2026-03-01T10:00:00.250Z","took":"-0.000001s","limit":"0","note":"n","changed":"customerName,first.qty","nothing":{},"anything":null}`},
		`at == "2026-03-01T10:00:00.250Z" && date(at) > date("2026-03-01") && took == "-0.000001s" && limit == 0 && note == "n" &&
		changed == "customerName,first.qty" && len(nothing) == 0 && has(anything) && anything == nil && not has(at.seconds)`},
	{[]string{`{"extra":{"a":{"b":[1,"x",null,{"c":true}]}},"anything":[2.5]}`}, `extra.a.b[0] == 1 && extra.a.b[3].c && "x" in extra.a.b && anything == [2.5]`},
	{[]string{`{"detail":{"@type":"type.googleapis.com/shop.Item","sku":"a"}}`}, `detail["@type"] endsWith "/shop.Item" && detail.sku == "a" && detail.qty == 0 && len(detail) == 4`},
	{[]string{`{"detail":{"@type":"x/google.protobuf.Duration","value":"3s"}}`}, `detail.value == "3s"`},
	{[]string{`{"legacy":{"loose":[1,2],"line":[{"text":"a"},{"inner":{"size":1}}],"stamp":{"day":1},"[shop.region]":"eu"}}`, `{"legacy":{"stamp":{"hour":2}}}`},
		`not has(legacy.size) && not has(legacy.label) && legacy.loose == [1, 2] && legacy.line[1].inner.size == 1 && any(legacy.line, .text == "a") &&
		legacy.stamp.day + legacy.stamp.hour == 3 && legacy["[shop.region]"] == "eu"`},
}

func joinOrders(t testing.TB, parts []string) (bytes string) {
	for _, part := range parts {
		bytes += encodeOrder(t, part)
	}
	return bytes
}

func TestProtobufHasFields(t *testing.T) {
	for _, c := range orders {
		m := asOrder(joinOrders(t, c.parts))
		for term := range strings.SplitSeq(strings.ReplaceAll(c.holds, `"a" && .qty`, `"a" and .qty`), "&&") {
			checkUnder(t, shop(), term, m, true)
			checkUnder(t, shop(), "not ("+term+")", m, false)
		}
		checkAgainstProtobuf(t, m.Payload)
	}
}

func TestProtobufThatItsTypeDoesNotDescribe(t *testing.T) {
	for bytes, holds := range map[string]string{
		record(900, "unknown") + "\x08\x05":                                   `id == 5`,
		"\xa3\x06\x08\x07\xa4\x06\x08\x05":                                    `id == 5`, // after an unknown group
		"\x08\x05" + record(1, "of the wrong wire type"):                      `id == 5`,
		"\x50\x01" + record(10, "\x02\x03") + "\x50\x04":                      `deltas == [-1, 1, -2, 2]`,
		record(39, record(2, "caf\xe9")):                                      `legacy.label == "caf\ufffd"`,
		record(11, "") + record(19, ""):                                       `by_sku[""].qty == 0 && steps["0"] == "NEW"`,
		record(36, record(1, "x/other.Type")+record(2, "\xff")):               `detail.value == "/w=="`,
		record(36, record(1, "x/shop.Item")) + record(36, "\x12\x02\x10\x07"): `detail.qty == 7`,
		record(30, "\x08\xff\xff\xff\xff\xff\x7f"):                            `has(at) && at == nil`,
	} {
		checkUnder(t, shop(), holds, asOrder(bytes), true)
		checkAgainstProtobuf(t, []byte(bytes))
	}
}

func TestTheMediaTypeNamesTheProtobufType(t *testing.T) {
	for _, h := range []filter.Header{
		header("content-type", `Application/X-Protobuf;messageType="shop.Order"`), header("Content-Type", "application/vnd.google.protobuf; proto=.shop.Order"),
		header("Content-Type", "application/octet-stream", filter.HeaderContentType, "application/protobuf; proto=type.googleapis.com/shop.Order"),
	} {
		checkUnder(t, shop(), `id == 5`, filter.Message{Header: h, Payload: []byte("\x08\x05")}, true)
	}
	for _, contentType := range []string{
		"application/protobuf", "application/protobuf; proto=shop.Other", "application/vnd.google.protobuf; proto=shop.Order; encoding=delimited",
	} {
		checkUnder(t, shop(), `not has($env) && has($header["Content-Type"])`, typed(contentType, "\x08\x05\xff"), true)
	}
}

func TestNewTypesReachAMatcherThatIsRunning(t *testing.T) {
	types := new(filter.Types)
	ix := filter.NewIndex[int](filter.Limits{Types: types})
	ix.Add(parse(t, "id == 5"), 1)
	matcher := ix.NewMatcher()
	for i, files := range []*protoregistry.Files{new(protoregistry.Files), shop().Types.Files(), new(protoregistry.Files)} {
		types.Set(files)
		matched, err := matcher.Match(asOrder("\x08\x05"))
		if media, opaque := matcher.Opaque(); err != nil || len(matched) != i%2 || opaque != (i%2 == 0) || media.Proto != "shop.Order" {
			t.Errorf("round %d: matched %v, %v; opaque is %v, as %+v", i, matched, err, opaque, media)
		}
	}
}

func TestAFloatIsTheShortestDecimalThatSpellsIt(t *testing.T) {
	ix := filter.NewIndex[int](shop())
	kg, matcher, random := ix.Watch(mustField(t, "kg")), ix.NewMatcher(), rand.New(rand.NewPCG(1, 1))
	m := asOrder("")
	for i := range uint32(testkit.Load(100_000)) {
		bits := []uint32{random.Uint32(), (116+i%36)<<23 | random.Uint32()>>9, i / 4 % 255 << 23, math.Float32bits(float32(i) / 1000)}[i%4]
		m.Payload = protowire.AppendFixed32(append(m.Payload[:0], 0x25), bits)
		testkit.Must(t, matcher.Read(m))
		want, _ := strconv.ParseFloat(strconv.FormatFloat(float64(math.Float32frombits(bits)), 'g', -1, 32), 64)
		if got := matcher.Value(kg); got != filter.FloatValue(want) && !math.IsNaN(want) {
			t.Fatalf("%#x is %v, want %v", bits, got, want)
		}
	}
}

func TestTransitFeedsAgreeWithTheirTextDecodings(t *testing.T) {
	t.Parallel()
	folder := testkit.Data(t, "protobuf")
	files, err := protofile.Load([]string{filepath.Join(folder, "gtfs-realtime.proto")}, nil)
	testkit.Must(t, err)
	limits := filter.Limits{Types: filter.NewTypes(files)}
	for name, holds := range map[string]string{
		"tripupdates": `len(entity) == 49`, "alerts": `len(entity) == 51`,
		"vehiclepositions": `len(entity) == 48 && count(entity, .vehicle.trip.route_id == "Green-B") == 14 && count(entity, .vehicle.position.latitude > 42.35) == 17 &&
			count(entity, .vehicle.current_status == 0) == 22 && count(entity, .vehicle.currentStatus == "STOPPED_AT") == 17 &&
			count(entity, .vehicle.current_status == "IN_TRANSIT_TO") == 9 && entity[0].vehicle.position.latitude == 42.34006`,
	} {
		feed, err := os.ReadFile(filepath.Join(folder, name+".pb"))
		testkit.Must(t, err)
		text, err := os.ReadFile(filepath.Join(folder, name+".txtpb"))
		testkit.Must(t, err)
		decoded := dynamicpb.NewMessage(limits.Types.Find("transit_realtime.FeedMessage"))
		testkit.Must(t, prototext.Unmarshal(text, decoded))
		m := typed("application/protobuf; proto=transit_realtime.FeedMessage", string(feed))
		t.Logf("%s: %d fields agree", name, checkReadsAs(t, limits, m, (&protoOracle{types: limits.Types}).message(decoded)))
		checkUnder(t, limits, holds, m, true)
	}
}

// checkAgainstProtobuf holds the reader to Protobuf's own, on any bytes.
func checkAgainstProtobuf(t *testing.T, bytes []byte) {
	t.Helper()
	oracle := protoOracle{types: shop().Types}
	decoded, wantErr := oracle.unmarshal(shop().Types.Find("shop.Order"), bytes)
	m := asOrder(string(bytes))
	if _, err := shop().JSON(m); err != nil {
		// Protobuf looks neither into an Any, nor at the numbers in an unknown group.
		if reason := err.Error(); wantErr == nil && !oracle.confounded && !strings.Contains(reason, "deeper") && !strings.Contains(string(bytes), "shop.") && !strings.Contains(string(bytes), "google.") && !hasHugeNumber(bytes) {
			t.Fatalf("%q is refused: %v", bytes, err)
		}
		return
	} else if wantErr != nil {
		t.Fatalf("%q is accepted, but Protobuf says %v", bytes, wantErr)
	}
	want := oracle.message(decoded)
	if oracle.confounded {
		want = unspecified{}
	} else if oracle.err != nil {
		t.Fatalf("%q is accepted, but in an Any, Protobuf says %v", bytes, oracle.err)
	}
	checkReadsAs(t, shop(), m, want)
}

// hasHugeNumber reports whether some bytes could be the tag of a field beyond the greatest that a type may have.
func hasHugeNumber(bytes []byte) bool {
	for i := range bytes {
		if number, _, size := protowire.ConsumeTag(bytes[i:]); size > 0 && number > protowire.MaxValidNumber {
			return true
		}
	}
	return false
}

func FuzzProtobuf(f *testing.F) {
	for _, c := range orders {
		f.Add([]byte(joinOrders(f, c.parts)))
	}
	f.Add([]byte(record(36, record(1, "x/shop.Order")) + record(36, record(2, record(12, "")+record(12, "\x10\x01")))))
	f.Add([]byte(record(20, "\x08\x01\x0900000000")))
	f.Fuzz(checkAgainstProtobuf)
}
