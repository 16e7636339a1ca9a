package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// A stockServer is an unmodified nats-server with JetStream, as a process.
type stockServer struct {
	*process
	config, url, leafAddress string
	js                       jetstream.JetStream
}

// A security returns what a stock server's configuration says of logins, how a client logs in, and the flags with which a
// broker attaches to a leaf node port.
type security func(t *testing.T, leafAddress string) (config string, login nats.Option, attach []string)

func withAccounts(_ *testing.T, leafAddress string) (string, nats.Option, []string) {
	return `accounts { SHOP { jetstream: enabled, users: [{user: shop, password: shop}, {user: coppice, password: leaf}] }, OTHER { jetstream: enabled } }`,
		nats.UserInfo("shop", "shop"), []string{"--attach", "nats://coppice:leaf@" + leafAddress}
}

func withAnOperator(t *testing.T, leafAddress string) (string, nats.Option, []string) {
	key := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
		pair, err := create()
		testkit.Must(t, err)
		public, err := pair.PublicKey()
		testkit.Must(t, err)
		return pair, public
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		testkit.Must(t, err)
		return token
	}
	operator, operatorKey := key(nkeys.CreateOperator)
	account, accountKey := key(nkeys.CreateAccount)
	_, systemKey := key(nkeys.CreateAccount)
	user, userKey := key(nkeys.CreateUser)
	shop := jwt.NewAccountClaims(accountKey)
	shop.Limits.DiskStorage, shop.Limits.MemoryStorage = -1, -1
	seed, errSeed := user.Seed()
	credentials, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(userKey), account), seed)
	testkit.Must(t, errors.Join(errSeed, err))
	file := writeFile(t, "shop.creds", string(credentials))
	return fmt.Sprintf("operator: %s\nsystem_account: %s\nresolver: MEMORY\nresolver_preload { %[2]s: %s, %s: %s }",
			sign(jwt.NewOperatorClaims(operatorKey), operator), systemKey, sign(jwt.NewAccountClaims(systemKey), operator), accountKey, sign(shop, operator)),
		nats.UserCredentials(file),
		[]string{"--config", writeFile(t, "coppice.yaml", fmt.Sprintf("nats:\n  config: |\n    leafnodes { remotes: [{url: \"nats://%s\", credentials: %q}] }\n", leafAddress, file))}
}

func writeFile(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func startStockServer(t *testing.T, secure security) (s *stockServer, attach []string) {
	listen := testkit.Address(t)
	s = &stockServer{url: "nats://" + listen, leafAddress: testkit.Address(t)}
	logins, login, attach := secure(t, s.leafAddress)
	s.config = writeFile(t, "nats.conf", fmt.Sprintf("listen: %s\nleafnodes { listen: %q }\njetstream { store_dir: %q }\n%s\n", listen, s.leafAddress, t.TempDir(), logins))
	s.start(t)
	nc, err := nats.Connect(s.url, login, nats.Timeout(testkit.Patience), nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0))
	testkit.Must(t, err)
	t.Cleanup(nc.Close)
	s.js, err = jetstream.New(nc)
	testkit.Must(t, err)
	return s, attach
}

func (s *stockServer) start(t *testing.T) {
	s.process = startCommand(t, exec.Command(testkit.Tool(t, "nats-server"), "-c", s.config))
	s.says("Server is ready")
}

func (s *stockServer) addStream(config jetstream.StreamConfig) jetstream.Stream {
	config.AllowDirect = true // as the nats CLI makes it
	made, err := s.js.CreateStream(testkit.Context(s.t), config)
	testkit.Must(s.t, err)
	return made
}

// state returns that of a stream, or the zero one while the server is away.
func (s *stockServer) state(name string) jetstream.StreamState {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
	defer cancel()
	if opened, err := s.js.Stream(ctx, name); err == nil {
		return opened.CachedInfo().State
	}
	return jetstream.StreamState{}
}

// payloads reads a stream with the stock client.
func (s *stockServer) payloads(name string) (all []string) {
	ctx := testkit.Context(s.t)
	consumer, err := s.js.OrderedConsumer(ctx, name, jetstream.OrderedConsumerConfig{})
	testkit.Must(s.t, err)
	messages, err := consumer.Messages()
	testkit.Must(s.t, err)
	defer messages.Stop()
	for range s.state(name).Msgs {
		m, err := messages.Next(jetstream.NextContext(ctx))
		testkit.Must(s.t, err)
		all = append(all, string(m.Data()))
	}
	return all
}

