package broker

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestAnOversizedRequestIsRefusedWithItsLimit(t *testing.T) {
	t.Parallel()
	nc := connectStock(t, startBroker(t, Config{}))
	renewal := func(n int) wire.Renew { return wire.Renew{IDs: slices.Repeat([]string{strings.Repeat("x", 20)}, n)} }
	for _, c := range []struct {
		subject string
		request any
		refusal string
	}{
		{wire.RenewSubject, renewal(10_000), ""},
		{wire.RenewSubject, renewal(10_001), "at most 10000"},
		{wire.RenewSubject, renewal(250_000), "may have 640000"},
		{wire.EndSubject, wire.Named{ID: strings.Repeat("x", 1<<20)}, "may have 65536"},
		{wire.DeclareSubject, wire.Declare{Filter: `a == "` + strings.Repeat("<", 65_000) + `"`}, ""},
		{wire.DeclareSubject, wire.Declare{Filter: strings.Repeat("a", 1<<20)}, "may have 458752"},
	} {
		body, err := json.Marshal(c.request)
		testkit.Must(t, err)
		reply, err := nc.RequestWithContext(testkit.Context(t), c.subject, body)
		testkit.Must(t, err)
		if got := reply.Header.Get(wire.HeaderServiceError); !strings.Contains(got, c.refusal) || (got == "") != (c.refusal == "") {
			t.Errorf("%s, %d bytes: got %q", c.subject, len(body), got)
		}
	}
}

func TestWithoutLoginsEachConnectionPaysForItsOwnInterests(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{})
	first, second := connectStock(t, b), connectStock(t, b)
	var payers []string
	for _, nc := range []*nats.Conn{first, first, second} {
		var declared wire.Declared
		reply, err := nc.RequestWithContext(testkit.Context(t), wire.DeclareSubject, []byte(`{"filter":"a > b"}`))
		testkit.Must(t, err)
		testkit.Must(t, wire.Decode(reply, &declared))
		payers = append(payers, b.node.Interests.Get(declared.ID).ChargedTo())
	}
	if payers[0] != payers[1] || payers[0] == payers[2] {
		t.Errorf("the payers are %q", payers)
	}
}
