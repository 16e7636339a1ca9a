package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register("cores", "a sorter with all the cores over one with a single core", printing(coresFigures))
}

// An orderedSink stands in for the subscribers, which would take the very cores that are being measured.
type orderedSink struct {
	last       uint64
	deliveries int
	disordered bool
}

func (s *orderedSink) Take(m *interest.Message, matched []*interest.Interest) {
	s.disordered = s.disordered || m.Sequence <= s.last
	s.last, s.deliveries = m.Sequence, s.deliveries+len(matched)
}

func (s *orderedSink) Lose(string, uint64) { s.disordered = true }

func coresFigures(ctx context.Context) (figures []figure, err error) {
	hooks, interests, err := webhooks()
	if err != nil {
		return nil, err
	}
	for _, load := range []struct {
		what      string
		payloads  [][]byte
		interests int
		source    func(int) string
		least     float64
	}{
		// These are matched too quickly to be shared out, so the rate should only hold.
		{"256 B, 1,000 interests", matchMessages(1000, 50_000), 1000, func(i int) string { return matchDevice(i).filter }, 0.9},
		{"256 B, 50,000 boxes", matchMessages(1, 20_000), 50_000, matchBox(50_000), 1.1},
		{"GitHub's webhooks", hooks, len(interests), func(i int) string { return interests[i].filter }, 1.1},
	} {
		sources := make([]string, load.interests)
		for i := range sources {
			sources[i] = load.source(i)
		}
		gain, err := coresGain(ctx, sources, load.payloads)
		if err != nil {
			return nil, err
		}
		figures = append(figures, figure{fmt.Sprintf("Sorting on %d cores over one: %s", runtime.GOMAXPROCS(0), load.what), gain, bound{limit: load.least}})
	}
	return figures, nil
}

func coresGain(ctx context.Context, sources []string, payloads [][]byte) (float64, error) {
	ns, err := startPlainNATS()
	if err != nil {
		return 0, err
	}
	defer ns.Shutdown()
	backlog := make([]interest.Message, max(len(payloads), 5000))
	for i := range backlog {
		backlog[i] = interest.Message{Message: filter.Message{Payload: payloads[i%len(payloads)]}, Sequence: uint64(i + 1)}
	}
	var sinks [2]orderedSink
	var contenders []func() (float64, error)
	for i, cores := range []int{0, 1} {
		s, err := startSorter(ctx, ns.Addr().String(), cores, sources, &sinks[i])
		if err != nil {
			return 0, err
		}
		defer s.Close()
		contenders = append(contenders, func() (float64, error) {
			began := time.Now()
			sinks[i].last = 0
			s.Sort(backlog...)
			return float64(len(backlog)) / time.Since(began).Seconds(), nil
		})
	}
	rates, err := inTurns(3*matchRounds, contenders...)
	if err != nil {
		return 0, err
	}
	if sinks[0] != sinks[1] || sinks[0].disordered || sinks[0].deliveries == 0 {
		return 0, fmt.Errorf("the sorters did not deliver the same messages in order: %+v", sinks)
	}
	fmt.Printf("%d interests: %.0f messages a second on all cores, and %.0f on one\n", len(sources), rates[0], rates[1])
	return rates[0] / rates[1], nil
}

func startSorter(ctx context.Context, address string, cores int, sources []string, sink interest.Sink) (*sorter.Sorter, error) {
	table := new(interest.Table)
	for i, source := range sources {
		in, err := interest.Compile(interest.Spec{ID: fmt.Sprint(i), Space: wire.Events, Source: source}, filter.Limits{})
		if err != nil {
			return nil, err
		}
		in.Sink = sink
		table.Put(in)
	}
	return sorter.Start(sorter.Config{
		Name: "_bench", Space: wire.Events, MaxPayload: 1 << 20, Cores: cores,
		Interests: table, Chain: new(sorter.Chain), Log: slog.New(slog.DiscardHandler),
		Dial: func(string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			if err != nil {
				return nil, err
			}
			if _, err := io.WriteString(conn, "CONNECT {\"verbose\":false,\"headers\":true}\r\n"); err != nil {
				return nil, errors.Join(err, conn.Close())
			}
			return conn, nil
		},
	})
}
