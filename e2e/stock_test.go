package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// configFile writes a file for a broker or a server to read.
func configFile(t *testing.T, format string, args ...any) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config")
	testkit.Must(t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600))
	return path
}

func statusOf(t *testing.T, args ...string) (status client.Status) {
	t.Helper()
	testkit.Must(t, json.Unmarshal([]byte(succeed(t, append([]string{"status", "--json"}, args...)...)), &status))
	return status
}

// natsCLI runs the stock nats command, with contexts kept in the folder home.
func natsCLI(t *testing.T, home string, args ...string) *process {
	t.Helper()
	cmd := exec.Command(testkit.Tool(t, "nats"), append([]string{"--timeout", "60s"}, args...)...)
	cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+home)
	return startCommand(t, cmd)
}

const appLogin = `
nats:
  config: |
    authorization { timeout: 60, users: [{user: app, password: hush-hush}] }
    %s
users:
  app: {roles: [publisher, subscriber]}
`

func TestTheNATSCommandAndItsContexts(t *testing.T) {
	t.Parallel()
	n, home := serve(t, "--config", configFile(t, appLogin, "")), t.TempDir()
	finish := func(p *process) string {
		t.Helper()
		if code := p.wait(); code != 0 {
			t.Fatalf("%v: exit status %d", p.cmd.Args, code)
		}
		return p.stdout.String()
	}
	coppice := func(args ...string) string {
		cmd := exec.Command(binary, args...)
		cmd.Env = append(os.Environ(), "XDG_CONFIG_HOME="+home)
		return finish(startCommand(t, cmd))
	}
	finish(natsCLI(t, home, "context", "add", "work", "--select", "-s", n.url, "--user", "app", "--password", "hush-hush", "--inbox-prefix", "_REPLIES.app"))

	sub := natsCLI(t, home, "sub", "coppice.where.properties.mag>=4.5", "--raw", "--count", "86")
	testkit.Eventually(t, "the subscription", func() bool { return strings.Contains(coppice("status"), "mag>=4.5") })
	coppice("pub", testkit.Data(t, "events/earthquakes.jsonl"))
	const last = `{"properties": {"mag": 9.9} }`
	finish(natsCLI(t, home, "pub", "coppice.inbox", last))
	if got := strings.Split(strings.TrimSpace(finish(sub)), "\n"); got[len(got)-1] != last {
		t.Errorf("after 85 earthquakes came %s", got[len(got)-1])
	}
	if got := finish(natsCLI(t, home, "request", "coppice.api.hello", "{}", "--raw")); !strings.Contains(got, `"user":"app"`) {
		t.Errorf("the broker takes the CLI for %s", got)
	}
}

func TestTheNodeClientOverTCPAndWebSocket(t *testing.T) {
	t.Parallel()
	program, folder := testkit.Tool(t, "node"), filepath.Join(testkit.Root(t), "e2e")
	if _, err := os.Stat(filepath.Join(folder, "node_modules")); err != nil {
		testkit.Missing(t, "the NATS client for Node is absent; run `npm ci` in e2e")
	}
	for _, transport := range []string{"TCP", "WebSocket"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			socket := testkit.Address(t)
			url := serve(t, "--retain", "1h", "--config", configFile(t, appLogin, "websocket { listen: "+socket+", no_tls: true, handshake_timeout: 60 }")).url
			if transport == "WebSocket" {
				url = "ws://" + socket
			}
			p := startCommand(t, exec.Command(program, filepath.Join(folder, "stock.mjs"), url, "app", "hush-hush"))
			if code, want := p.wait(), []string{"where 45", "where 90", "declared 45", "declared 50"}; code != 0 || !slices.Equal(p.stdout.lines(), want) {
				t.Errorf("exit status %d and %q, want %q", code, p.stdout.lines(), want)
			}
		})
	}
}

func TestAnMQTTPublisher(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	n := serve(t, "--from", "sensors.>", "--config", configFile(t, appLogin, "mqtt { listen: "+address+" }"))
	sub := start(t, "sub", `celsius > 30 && $subject != "sensors.oven"`, "--count", "3", "-s", n.url, "--user", "app", "--password", "hush-hush")
	sub.says("subscribed")

	device := connectDevice(t, address, "device")
	device.await(device.Publish("coppice/inbox", 0, false, `{"celsius":31}`))
	device.await(device.Publish("coppice/inbox", 1, false, `{"celsius":12}`))
	device.await(device.Publish("coppice/inbox", 1, false, `{"celsius":32}`))
	device.await(device.Publish("sensors/oven", 1, false, `{"celsius":220}`))
	device.await(device.Publish("sensors/roof", 1, false, `{"celsius":33}`))
	if code, want := sub.wait(), []string{`{"celsius":31}`, `{"celsius":32}`, `{"celsius":33}`}; code != 0 || !slices.Equal(sub.stdout.lines(), want) {
		t.Errorf("exit status %d and %q, want %q", code, sub.stdout.lines(), want)
	}
}

