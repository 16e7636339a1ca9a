package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// startSub runs `coppice sub` and waits until its interest is in effect.
func startSub(t *testing.T, n *node, args ...string) *process {
	t.Helper()
	p := start(t, append([]string{"sub", "-s", n.url}, args...)...)
	p.says("subscribed\n")
	return p
}

// linesWhere returns the lines of a JSON Lines file that pass a test written in Go.
func linesWhere[T any](t *testing.T, path string, keep func(T) bool) []string {
	t.Helper()
	text, err := os.ReadFile(path)
	testkit.Must(t, err)
	var kept []string
	for line := range strings.Lines(string(text)) {
		var record T
		testkit.Must(t, json.Unmarshal([]byte(line), &record))
		if keep(record) {
			kept = append(kept, strings.TrimSpace(line))
		}
	}
	return kept
}

func commandStatus(t *testing.T, n *node) (status client.Status) {
	t.Helper()
	testkit.Must(t, json.Unmarshal([]byte(succeed(t, "status", "--json", "-s", n.url)), &status))
	return status
}

func TestSubPrintsExactlyTheMatchingFlightsInOrder(t *testing.T) {
	t.Parallel()
	flights := testkit.Data(t, "events/flights.jsonl")
	type flight struct {
		Origin string
		Delay  int
	}
	want := linesWhere(t, flights, func(f flight) bool { return f.Origin == "SFO" && f.Delay > 30 })
	if len(want) != 63 {
		t.Fatalf("the file has %d late flights from SFO", len(want))
	}
	const last = `{"origin":"SFO","delay":999}` // shows that nothing else came before it

	n := serve(t)
	late := startSub(t, n, `origin == "SFO" && delay > 30`, "--count", "64")
	all := startSub(t, n, "true", "--count", "20001")
	succeed(t, "pub", "-s", n.url, flights, last)
	if code := late.wait(); code != 0 || !slices.Equal(late.stdout.lines(), append(want, last)) {
		t.Errorf("exit status %d, and\n%s", code, late.stdout.String())
	}
	want = linesWhere(t, flights, func(flight) bool { return true })
	if code := all.wait(); code != 0 || !slices.Equal(all.stdout.lines(), append(want, last)) {
		t.Errorf("exit status %d, and %d lines that are not the file", code, len(all.stdout.lines()))
	}
}

func TestStockCLIGetsTheStrongEarthquakes(t *testing.T) {
	t.Parallel()
	quakes := testkit.Data(t, "events/earthquakes.jsonl")
	want := linesWhere(t, quakes, func(q struct{ Properties struct{ Mag float64 } }) bool { return q.Properties.Mag >= 4.5 })
	if len(want) != 85 {
		t.Fatalf("the file has %d strong earthquakes", len(want))
	}
	const last = `{"properties":{"mag":9}}`

	n := serve(t)
	stock := startCommand(t, exec.Command(testkit.Tool(t, "nats"), "--no-context", "-s", n.url,
		"sub", "--raw", "--count", "86", "coppice.where.properties.mag>=4.5"))
	testkit.Eventually(t, "the subscription to become an interest", func() bool { return commandStatus(t, n).InterestCount == 1 })
	succeed(t, "pub", "-s", n.url, quakes, last)
	if code := stock.wait(); code != 0 || !slices.Equal(stock.stdout.lines(), append(want, last)) {
		t.Errorf("exit status %d, and %d lines that are not the 85 and the last", code, len(stock.stdout.lines()))
	}
}

