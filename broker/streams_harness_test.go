package broker

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/natsd/natstest"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// theirStreams is a user's JetStream, wherever that is.
type theirStreams struct {
	jetstream.JetStream
	t *testing.T
}

// theirNATS is a plain NATS with JetStream, that can be started again.
type theirNATS struct {
	theirStreams
	server  *server.Server
	options server.Options
	leafURL string
}

func portOf(t *testing.T, address string) int {
	_, text, _ := net.SplitHostPort(address)
	port, err := strconv.Atoi(text)
	testkit.Must(t, err)
	return port
}

func startTheirNATS(t *testing.T, change ...func(*server.Options)) *theirNATS {
	t.Helper()
	leaves := testkit.Address(t)
	h := &theirNATS{leafURL: "nats://" + leaves, options: server.Options{
		ServerName: "hub", Port: portOf(t, testkit.Address(t)), JetStream: true, StoreDir: t.TempDir(),
		LeafNode: server.LeafNodeOpts{Host: "127.0.0.1", Port: portOf(t, leaves)},
	}}
	for _, step := range change {
		step(&h.options)
	}
	h.server = natstest.Start(t, h.options.Clone())
	nc, err := nats.Connect(h.server.ClientURL(), nats.Timeout(testkit.Patience), nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0))
	testkit.Must(t, err)
	t.Cleanup(nc.Close)
	js, err := jetstream.New(nc)
	testkit.Must(t, err)
	h.theirStreams = theirStreams{js, t}
	return h
}

func (h *theirNATS) restart() {
	natstest.Stop(h.server)
	h.server = natstest.Start(h.t, h.options.Clone())
}

// attached returns the config of a broker that retains messages, joins this NATS and sorts some of its streams.
func (h *theirNATS) attached(streams ...string) Config {
	config := retaining(h.t)
	config.Attach, config.FromStream, config.Retention.Sync = h.leafURL, streams, "interval"
	return config
}

func (h *theirNATS) client() *client.Client {
	c, err := client.Connect(h.server.ClientURL())
	testkit.Must(h.t, err)
	h.t.Cleanup(c.Close)
	return c
}

// add makes or changes a stream, on the subjects that begin with its name in lower case.
func (s theirStreams) add(name string, change ...func(*jetstream.StreamConfig)) jetstream.Stream {
	s.t.Helper()
	config := jetstream.StreamConfig{Name: name, Subjects: []string{strings.ToLower(name) + ".>"}, AllowDirect: true} // as the nats CLI makes it
	for _, step := range change {
		step(&config)
	}
	made, err := s.CreateOrUpdateStream(testkit.Context(s.t), config)
	testkit.Must(s.t, err)
	return made
}

// numbers publishes durableNumbers, each with its number as its ID.
func (s theirStreams) numbers(subject string, from, to int) {
	s.t.Helper()
	var acks []jetstream.PubAckFuture
	for n := from; n < to; n++ {
		ack, err := s.PublishAsync(subject, []byte(durableNumbers(n, n+1)[0]), jetstream.WithMsgID(strconv.Itoa(n)))
		testkit.Must(s.t, err)
		acks = append(acks, ack)
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			s.t.Fatal(err)
		}
	}
}

// holds waits until a stream has so many messages as want, and checks that they are those.
func (s theirStreams) holds(name string, want ...string) (all []*jetstream.RawStreamMsg) {
	s.t.Helper()
	ctx := testkit.Context(s.t)
	var opened jetstream.Stream
	testkit.Eventually(s.t, fmt.Sprint(name, " to hold ", len(want), " messages"), func() bool {
		opened, _ = s.Stream(ctx, name)
		return opened != nil && opened.CachedInfo().State.Msgs >= uint64(len(want))
	})
	var got []string
	for held, at := opened.CachedInfo().State, opened.CachedInfo().State.FirstSeq; at > 0 && at <= held.LastSeq; at++ {
		msg, err := (&stream.Store{JS: s.JetStream}).FromLeader(ctx, name, ">", at)
		testkit.Must(s.t, err)
		all, got = append(all, msg), append(got, string(msg.Data))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("%s holds %.400q, want %.400q", name, fmt.Sprint(got), fmt.Sprint(want))
	}
	return all
}

// sourceUntil waits until the status of a stream that is sorted satisfies a condition.
func sourceUntil(t *testing.T, c *client.Client, name, what string, done func(wire.SourceStatus) bool) (found wire.SourceStatus) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("the stream stood at %+v", found)
		}
	}()
	testkit.Eventually(t, name+" "+what, func() bool {
		status, _ := c.Status(testkit.Context(t), 0, 1) // there is none while the lease changes hands
		var all []wire.SourceStatus
		_ = json.Unmarshal(status.Sections["sources"], &all)
		i := slices.IndexFunc(all, func(s wire.SourceStatus) bool { return s.Stream == name })
		if i >= 0 {
			found = all[i]
		}
		return i >= 0 && done(found)
	})
	return found
}

func sourceReaches(t *testing.T, c *client.Client, name string, sequence uint64) wire.SourceStatus {
	t.Helper()
	return sourceUntil(t, c, name, fmt.Sprint("to reach ", sequence), func(s wire.SourceStatus) bool { return s.Sequence == sequence && s.Waiting == "" })
}

// A keptLog is a broker's log, for a test to read too.
type keptLog struct {
	t    *testing.T
	mu   sync.Mutex
	text strings.Builder
}

func keepLog(t *testing.T, config *Config) *keptLog {
	l := &keptLog{t: t}
	config.Log = slog.New(slog.NewTextHandler(l, nil))
	return l
}

func (l *keptLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text.Write(line)
	return l.t.Output().Write(line)
}

func (l *keptLog) has(words string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), words)
}

// fromTheStart has a replay or a durable interest begin with all that is retained.
var fromTheStart = client.Start{After: new(uint64)}
