package stream_test

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func startWriter(t *testing.T) (*natsd.Server, *stream.Store, jetstream.Stream, *stream.Writer) {
	s, err := natsd.Start(natsd.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()})
	testkit.Must(t, err)
	t.Cleanup(s.Close)
	js, err := jetstream.New(natstest.Connect(t, s.NATS()))
	testkit.Must(t, err)
	store := &stream.Store{JS: js, Replicas: 1, Dial: s.Dial, Log: testkit.Log(t)}
	made, err := store.Stream(testkit.Context(t), jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, AllowAtomicPublish: true, AllowRollup: true}, 1)
	testkit.Must(t, err)
	w, err := store.NewWriter("test")
	testkit.Must(t, err)
	t.Cleanup(w.Close)
	return s, store, made, w
}

func TestABatchIsStoredWholeOrNotAtAll(t *testing.T) {
	_, _, made, w := startWriter(t)
	ctx := testkit.Context(t)
	for _, c := range []struct{ expected, stored uint64 }{{0, 1000}, {7, 1000}, {1000, 2000}} {
		for !w.Full() {
			w.Add("s.data", nil, []byte(strconv.Itoa(w.Len())))
		}
		w.Add("s.cursor", stream.AppendExpected(nil, c.expected), nil)
		_, err := w.Commit(ctx)
		_, refused := errors.AsType[*jetstream.APIError](err)
		info, infoErr := made.Info(ctx)
		testkit.Must(t, infoErr)
		if refused != (c.expected == 7) || info.State.Msgs != c.stored {
			t.Errorf("expecting sequence %d gave %v, and left %d messages", c.expected, err, info.State.Msgs)
		}
	}
}

func TestWhatFitsIsStoredWithAnyHeaderName(t *testing.T) {
	s, store, made, w := startWriter(t)
	ctx := testkit.Context(t)
	header := filter.NewHeader(nats.Header{"app/version": {strings.Repeat("v", 64_900)}, "Nats-Expected-Stream": {"another"}})
	payload := make([]byte, s.MaxPayload()-len(header)-512)
	if store.Fits(header, payload) != nil || store.Fits(header, append(payload, 0)) == nil || store.Fits(slices.Repeat(header, 2), nil) == nil {
		t.Fatal("the limits are not where they should be")
	}
	for _, count := range []int{1, 2} {
		for range count {
			w.Add("s.data", stream.AppendCarried(nil, header), payload)
		}
		ack, err := w.Commit(ctx)
		testkit.Must(t, err)
		last, err := store.Last(ctx, made, "s.data")
		testkit.Must(t, err)
		if last.Sequence != ack.Sequence || len(last.Header.Get("app/version")) != 64_900 || len(last.Data) != len(payload) {
			t.Errorf("a batch of %d ended with message %d, of %d bytes", count, last.Sequence, len(last.Data))
		}
	}
}

func TestAWriterGoesOnAfterItsConnectionBreaks(t *testing.T) {
	s, _, _, w := startWriter(t)
	list, err := s.NATS().Connz(&server.ConnzOptions{})
	testkit.Must(t, err)
	own := list.Conns[slices.IndexFunc(list.Conns, func(c *server.ConnInfo) bool { return c.Name == "test" })]
	testkit.Must(t, s.NATS().DisconnectClientByID(own.Cid))
	testkit.Eventually(t, "a batch to be stored", func() bool {
		w.Add("s.data", nil, nil)
		_, err := w.Commit(testkit.Context(t))
		return err == nil
	})
}