func TestStreamsSurviveKillsOfEitherSide(t *testing.T) {
	t.Parallel()
	for name, secure := range map[string]security{"accounts": withAccounts, "an operator": withAnOperator} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			kills := 2
			if testkit.Long() {
				kills = 20
			}
			killEitherSide(t, secure, kills)
		})
	}
}

func killEitherSide(t *testing.T, secure security, kills int) {
	hub, attach := startStockServer(t, secure)
	hub.addStream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	// Every outage is longer than this window, so IDs alone cannot keep a repeat out.
	hub.addStream(jetstream.StreamConfig{Name: "BILLING", Subjects: []string{"billing.>"}, Duplicates: 100 * time.Millisecond})
	var published atomic.Int64
	stopPublishing := loop.Background(func(ctx context.Context) {
		for n := 0; loop.Rest(ctx, time.Millisecond); n++ {
			for acknowledged := 0; acknowledged <= 1-min(n%7, 1); { // every seventh is sent again as if its answer were lost
				trying, cancel := context.WithTimeout(t.Context(), time.Second/2)
				if _, err := hub.js.Publish(trying, "orders.new", fmt.Appendf(nil, `{"n":%d,"billed":%t}`, n, n%3 > 0), jetstream.WithMsgID(strconv.Itoa(n))); err == nil {
					acknowledged++
				}
				if cancel(); t.Context().Err() != nil {
					return
				}
			}
			published.Store(int64(n + 1))
		}
	})
	t.Cleanup(stopPublishing)
	testkit.Eventually(t, "some history", func() bool { return published.Load() > 100 })
	n := serve(t, append(attach, "--retain", "1h", "--from-stream", "ORDERS")...)
	succeed(t, "-s", n.url, "interest", "add", "kept", "billed", "--after", "0")
	succeed(t, "-s", n.url, "interest", "add", "sent", "billed", "--after", "0", "--to", "billing.new")

	random := rand.New(rand.NewPCG(uint64(kills), 24))
	for kill := range kills {
		// Each kill comes while messages are being forwarded, and a backlog most often.
		enough := hub.state("BILLING").Msgs + 1 + random.Uint64N(300)
		testkit.Eventually(t, "forwarding to go on", func() bool { return hub.state("BILLING").Msgs >= enough })
		if kill%2 == 0 {
			n.restart()
			continue
		}
		hub.kill()
		hub.start(t)
		testkit.Eventually(t, "the server to be back", func() bool { return hub.state("BILLING").Msgs > 0 })
	}
	stopPublishing()

	source := hub.payloads("ORDERS")
	want := slices.DeleteFunc(slices.Clone(source), func(payload string) bool { return !strings.Contains(payload, "true") })
	if int64(len(source)) < published.Load() {
		t.Fatalf("the source has %d of %d", len(source), published.Load())
	}
	c := n.connect()
	testkit.Eventually(t, "all to be sorted and forwarded", func() bool {
		all, _ := c.Durables(testkit.Context(t))
		return len(all) == 2 && all[0].Waiting >= uint64(len(want)) && all[1].Waiting == 0 && hub.state("BILLING").Msgs >= uint64(len(want))
	})
	kept := start(t, "-s", n.url, "sub", "--durable", "kept", "--count", strconv.Itoa(len(want)))
	if kept.wait() != 0 || strings.Contains(kept.stderr.String(), "gap") {
		t.Error("the worker failed, or was told of a gap")
	}
	for what, got := range map[string][]string{"the durable interest": kept.stdout.lines(), "the forwarded stream": hub.payloads("BILLING")} {
		if !slices.Equal(got, want) {
			i := 0
			for i < min(len(got), len(want)) && got[i] == want[i] {
				i++
			}
			t.Errorf("%s has %d messages, want %d; they differ from number %d on: %.200s", what, len(got), len(want), i, fmt.Sprint(got[i:]))
		}
	}
	if all, err := c.Durables(testkit.Context(t)); err != nil || slices.ContainsFunc(all, func(d client.DurableInfo) bool { return d.Waiting+d.Dropped+d.Dead > 0 }) {
		t.Errorf("left over: %+v, %v", all, err)
	}
	t.Logf("%d kills, %d messages in the source, %d matches", kills, len(source), len(want))
}