func TestAttachingToAnUnmodifiedServer(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "nats-server")
	if out, err := exec.Command("go", "build", "-ldflags=-w", "-o", program, "github.com/nats-io/nats-server/v2").CombinedOutput(); err != nil {
		t.Fatalf("build nats-server: %v\n%s", err, out)
	}
	clients, leaves := testkit.Address(t), testkit.Address(t)
	config := configFile(t, "listen: %s\nleafnodes { listen: %s, authorization { user: leaf, password: hush-hush, timeout: 60 } }", clients, leaves)
	hub := startCommand(t, exec.Command(program, "-c", config))
	hub.says("Server is ready")
	n := serve(t, "--attach", "nats://leaf:hush-hush@"+leaves, "--from", "orders.>", "--retain", "1h")

	// The clients know only the server that they have always used.
	url := "nats://" + clients
	nc, err := nats.Connect(url, nats.MaxReconnects(-1))
	testkit.Must(t, err)
	defer nc.Close()
	where, err := nc.SubscribeSync("coppice.where.total>100")
	testkit.Must(t, err)
	old, err := nc.SubscribeSync("orders.>")
	testkit.Must(t, err)
	for round := range 2 {
		testkit.Eventually(t, "the where subject to reach the broker", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second) // a request can be lost with the server
			defer cancel()
			var status client.Status
			return strings.Count(n.stderr.String(), "msg=attached") > round && wire.Call(ctx, nc, wire.StatusSubject, wire.StatusRequest{}, &status) == nil &&
				slices.ContainsFunc(status.Interests, func(in client.InterestStatus) bool { return in.Kind == "where" })
		})
		sub := start(t, "sub", `$subject == "orders.us.new"`, "--count", "1", "-s", url)
		sub.says("subscribed")
		testkit.Must(t, nc.Publish("orders.us.new", []byte(`{"total":5}`)))
		testkit.Must(t, nc.Publish("orders.eu.new", []byte(`{"total":500}`)))
		for _, next := range []struct {
			sub           *nats.Subscription
			data, subject string
		}{{where, `{"total":500}`, "orders.eu.new"}, {old, `{"total":5}`, ""}, {old, `{"total":500}`, ""}} {
			msg, err := next.sub.NextMsg(testkit.Patience)
			if testkit.Must(t, err); string(msg.Data) != next.data || msg.Header.Get(wire.HeaderSubject) != next.subject {
				t.Fatalf("%s got %s with %v", next.sub.Subject, msg.Data, msg.Header)
			}
		}
		if sub.wait() != 0 || sub.stdout.String() != `{"total":5}`+"\n" {
			t.Errorf("sub printed %q", sub.stdout.String())
		}
		succeed(t, "pub", `{"total":101}`, "-s", url)
		if msg, err := where.NextMsg(testkit.Patience); err != nil || string(msg.Data) != `{"total":101}` {
			t.Fatalf("after pub: %+v, %v", msg, err)
		}
		if round == 0 {
			hub.kill()
			n.says("lost the attached NATS")
			hub = startCommand(t, exec.Command(program, "-c", config))
		}
	}
	if shown := n.stderr.String() + succeed(t, "status", "-s", url); strings.Contains(shown, "hush-hush") || !strings.Contains(shown, "Attached to") {
		t.Errorf("the log and status:\n%s", shown)
	}
}

func TestServeChecksAndReloadsLogins(t *testing.T) {
	t.Parallel()
	open := start(t, "serve", "--check", "--listen", "0.0.0.0:4222")
	if open.says("--allow-anonymous"); open.wait() != 1 {
		t.Error("an open listener passed the check")
	}
	succeed(t, "serve", "--check", "--listen", "0.0.0.0:4222", "--allow-anonymous")

	config := configFile(t, appLogin, "")
	n := serve(t, "--config", config, "--log-level", "debug")
	testkit.Must(t, os.WriteFile(config, []byte(strings.ReplaceAll(fmt.Sprintf(appLogin, ""), "hush-hush", "hush-anew")), 0o600))
	n.signal(syscall.SIGHUP)
	n.says("reloaded the config")
	if start(t, "status", "-s", n.url, "--user", "app", "--password", "hush-hush").wait() != 1 {
		t.Error("the old password still works")
	}
	if status := statusOf(t, "-s", n.url, "--user", "app", "--password", "hush-anew"); status.Site != "default" {
		t.Errorf("status: %+v", status)
	}
	if log := n.stderr.String(); strings.Contains(log, "hush") {
		t.Errorf("a password is in the log:\n%s", log)
	}
}
