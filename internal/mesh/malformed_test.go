package mesh_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/mesh/meshtest"
	"github.com/coppice-mq/coppice/internal/mesh/packed"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// greet says hello as a site would, and returns the answer.
func greet(t *testing.T, nc *nats.Conn, site, greeting string) string {
	t.Helper()
	down, err := nc.SubscribeSync("coppice.link." + site + ".L.down")
	testkit.Must(t, err)
	testkit.Must(t, nc.Publish("coppice.link."+site+".L.hello", []byte(greeting)))
	answer, err := down.NextMsg(testkit.Patience)
	testkit.Must(t, err)
	return string(answer.Data)
}

// firstFrame wraps an envelope as the first frame of a link.
func firstFrame(kind int, service string, path []string, data string) []byte {
	envelope := packed.Int(packed.Int(packed.Bytes(packed.Int(nil, kind), service), 0), len(path))
	for _, site := range path {
		envelope = packed.Bytes(envelope, site)
	}
	return packed.Bytes([]byte{0, 1, 0}, append(envelope, data...))
}

func TestAFaultyPeerLosesItsLinkAndNothingElse(t *testing.T) {
	t.Parallel()
	a := start(t, mesh.Config{Site: "a", Timeout: testkit.Patience})
	echo(a)
	a.Mesh.Handle("strict", func(context.Context, mesh.Message) error { return errors.New("not to my liking") })
	a.Mesh.Handle("brittle", func(_ context.Context, msg mesh.Message) error { panic(len(msg.Data)) })
	b := start(t, mesh.Config{Site: "b", Timeout: testkit.Patience, Peers: []mesh.Peer{{URL: a.URL}}})
	a.AwaitSites(t, "a", "b")
	healthy := a.Mesh.Link("b")

	for _, subject := range []string{"x.>", "*.*", strings.Repeat("x", 3000) + ".L"} {
		testkit.Must(t, a.Conn.Publish("coppice.link."+subject+".hello", []byte(`{"version":1,"site":"x","instance":"i"}`)))
	}
	for i, c := range [][2]string{
		{`junk`, "malformed"},
		{`{"version":2,"site":"%s","instance":"i"}`, "versions 2 and 1 differ"},
		{`{"version":1,"site":"not %s","instance":"i"}`, "not its own"},
	} {
		site := fmt.Sprint("caller", i)
		if answer := greet(t, a.Conn, site, strings.ReplaceAll(c[0], "%s", site)); !strings.Contains(answer, c[1]) {
			t.Errorf("%s was answered with %s", c[0], answer)
		}
	}

	const record = 5
	i := 0
	for reason, frame := range map[string][]byte{
		"not a frame":               []byte("\xff"),
		"batch 7 came after 0":      {0, 7, 0, 1},
		"of class 9":                {0, 1, 9, 1},
		"oversized":                 packed.Int([]byte{0, 1, 0}, 1<<40),
		"data that was not sent":    {1, 1, 0, 0, 99, 0},
		"not an envelope":           firstFrame(77, "", nil, ""),
		"does not lead through":     firstFrame(0, "strict", []string{"x", "b", "a"}, ""),
		"not to my liking":          firstFrame(0, "strict", nil, ""),
		"service brittle failed":    firstFrame(0, "brittle", nil, ""),
		"link record: invalid":      firstFrame(record, "", nil, "junk"),
		"record with a cost of -1n": firstFrame(record, "", nil, `{"site":"x","instance":"x","links":{"y":{"cost":-1}}}`),
	} {
		i++
		site := fmt.Sprint("faulty", i)
		greet(t, a.Conn, site, fmt.Sprintf(`{"version":1,"site":%q,"instance":%[1]q}`, site))
		testkit.Must(t, a.Conn.Publish("coppice.link."+site+".L.up", frame))
		awaitReason(t, a, reason)
	}

	t.Log("a neighbour that only passed a bad message on keeps its link")
	c := meshtest.Start(t, "c", b.URL)
	c.AwaitSites(t, "a", "b", "c")
	testkit.Must(t, c.Mesh.Send(t.Context(), "a", "strict", mesh.Control, nil))
	_, err := c.Mesh.Request(t.Context(), "a", "echo", mesh.Control, []byte("x"))
	testkit.Must(t, errors.Join(err, healthy.Err()))
}
