package federation_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/federation"
	"github.com/coppice-mq/coppice/federation/internal/batch"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/mesh/meshtest"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// The tests of sites that behave are in package broker. These face a broker with a peer that does not.

func startSite(t *testing.T, name string, peers ...string) (string, *client.Client) {
	t.Helper()
	b, err := broker.Start(testkit.Context(t), broker.Config{
		Listen: "127.0.0.1:0", Site: name, Peers: peers, Log: testkit.Log(t),
		Sites: broker.SitesConfig{Timeout: testkit.Patience, Feeds: federation.Config{Patience: testkit.Patience}},
	})
	testkit.Must(t, err)
	t.Cleanup(b.Close)
	c, err := client.Connect(b.URL())
	testkit.Must(t, err)
	t.Cleanup(c.Close)
	return b.URL(), c
}

func awaitStatus(t *testing.T, c *client.Client, what string, holds func(wire.SitesStatus) bool) {
	t.Helper()
	testkit.Eventually(t, what, func() bool {
		var sites wire.SitesStatus
		status, err := c.Status(testkit.Context(t), 0, 1)
		return err == nil && json.Unmarshal(status.Sections[wire.SitesSection], &sites) == nil && holds(sites)
	})
}

func seal(t *testing.T, sealer *batch.Sealer, write func(*batch.Writer)) []byte {
	t.Helper()
	var w batch.Writer
	write(&w)
	data, err := sealer.Seal(&w, false)
	testkit.Must(t, err)
	return data
}

func TestAMalformedBatchDropsThatLinkAlone(t *testing.T) {
	t.Parallel()
	url, a := startSite(t, "a")
	_, b := startSite(t, "b", url)
	awaitStatus(t, b, "the link", func(s wire.SitesStatus) bool { return len(s.Paths) == 1 })
	sub, err := b.Subscribe(testkit.Context(t), "n == 1")
	testkit.Must(t, err)

	note := func(text string) []byte {
		return seal(t, new(batch.Sealer), func(w *batch.Writer) { w.Note([]byte(text), nil, nil) })
	}
	message := func(m filter.Message) []byte {
		return seal(t, new(batch.Sealer), func(w *batch.Writer) { w.Message(&batch.Message{Source: &batch.Source{}, Message: m}, nil) })
	}
	const proposal = `{"propose":{"id":1,"origin":"a","carry":"complete","filter":"true","below":["x"],"kind":"propose","tick":1,"deadline":9,%s}}`
	for i, c := range []struct {
		service, reason string
		data            []byte
	}{
		{"down", "not a batch", []byte("junk")},
		{"down", "oversized or empty batch", []byte{0, 0xff, 0xff, 0xff, 0xff, 0x0f}},
		{"down", "headers are malformed", message(filter.Message{Subject: wire.Inbox, Header: []byte("junk")})},
		{"down", "a message with the subject", message(filter.Message{Subject: "a\r\nb"})},
		{"down", "an answer to no proposal", note(`{"answer":{"id":5,"kind":"accept"}}`)},
		{"up", "an unreadable note", note(`{"release":"x"}`)},
		{"up", "no known kind", note(`{}`)},
		{"up", "with the terms [1]", note(fmt.Sprintf(proposal, `"hops":2,"position":2,"terms":[1]`))},
		{"up", "out of range", note(fmt.Sprintf(proposal, `"hops":0,"position":2,"terms":[0,-1e9,0]`))},
	} {
		name := fmt.Sprint("x", i)
		faulty := meshtest.Start(t, name, url)
		faulty.Await(t, "its link", func(*mesh.Topology) bool { return faulty.Mesh.Link("a") != nil })
		link := faulty.Mesh.Link("a")
		testkit.Must(t, link.Send(t.Context(), c.service, mesh.Feed, c.data))
		faulty.Await(t, "the link to be dropped", func(*mesh.Topology) bool { return faulty.Mesh.Link("a") != link })
		if !strings.Contains(link.Err().Error(), c.reason) {
			t.Errorf("the peer was told %q, not %q", link.Err(), c.reason)
		}
		faulty.Stop()
	}

	testkit.Must(t, a.Publish(t.Context(), []byte(`{"n":1}`), nil))
	if m, err := sub.Next(testkit.Context(t)); err != nil || string(m.Payload) != `{"n":1}` {
		t.Errorf("the other link brought %q, %v", m.Payload, err)
	}
}

// An eagerOrigin accepts any proposal, and then sends far more than was agreed, each message twice.
type eagerOrigin struct {
	t      *testing.T
	link   *mesh.Link
	sealer batch.Sealer
}

func (*eagerOrigin) Message(batch.Message) error { return nil }

func (o *eagerOrigin) Note(text []byte, _ []filter.Message) error {
	var n struct{ Propose map[string]any }
	if err := json.Unmarshal(text, &n); err != nil || n.Propose == nil {
		return err
	}
	n.Propose["kind"], n.Propose["path"] = "accept", []string{"x"}
	answer, err := json.Marshal(map[string]any{"answer": n.Propose})
	if err != nil {
		return err
	}
	return o.link.Send(context.Background(), "down", mesh.Feed, seal(o.t, &o.sealer, func(w *batch.Writer) {
		w.Note(answer, nil, nil)
		source := &batch.Source{Origin: "x", Epoch: "1"}
		for i := range uint64(1000) {
			m := filter.Message{Subject: wire.Inbox, Payload: fmt.Appendf(nil, `{"n":%d}`, i/2+1)}
			m.Header = filter.NewHeader(map[string][]string{wire.HeaderNotice: {wire.NoticeEnded}})
			w.Message(&batch.Message{Source: source, Sequence: i/2 + 1, Feed: uint64(n.Propose["id"].(float64)), Message: m}, nil)
		}
	}))
}

func TestAPeerOverItsRateIsCountedAndThinned(t *testing.T) {
	t.Parallel()
	url, a := startSite(t, "a")
	x := meshtest.Start(t, "x", url)
	origin, reader := &eagerOrigin{t: t}, new(batch.Reader)
	x.Mesh.Handle("up", func(_ context.Context, msg mesh.Message) error {
		origin.link = msg.Link
		return reader.Read(msg.Data, origin)
	})
	awaitStatus(t, a, "the link", func(s wire.SitesStatus) bool { return len(s.Paths) == 1 })
	sub, err := a.Subscribe(testkit.Context(t), "n > 0", client.Rate(0, 2))
	testkit.Must(t, err)
	testkit.Must(t, x.Mesh.SetAttribute("feeds", []byte(`{"offers":"all"}`)))
	awaitStatus(t, a, "the breach to be counted", func(s wire.SitesStatus) bool { return len(s.Peers) == 1 && s.Peers[0].Excess > 800 })
	for got := 0; ; got++ {
		m, err := sub.Next(testkit.Context(t))
		if testkit.Must(t, err); string(m.Payload) == `{"n":500}` {
			break
		} else if got > 100 {
			t.Fatalf("%d messages came at a rate of 2", got)
		}
	}
}
