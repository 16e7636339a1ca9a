package console

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/filter"
)

func TestAPageThatAppliesTheFramesHasOnlyCurrentRows(t *testing.T) {
	random, rows := rand.New(rand.NewPCG(1, 2)), newTable(filter.Limits{})
	var matching, page map[string]string
	starved := false
	for step := range 40_000 {
		key, record := fmt.Sprintf("[%d]", random.IntN(3*tableRows)), fmt.Sprintf(`{"n":%d}`, step)
		event := client.Event{Kind: client.Enter, Key: key, Message: client.Message{Payload: []byte(record)}}
		draining := step%10_000 > 6000
		switch _, present := matching[key]; {
		case step%10_000 == 0:
			matching = map[string]string{}
			rows.apply(client.Event{Kind: client.Reset})
			event = client.Event{Kind: client.Ready}
		case present && (draining || random.IntN(3) == 0):
			event.Kind, event.Reason = client.Leave, "filter"
			delete(matching, key)
		case draining:
			continue
		case present:
			event.Kind = client.Update
			fallthrough
		default:
			matching[key] = record
		}
		if rows.apply(event); random.IntN(200) > 0 {
			continue
		}

		frame, _ := rows.take()
		if frame.Reset {
			page = map[string]string{}
		}
		maps.DeleteFunc(page, func(key, _ string) bool { return frame.Left[key] != "" })
		for key, row := range frame.Rows {
			page[key] = row.Record.Payload
		}
		for key, record := range page {
			if matching[key] != record {
				t.Fatalf("step %d: the page has %s for %s, and the watch %q", step, record, key, matching[key])
			}
		}
		if frame.Matching != len(matching) || len(page) > tableRows || len(frame.Left) > tableRows {
			t.Fatalf("step %d: %d rows and %d that left, of %d, where %d match", step, len(page), len(frame.Left), frame.Matching, len(matching))
		}
		if want := len(page) < len(matching) && len(page) < tableRows/2; rows.starved() != want {
			t.Fatalf("step %d: with %d rows of %d, starved is %t", step, len(page), len(matching), !want)
		}
		starved = starved || rows.starved()
	}
	if !starved {
		t.Error("the table never ran low")
	}
}
