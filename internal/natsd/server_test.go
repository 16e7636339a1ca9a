package natsd

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/testkit"
)

const patience = testkit.Patience

func start(t *testing.T, cfg Config) (*Server, Config) {
	t.Helper()
	cfg.Listen, cfg.DataDir = "127.0.0.1:0", t.TempDir()
	s, err := Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s, cfg
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestOwnConnectionsWorkUnderEveryLogin(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		text, user string
		login      []nats.Option
	}{
		"none":           {},
		"system account": {text: `accounts { $SYS { users: [{user: sys, password: s}] } }`},
		"token":          {text: `authorization { token: t }`, login: []nats.Option{nats.Token("t")}},
		"one user":       {text: `authorization { user: u, password: p }`, user: "u"},
		"users":          {text: `authorization { users: [{user: u, password: p}] }`, user: "u"},
		"account":        {text: `accounts { A { jetstream: enabled, users: [{user: u, password: p}] } }`, user: "u"},
		"pipe":           {text: "proxy_protocol: true\n" + `authorization { users: [{user: u, password: p}] }`, user: "u"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, cfg := start(t, Config{Text: c.text, Prepare: func(setup *Setup) error {
				setup.Stamp("ask.>", "stamped.>")
				return setup.Map("in", "in.here")
			}})
			own := must(s.Connect("own"))
			defer own.Close()
			asked := must(own.Subscribe("stamped.>", func(m *nats.Msg) { _ = m.Respond([]byte(m.Header.Get(server.ClientInfoHdr))) }))
			raw := must(s.Dial("raw"))
			defer func() { _ = raw.Close() }()
			lines := bufio.NewReader(raw)
			expect := func(prefix string) {
				t.Helper()
				for !strings.HasPrefix(must(lines.ReadString('\n')), prefix) {
					continue
				}
			}
			must(fmt.Fprint(raw, "SUB in.here 1\r\nPING\r\n"))
			expect("PONG")

			if c.user != "" {
				c.login = []nats.Option{nats.UserInfo("u", "p")}
			}
			if name == "pipe" {
				c.login = append(c.login, nats.InProcessServer(s.NATS()))
			}
			user := must(nats.Connect(s.URL(), append(c.login, nats.Timeout(patience))...))
			defer user.Close()
			for round := range int64(3) {
				must(must(own.JetStream(nats.MaxWait(patience))).AccountInfo())
				claim := &nats.Msg{Subject: "ask.who", Header: nats.Header{server.ClientInfoHdr: {`{"user":"other"}`}}}
				var info server.ClientInfo
				if err := json.Unmarshal(must(user.RequestMsg(claim, patience)).Data, &info); err != nil || (c.user != "" && info.User != c.user) || info.User == "other" {
					t.Fatalf("the request came from %q (%v), want %q", info.User, err, c.user)
				}
				if n := must(asked.Delivered()); n != round+1 {
					t.Fatalf("%d requests arrived, want %d", n, round+1)
				}
				if err := user.Publish("in", nil); err != nil {
					t.Fatal(err)
				}
				expect("MSG in.here")
				if err := s.Reload(cfg); err != nil {
					t.Fatal(err)
				}
			}
			if n := own.Stats().Reconnects + user.Stats().Reconnects; n != 0 {
				t.Errorf("reloading dropped the broker's connection or the user's %d times", n)
			}
		})
	}
}

func TestPortInUseIsNamed(t *testing.T) {
	t.Parallel()
	s, _ := start(t, Config{})
	address := s.NATS().Addr().String()
	_, err := Start(Config{Listen: address, DataDir: t.TempDir()})
	if err == nil || !strings.Contains(err.Error(), address+" is already in use") {
		t.Errorf("got %v", err)
	}
}

func TestWatchdogNamesWhomItCutsOff(t *testing.T) {
	t.Parallel()
	for reason, text := range map[string]string{
		reasonSlow:  "max_pending: 64MB, write_deadline: 5s",
		reasonStuck: `write_deadline: "500ms"`,
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			s, _ := start(t, Config{Text: text})
			idle := must(net.Dial("tcp", s.NATS().Addr().String()))
			defer func() { _ = idle.Close() }()
			must(fmt.Fprint(idle, `CONNECT {"name":"idler","verbose":false}`+"\r\nSUB x 1\r\n"))
			for !s.Subscribed("x") {
				time.Sleep(time.Millisecond)
			}
			own := must(s.Connect("own"))
			defer own.Close()
			for range 30 {
				if err := own.Publish("x", make([]byte, 1<<20)); err != nil {
					t.Fatal(err)
				}
			}
			for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
				if total, latest := s.CutOffs(); total > 0 {
					if cut := latest[0]; total != 1 || cut.Name != "idler" || cut.Reason != reason || cut.DroppedBytes == 0 {
						t.Errorf("cut off %d: %+v", total, latest)
					}
					return
				}
			}
			t.Error("nobody was cut off")
		})
	}
}

func TestWatchdogSparesTheBroker(t *testing.T) {
	t.Parallel()
	s, _ := start(t, Config{Text: "max_pending: 64MB, write_deadline: 5m"})
	raw := must(s.Dial("sorter"))
	defer func() { _ = raw.Close() }()
	must(fmt.Fprint(raw, "SUB x 1\r\n"))
	const size, count = 1 << 20, 30
	for range count {
		must(fmt.Fprintf(raw, "PUB x %d\r\n%s\r\n", size, make([]byte, size)))
	}
	(&watchdog{server: s}).cutOffSlow()
	if n := must(bufio.NewReader(raw).Discard(size * count)); n != size*count {
		t.Errorf("read %d bytes", n)
	}
}

func TestNothingWrittenBehindTheFenceIsSent(t *testing.T) {
	t.Parallel()
	s, _ := start(t, Config{Text: "server_name: a, cluster { name: c, port: -1, routes: [nats://" + testkit.Address(t) + "] }"})
	var closed atomic.Bool
	s.SetFence(closed.Load)
	onlooker := must(nats.Connect(s.URL(), nats.Timeout(patience)))
	defer onlooker.Close()
	writes := must(onlooker.SubscribeSync("state"))
	testkit.Must(t, onlooker.FlushTimeout(patience))
	own := must(s.Connect("own"))
	defer own.Close()

	closed.Store(true)
	testkit.Eventually(t, "writes to fail", func() bool { return own.Publish("state", []byte("deposed")) != nil })
	closed.Store(false)
	testkit.Eventually(t, "writes to succeed", func() bool { return own.Publish("state", []byte("again")) == nil })
	if got := string(must(writes.NextMsg(patience)).Data); got != "again" {
		t.Errorf("the first write to arrive was %q", got)
	}
}
