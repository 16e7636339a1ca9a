package reflection

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/records"
	"github.com/coppice-mq/coppice/internal/testkit"
)

var dataFiles = map[string]string{
	"flights": "events/flights.jsonl", "earthquakes": "events/earthquakes.jsonl", "webhooks": "events/github-webhooks.jsonl",
	"ships": "keyed/ny-harbor-ais.csv", "football": "events/football.jsonl",
}

// sampleOf returns a few hundred records of a public data set, as pub would send them.
func (w *world) sampleOf(name string) (payloads []string) {
	file, err := os.Open(testkit.Data(w.T, dataFiles[name]))
	testkit.Must(w, err)
	defer file.Close()
	reader, err := records.Open(file.Name(), file, records.Options{})
	for err == nil {
		var record records.Record
		if record, err = reader.Next(); err == nil {
			payloads = append(payloads, string(record.Data))
		}
	}
	if !errors.Is(err, io.EOF) {
		w.Fatal(err)
	}
	w.random.Shuffle(len(payloads), func(i, j int) { payloads[i], payloads[j] = payloads[j], payloads[i] })
	return payloads[:min(len(payloads), 512)]
}

func (w *world) pathsOf(payloads []string) (paths []string) {
	locate := w.view.Tree.Locator(filter.Limits{})
	for _, payload := range payloads {
		leaf, err := locate(filter.Message{Payload: []byte(payload)})
		testkit.Must(w, err)
		paths = append(paths, w.view.Tree.Path(leaf))
	}
	return paths
}

// drawing has a line for each channel that splits, with its children.
func drawing(c hierarchy.Channel) (text string) {
	if c.Shape() == "" {
		return ""
	}
	text = "\n" + c.Path() + " >"
	for _, child := range c.Children() {
		text += " " + lastToken(child.Path())
	}
	for _, child := range c.Children() {
		text += drawing(child)
	}
	return text
}

// expectBrowsable checks that most of a kind of message is on a branch of each of the fields, and that little is "other".
func (w *world) expectBrowsable(name string, payloads []string, fields string) {
	w.Helper()
	paths := w.pathsOf(payloads)
	percent := func(has func(string) bool) int {
		return 100 * len(slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !has(path) })) / len(paths)
	}
	for field := range strings.FieldsSeq(fields) {
		if got := percent(func(path string) bool {
			return strings.Contains(path, field+"=") && !strings.Contains(path, field+"=none") && !strings.Contains(path, field+"=other")
		}); got < 55 {
			w.Errorf("%s: only %d%% are on a branch of %s", name, got, field)
		}
	}
	if got := percent(func(path string) bool { return strings.Contains(path, "=other") }); got > 35 {
		w.Errorf("%s: %d%% are other", name, got)
	}
}

var browsedBy = map[string]string{
	"flights": "delay distance", "earthquakes": "properties/mag properties/net", "webhooks": "action", "ships": "VesselType", "football": "division",
}

func TestTrafficAnalysisOnPublicData(t *testing.T) {
	t.Parallel()
	mixed, samples, leaves := newWorld(t, Config{}), map[string][]string{}, 0
	for _, name := range []string{"flights", "earthquakes", "webhooks", "ships", "football"} {
		w := newWorld(t, Config{})
		samples[name] = w.sampleOf(name)
		w.publish(samples[name]...)
		w.run(time.Second)
		root, _ := w.view.Tree.Channel("")
		t.Log(name, drawing(root))
		w.expectBrowsable(name, samples[name], browsedBy[name])
		if leaves += w.view.Tree.Leaves(); w.view.Tree.Leaves() > 80 || strings.Contains(drawing(root), "count=") {
			t.Errorf("%s: %d leaves on %v", name, w.view.Tree.Leaves(), w.view.Tree.Fields())
		}
		// Each kind washes the one before out of the samples.
		mixed.publish(samples[name]...)
		mixed.run(4 * time.Second)
	}
	root, _ := mixed.view.Tree.Channel("")
	t.Log("mixed", drawing(root))
	for name, payloads := range samples {
		mixed.expectBrowsable(name+" among the rest", payloads, browsedBy[name])
	}
	if mixed.view.Tree.Leaves() > leaves*5/4 {
		t.Errorf("the kinds have %d leaves apart, and %d together", leaves, mixed.view.Tree.Leaves())
	}
}

func TestKindsThatShareNoFieldsGrowApart(t *testing.T) {
	t.Parallel()
	for _, trafficFirst := range []bool{true, false} {
		w := newWorld(t, Config{})
		flights, quakes := w.sampleOf("flights"), w.sampleOf("earthquakes")
		if trafficFirst {
			for _, kind := range [][]string{flights, quakes, quakes} { // the samples are left with no flight
				w.publish(kind...)
				w.run(time.Second)
			}
		}
		for _, value := range []string{"SFO", "ORD", "DFW", "ATL"} {
			w.subscribe(fmt.Sprintf("origin == %q", value), fmt.Sprintf("origin == %q && delay > 30", value), "delay > 60")
		}
		w.subscribe(slices.Concat(each(5, "properties.mag > %d"), thrice(`properties.net == "ak"`))...)
		w.run(10 * time.Second)
		if !trafficFirst {
			w.publish(slices.Concat(flights, quakes)...)
			w.run(10 * time.Second)
		}
		// Multiplied, the four levels would make 6 × 4 × 7 × 3.
		if trunk := w.view.Tree.Trunk(); trunk.Leaves() > 60 {
			t.Errorf("%d leaves after:\n%s", trunk.Leaves(), w.reasons())
		}
		for _, in := range w.view.Interests {
			if _, served := w.view.Tree.Offer(in.Filter); !served {
				t.Errorf("%s has no cover", in.Filter)
			}
		}
		if !slices.Contains(w.view.Tree.Policies(), analysisName) {
			t.Errorf("traffic analysis has no part after:\n%s", w.reasons())
		}
	}
}
