package odn_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/mesh"
	"github.com/coppice-mq/coppice/internal/mesh/meshtest"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

func startSite(t *testing.T, name string, peers ...string) (*client.Client, string) {
	t.Helper()
	b, err := broker.Start(testkit.Context(t), broker.Config{Site: name, Peers: peers, Listen: "127.0.0.1:0", Log: testkit.Log(t)})
	testkit.Must(t, err)
	t.Cleanup(b.Close)
	c, err := client.Connect(b.URL())
	testkit.Must(t, err)
	t.Cleanup(c.Close)
	return c, b.URL()
}

func read(t *testing.T, c *client.Client, name string) (string, uint64) {
	t.Helper()
	ctx := testkit.Context(t)
	_, err := c.AwaitObject(ctx, client.ObjectName{Name: name}, nil)
	testkit.Must(t, err)
	o, err := c.OpenObject(ctx, client.ObjectName{Name: name})
	testkit.Must(t, err)
	defer o.Close()
	content, err := io.ReadAll(o)
	testkit.Must(t, err)
	return string(content), o.Info().Version
}

// A faulty peer speaks the protocol, and sends whatever the test gives it.
type faultyPeer struct {
	*meshtest.Site
	t      *testing.T
	key    ed25519.PrivateKey
	chunks map[object.Ref][]byte
}

func newFaultyPeer(t *testing.T, url string) *faultyPeer {
	return &faultyPeer{meshtest.Start(t, "faulty", url), t, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), map[object.Ref][]byte{}}
}

// sign makes a version 9 of a document, with the peer's own key whatever its home.
func (p *faultyPeer) sign(site, name, content string, listing object.Listing) []byte {
	listing.Chunks = []object.Ref{object.RefOf([]byte(content))}
	text, err := json.Marshal(listing)
	testkit.Must(p.t, err)
	p.chunks[listing.Chunks[0]], p.chunks[object.RefOf(text)] = []byte(content), text
	m, err := manifest.Sign(manifest.Manifest{
		ID: manifest.ID{Site: site, Name: name}, Version: 9, Kind: manifest.Document, Labels: []string{"x"},
		Size: int64(len(content)), Folder: listing.Folder, Index: []object.Ref{object.RefOf(text)},
	}, p.key)
	testkit.Must(p.t, err)
	return m.Bytes()
}

func (p *faultyPeer) manifestOf(site, name string) []byte {
	question, err := json.Marshal([]manifest.ID{{Site: site, Name: name}})
	testkit.Must(p.t, err)
	var reply struct{ Manifests [][]byte }
	testkit.Eventually(p.t, "a manifest", func() bool {
		answer, err := p.Mesh.Request(testkit.Context(p.t), site, "obj.manifests", mesh.Bulk, question)
		return err == nil && json.Unmarshal(answer, &reply) == nil && len(reply.Manifests) == 1
	})
	return reply.Manifests[0]
}

// offer has site b take the manifests in order. The first two pieces that it asks for come back damaged.
func (p *faultyPeer) offer(manifests ...[]byte) {
	p.Mesh.Serve("obj.changes", func(ctx context.Context, msg mesh.Message) ([]byte, error) {
		if bytes.Contains(msg.Data, []byte(`"epoch"`)) {
			<-ctx.Done()
		}
		return []byte(`{"offers":[{"site":"faulty","name":"any","version":1}],"epoch":"e","after":1}`), nil
	})
	p.Mesh.Serve("obj.manifests", func(context.Context, mesh.Message) ([]byte, error) {
		return json.Marshal(map[string]any{"manifests": manifests, "answered": 1})
	})
	var served atomic.Int32
	p.Mesh.Serve("obj.piece", func(_ context.Context, msg mesh.Message) ([]byte, error) {
		var request struct{ Chunk object.Ref }
		err := json.Unmarshal(msg.Data, &request)
		answer := bytes.Clone(p.chunks[request.Chunk])
		switch served.Add(1) {
		case 1:
			answer[len(answer)-1] ^= 1
		case 2:
			answer = answer[:len(answer)-1]
		}
		return answer, err
	})
	testkit.Must(p.t, p.Mesh.SetAttribute("objects", []byte(`{"labels":["b"]}`)))
}

func TestPeerCannotForgeRollBackOrCorrupt(t *testing.T) {
	ctx := testkit.Context(t)
	b, url := startSite(t, "b")
	a, _ := startSite(t, "a", url)
	peer := newFaultyPeer(t, url)
	_, err := b.Follow(ctx, client.Follow{Label: "x"})
	testkit.Must(t, err)
	put := func(name, content string) []byte {
		_, err := a.PutObject(ctx, client.ObjectPut{Name: name, Labels: []string{"x"}}, strings.NewReader(content))
		testkit.Must(t, err)
		return peer.manifestOf("a", name)
	}
	first, deleted := put("doc", "first"), put("gone", "gone")
	_, err = a.RemoveObject(ctx, client.ObjectName{Name: "gone"})
	testkit.Must(t, err)
	put("doc", "second")
	testkit.Eventually(t, "the second version", func() bool { _, version := read(t, b, "doc"); return version == 2 })

	peer.offer(
		first, deleted, []byte("short"), bytes.Replace(first, []byte(`"version":1`), []byte(`"version":7`), 1),
		peer.sign("a", "doc", "forged", object.Listing{}), peer.sign("a", "new", "forged", object.Listing{}),
		peer.sign("b", "own", "forged", object.Listing{}),
		peer.sign("faulty", "escape", "x", object.Listing{Folder: true, Files: []object.File{{Path: "../x", Size: 1}}}),
		peer.sign("faulty", "honest", "honest", object.Listing{}),
	)
	if content, _ := read(t, b, "honest"); content != "honest" {
		t.Fatalf("the peer's own object reads %q", content)
	}
	if content, version := read(t, b, "doc"); content != "second" || version != 2 {
		t.Fatalf("version %d reads %q", version, content)
	}
	testkit.Eventually(t, "the unsafe listing to be refused, and nothing else to be listed", func() bool {
		status, err := operator.ReportObjects(ctx, b)
		testkit.Must(t, err)
		return status.Objects == 3 && len(status.Pending) == 1 && strings.Contains(status.Pending[0].Waiting, "lead out of a folder")
	})

	for _, request := range []string{`{`, `{"chunk":{"size":10},"offset":-1,"size":1}`, `{"chunk":{"size":10},"offset":9223372036854775807,"size":2}`} {
		if _, err := peer.Mesh.Request(ctx, "b", "obj.piece", mesh.Bulk, []byte(request)); err == nil || strings.Contains(err.Error(), "failed") {
			t.Errorf("%s gave %v", request, err)
		}
	}
}
