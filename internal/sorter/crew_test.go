package sorter

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// sortBacklog has a sorter work through payloads that all come at once, and returns what arrived on each subject.
func sortBacklog(t *testing.T, cores int, specs []interest.Spec, payloads []string) (map[string][]string, *Sorter) {
	t.Helper()
	limits := filter.Limits{Steps: 10_000}
	r := newRig(t, Config{Limits: limits, Cores: cores})
	for _, spec := range specs {
		spec.ID, spec.Space = spec.Subject, wire.Events
		in, err := interest.Compile(spec, limits)
		testkit.Must(t, err)
		r.table.Put(in)
	}
	r.splitOnK(t)
	r.SetPlain("coppice.ch.k=1.>", 1)
	var backlog []interest.Message
	for i, payload := range payloads {
		header := filter.NewHeader(nats.Header{"N": {fmt.Sprint(i)}, "Coppice-X": {"x"}})
		backlog = append(backlog, interest.Message{Message: filter.Message{Subject: wire.Inbox, Header: header, Payload: []byte(payload)}, Published: true})
	}
	r.Sort(backlog...)
	r.CatchUp(testkit.Context(t))

	got := map[string][]string{}
	for _, m := range r.received(t) {
		if m.Header.Get(wire.HeaderServiceError) == "" {
			got[m.Subject] = append(got[m.Subject], m.Header.Get("N")+m.Header.Get("Coppice-X"))
		}
	}
	return got, r.Sorter
}

func TestSeveralCoresSortABacklogExactlyAndInOrder(t *testing.T) {
	const messages, costlyAt, keys = 12_000, 9_000, 1500
	specs := []interest.Spec{
		{Subject: "coppice.to.even", Source: "n % 2 == 0"},
		{Subject: "coppice.to.one", Source: "k == 1"},
		{Subject: "coppice.to.thinned", Source: "k == 2", Terms: wire.Terms{Rate: 1e-4, Per: []string{"key"}}},
		{Subject: "coppice.to.costly", Source: "any(a, any(a, # == 1))"},
	}
	var payloads []string
	want := map[string][]string{}
	for n := range messages {
		list := "[1]"
		if n == costlyAt {
			list = "[" + strings.Repeat("0,", 2000) + "0]"
		}
		payload, broken := fmt.Sprintf(`{"n":%d,"k":%d,"key":"é\t%d","a":%s}`, n, n%3, n/3%keys, list), n%1000 == 999 && n > 3*keys
		if broken {
			payload = payload[:len(payload)-1]
		}
		payloads = append(payloads, payload)
		for subject, wanted := range map[string]bool{
			wire.Rejected: broken, "coppice.to.even": !broken && n%2 == 0, "coppice.to.one": !broken && n%3 == 1,
			"coppice.ch.k=1._a": !broken && n%3 == 1, "coppice.to.thinned": n%3 == 2 && n < 3*keys, "coppice.to.costly": !broken && n < costlyAt,
		} {
			if wanted {
				want[subject] = append(want[subject], fmt.Sprint(n))
			}
		}
	}
	for _, cores := range []int{1, 2, 8} {
		t.Run(fmt.Sprint(cores), func(t *testing.T) {
			got, s := sortBacklog(t, cores, specs, payloads)
			for subject := range want {
				if !slices.Equal(got[subject], want[subject]) {
					t.Errorf("%s got %d messages, which are not the %d due, in order", subject, len(got[subject]), len(want[subject]))
				}
			}
			if counts := s.Counts(); len(got) != len(want) || counts.Suspensions != 1 {
				t.Errorf("messages came on %d subjects, and the counts are %+v", len(got), counts)
			}
			if shared := s.crew.claimed.Load() > 0; shared != (cores > 1) {
				t.Errorf("matching was shared out: %v", shared)
			}
		})
	}
}

func TestMoreMatchesThanAWorkerKeepsAreAllDelivered(t *testing.T) {
	const messages = pageMessages
	var specs []interest.Spec
	for i := range 2*keptMatches/messages + 10 {
		specs = append(specs, interest.Spec{Subject: fmt.Sprint("coppice.to.", i), Source: "n >= 0"})
	}
	var payloads, want []string
	for n := range messages {
		payloads, want = append(payloads, fmt.Sprintf(`{"n":%d}`, n)), append(want, fmt.Sprint(n))
	}
	got, _ := sortBacklog(t, 2, specs, payloads)
	for _, spec := range specs {
		if !slices.Equal(got[spec.Subject], want) {
			t.Fatalf("%s got %v", spec.Subject, got[spec.Subject])
		}
	}
}
