package filter_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
)

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

func TestFunctions(t *testing.T) {
	m := filter.Message{
		Time: noon, Header: filter.NewHeader(map[string][]string{"Sent": {"1772452800"}, "Lat": {"53.5"}}),
		Payload: []byte(`{"id":18446744073709551615,"s":" 25 ","big":"18446744073709551614","word":"1,000","sec":1772452799.123,"ms":1772452799123,
			"v4":"10.1.2.3","v6":"2001:DB8::1%eth0","mapped":"::ffff:10.1.2.3","net":"10.0.0.0/8","lat":91}`),
	}
	for want, filters := range map[filter.Truth][]string{
		filter.True: {
			`id == 18446744073709551615`, `id > 18446744073709551614`, `id - 1 == number(big)`, `id % 10 == 5`, `id / 5 == 3689348814741910323`,
			`id == 0xffffffffffffffff`, `id < 1.8446744073709552e19`, `id not in [18446744073709551614, -1]`, `-id < -9223372036854775808`,
			`number(s) < 100`, `number(id) == id`, `unix(sec) == date("2026-03-02T11:59:59.123Z")`, `unixMilli(ms) == unix(sec)`, `unix(-sec) < date("1914-01-01")`,
			`unix($header["Sent"]) == $time`, `$time - unixMilli(ms) in 0.876..0.878`, `unix(sec) + 0.877 == $time`, `$time - 3600 == date("2026-03-02 11:00")`,
			`date($time) in [date("2026-03-02T13:00+01")]`, `has($time)`, `cidr(v4, "10.1.2.3")`, `cidr(mapped, "10.9.9.9/8")`, `cidr(v4, "::ffff:10.0.0.0/104")`,
			`cidr(v6, ["10.0.0.0/8", "2001:db8::/32"])`, `cidr(v4, net)`, `cidr("10.0.0.1", net)`, `distance($header["Lat"], 180, 53.5, -180) == 0`,
			`distance(90, id % 10, 90, -77) == 0`, `round(distance(0, 0, 0, id % 10 * 36)) == 20015114`,
		},
		filter.False: {`id == 18446744073709551614`, `id == -1`, `cidr(v4, "::/0")`, `cidr(v6, "0.0.0.0/0")`, `cidr(v4, "10.1.2.4/30")`, `$time < unix(sec)`},
		filter.Unknown: {
			`number(word) > 0`, `unix(ms) > $time`, `unix(s) < $time`, `date(ms) < $time`, `$time + id > $time`, `cidr(net, net)`, `cidr(v4, word)`, `not cidr(id, "::/0")`,
			`distance(lat, 0, 0, 0) > 0`, `distance(0, lat * 2, 0, 0) > 0`, `distance(s, 0, 0, 0) > 0`, `within(0, 0, word)`,
		},
	} {
		for _, src := range filters {
			f, err := filter.Parse(src)
			if err != nil {
				t.Fatalf("%s: %v", src, err)
			}
			if got, err := f.Truth(m); got != want || err != nil {
				t.Errorf("%s is %v (%v), want %v", src, got, err, want)
			}
			check(t, src, m, want == filter.True)
		}
	}
}

func TestNoMessageSuspendsAFunctionOfEachItem(t *testing.T) {
	t.Parallel()
	corners := make([]string, 2000)
	for i := range corners {
		corners[i] = fmt.Sprintf("[%v,%d]", float64(i)/100, i%2)
	}
	for src, item := range map[string]string{
		`none(l, date(#) > $time)`: `"2 Mar x"`, `none(l, cidr(#, "::/0"))`: `""`, `none(l, within(1, 1, #))`: `"{}"`, `none(l, distance(#, #, #, #) > 1)`: `1`,
		`all(l, within(#, #, '{"type":"Polygon","coordinates":[[` + strings.Join(corners, ",") + `]]}'))`: `0`,
	} {
		f, err := filter.Limits{Steps: 1}.Parse(src)
		if err == nil {
			_, err = f.Match(payload(`{"l":[` + strings.Repeat(item+",", 2000) + item + `]}`))
		}
		if err != nil {
			t.Errorf("%.40s: %v", src, err)
		}
	}
}

func TestFlightsByDate(t *testing.T) {
	t.Parallel()
	f, read, early := parse(t, `date(date) < date("February 1, 2001")`), 0, 0
	for line := range bytes.Lines(readData(t, "events/flights.jsonl")) {
		truth, _ := f.Truth(filter.Message{Payload: line})
		if read++; truth == filter.Unknown || (truth == filter.True) != bytes.Contains(line, []byte(`"2001/01/`)) {
			t.Fatalf("%s is %v", line, truth)
		} else if truth == filter.True {
			early++
		}
	}
	if read != 20_000 || early == 0 {
		t.Errorf("%d of %d flights were in January", early, read)
	}
}

func TestXMLNamesAndVersions(t *testing.T) {
	item := payload(`<item xmlns:m="urn:m" id="1" m:id="2"><m:title>A stump</m:title><title>Oak felling</title><m:credit>Ann</m:credit></item>`)
	for _, src := range []string{`item.title contains "Oak"`, `item["m:title"] == "A stump"`, `item["@id"] == 1 && item["@m:id"] == 2`, `item.credit == item["m:credit"]`} {
		check(t, src, item, true)
	}
	var fields []string
	if err := (filter.Limits{}).Walk(item, func(f filter.Field, _ filter.Value) { fields = append(fields, f.String()) }); err != nil ||
		strings.Join(fields, " ") != `item["@id"] item["@m:id"] item["m:title"] item.title item.credit` {
		t.Errorf("the fields are %q, %v", fields, err)
	}
	check(t, `job.kg == 9`, payload("<?xml version='1.1' encoding='UTF-8'?>\n<job><kg>9</kg></job>"), true)
}