func TestRecordsFlowThroughOpenPipesOneByOne(t *testing.T) {
	t.Parallel()
	n := serve(t)
	sub := startSub(t, n, `$header["x-type"] == "tick"`, "--json")
	cmd := exec.Command(binary, "pub", "-s", n.url, "-H", "X-Type: tick", "--rate", "1000")
	pipe, err := cmd.StdinPipe()
	testkit.Must(t, err)
	pub := startCommand(t, cmd)
	for i := range 3 {
		_, err := fmt.Fprintf(pipe, "{\"n\":%d}\n", i)
		testkit.Must(t, err)
		testkit.Eventually(t, "the record to be printed", func() bool { return len(sub.stdout.lines()) > i })
		if got, want := sub.stdout.lines()[i], fmt.Sprintf(`{"headers":{"X-Type":["tick"]},"payload":{"n":%d}}`, i); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	pub.signal(syscall.SIGINT)
	sub.signal(syscall.SIGINT)
	if pub.wait() != 1 || sub.wait() != 0 {
		t.Errorf("after Ctrl-C pub exited with %d and sub with %d, want 1 and 0", pub.wait(), sub.wait())
	}
	pub.says("published 3 messages")
}

func TestSubThinsToTheLatestOfEachKey(t *testing.T) {
	t.Parallel()
	n := serve(t)
	sub := startSub(t, n, "v > 0", "--rate", "1..4", "--per", "dev")
	args := []string{"pub", "-s", n.url}
	for v := 1; v <= 1000; v++ {
		args = append(args, fmt.Sprintf(`{"dev":%d,"v":%d}`, v%2, v))
	}
	succeed(t, args...)
	testkit.Eventually(t, "the last value of both devices", func() bool {
		lines := sub.stdout.lines()
		return slices.Contains(lines, `{"dev":1,"v":999}`) && slices.Contains(lines, `{"dev":0,"v":1000}`)
	})
	if len(sub.stdout.lines()) == 1000 {
		t.Error("nothing was thinned")
	}
}

func TestSubReportsTheGapOfARestartAndCarriesOn(t *testing.T) {
	t.Parallel()
	n := serve(t)
	sub := startSub(t, n, "n > 0", "--count", "1")
	n.restart()
	sub.says("gap: ")
	succeed(t, "pub", "-s", n.url, `{"n":0}`, `{"n":1}`)
	if code := sub.wait(); code != 0 || sub.stdout.String() != `{"n":1}`+"\n" {
		t.Errorf("exit status %d, output %q", code, sub.stdout.String())
	}
}

func TestPubSaysHowFarItGotWhenTheBrokerDies(t *testing.T) {
	t.Parallel()
	n := serve(t)
	cmd := exec.Command(binary, "pub", "-s", n.url)
	pipe, err := cmd.StdinPipe()
	testkit.Must(t, err)
	pub := startCommand(t, cmd)
	// A refusal is told while the pipe is still open.
	_, err = io.WriteString(pipe, "{}\n"+strings.Repeat("[", 200)+strings.Repeat("]", 200)+"\n")
	testkit.Must(t, err)
	pub.says("the broker refused 1 message")

	n.signal(syscall.SIGSTOP)
	testkit.Eventually(t, "the broker to stop", func() bool {
		pid, _ := syscall.Wait4(n.cmd.Process.Pid, nil, syscall.WUNTRACED|syscall.WNOHANG, nil)
		return pid > 0
	})
	// A write far larger than a pipe returns only once pub has read, and so sent, the record before it.
	_, _ = io.WriteString(pipe, "{}\n"+strings.Repeat(" ", 4<<20))
	n.kill()
	if code := pub.wait(); code != 1 {
		t.Errorf("exit status %d", code)
	}
	pub.says("1 were refused and 1 are unconfirmed")
	pub.says("stopped after sending stdin:3")
}

func TestGrepEndsOnASignalThoughNobodyReadsIt(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(binary, "grep", "true")
	cmd.Stdin = strings.NewReader(`{"s":"` + strings.Repeat("x", 900_000) + `"}`) // more than a pipe holds
	pipe, err := cmd.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, cmd.Start())
	_, err = io.ReadFull(pipe, make([]byte, 1))
	testkit.Must(t, err)
	testkit.Must(t, cmd.Process.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("got %v, want exit status 1", err)
	}
}

func TestUnreadableMessagesGoWholeToRejectedAndAreCounted(t *testing.T) {
	t.Parallel()
	n := serve(t)
	nc, err := nats.Connect(n.url)
	testkit.Must(t, err)
	defer nc.Close()
	rejected, err := nc.SubscribeSync(wire.Rejected)
	testkit.Must(t, err)
	testkit.Must(t, nc.FlushTimeout(testkit.Patience))

	deep := strings.Repeat(`{"a":`, 200) + "1" + strings.Repeat("}", 200)
	for _, args := range [][]string{{"--format", "raw", `{"a":`}, {deep}} {
		pub := start(t, append([]string{"pub", "-s", n.url}, args...)...)
		if code := pub.wait(); code != 1 {
			t.Errorf("pub exited with %d", code)
		}
		msg, err := rejected.NextMsg(testkit.Patience)
		testkit.Must(t, err)
		if string(msg.Data) != args[len(args)-1] || msg.Header.Get(wire.HeaderError) == "" {
			t.Errorf("rejected %q with %v", msg.Data, msg.Header)
		}
		pub.says(msg.Header.Get(wire.HeaderError))
	}
	if status := commandStatus(t, n); status.Rejected != 2 {
		t.Errorf("status counts %d rejected", status.Rejected)
	}
}

func TestServeNamesAPortOrFolderInUse(t *testing.T) {
	t.Parallel()
	n := serve(t)
	listen, web := strings.TrimPrefix(n.url, "nats://"), strings.TrimPrefix(n.http, "http://")
	for inUse, args := range map[string][]string{
		listen: {"--listen", listen},
		web:    {"--listen", testkit.Address(t), "--http", web},
		n.data: {"--listen", testkit.Address(t), "--data", n.data},
	} {
		second := start(t, append([]string{"serve"}, args...)...)
		if code := second.wait(); code != 1 {
			t.Errorf("%v: exit status %d", args, code)
		}
		second.says(inUse)
	}
}

func TestServeReloadsOnHangupAndDrainsOnTerm(t *testing.T) {
	t.Parallel()
	config := filepath.Join(t.TempDir(), "coppice.yaml")
	write := func(text string) { testkit.Must(t, os.WriteFile(config, []byte(text), 0o600)) }
	write("site: overridden\n")
	n := serve(t, "--config", config, "--site", "north", "--json")
	if site := commandStatus(t, n).Site; site != "north" {
		t.Errorf("the site is %q", site)
	}
	n.signal(syscall.SIGHUP)
	n.says(`"msg":"reloaded the config"`)
	write("sight: north\n")
	n.signal(syscall.SIGHUP)
	n.says(`unknown key \"sight\"`)

	const count = 5000
	sub := startSub(t, n, "n >= 0", "--count", fmt.Sprint(count))
	nc, err := nats.Connect(n.url)
	testkit.Must(t, err)
	defer nc.Close()
	for i := range count {
		testkit.Must(t, nc.Publish(wire.Inbox, fmt.Appendf(nil, `{"n":%d}`, i)))
	}
	testkit.Must(t, nc.FlushTimeout(testkit.Patience)) // admitted, and not yet all sorted
	n.signal(syscall.SIGTERM)
	if n.wait() != 0 || sub.wait() != 0 || len(sub.stdout.lines()) != count {
		t.Errorf("serve exited with %d, and sub with %d after %d lines", n.wait(), sub.wait(), len(sub.stdout.lines()))
	}
}
