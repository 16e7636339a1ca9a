package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func treeSays(t *testing.T, output string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(output, want) {
			t.Errorf("%q is not in:\n%s", want, output)
		}
	}
}

func TestTreeCommands(t *testing.T) {
	t.Parallel()
	config := filepath.Join(t.TempDir(), "coppice.yaml")
	write := func(text string) {
		testkit.Must(t, os.WriteFile(config, []byte("reflection:\n  vocabulary: [{name: under_10_kg, means: weight < 10, description: fits a bicycle}]\n"+text), 0o600))
	}
	write("  off: true\n")
	n := serve(t, "--config", config)
	coppice := func(args ...string) string { return succeed(t, append(args, "-s", n.url)...) }

	coppice("pub", `{"country":"IE","weight":4,"zip":"01234"}`)
	treeSays(t, coppice("tree", "fields"), "country", "string", `"IE"`)
	treeSays(t, coppice("explain", "wieght < 10 && zip == 1234", `{"weight":4,"zip":"01234"}`),
		"does not match", "unknown", "did you mean weight?", "always been a string", "on its own subject")
	treeSays(t, coppice("tree", "pin", "country=IE"), "coppice.ch.country=IE.>")
	for range 3 {
		start(t, "sub", "-s", n.url, "weight < 10").says("subscribed")
	}
	start(t, "sub", "-s", n.url, "wieght < 10").says("did you mean weight?")
	treeSays(t, coppice("tree", "plan"), "planned, by filters", "weight=lt10")

	write("  policies: {filters: {settle: 10ms}}\n")
	n.signal(syscall.SIGHUP)
	testkit.Eventually(t, "the tree to grow after the reload", func() bool { return strings.Contains(coppice("tree"), "weight=lt10") })
	n.kill()
	n.restart()
	treeSays(t, coppice("tree", "history"), "by pin: pinned coppice.ch.country=IE", "by filters: 3 subscribers lacked branches")
	coppice("tree", "pin", "country=IE.under_10_kg")
	treeSays(t, coppice("tree"), "country=IE [pinned]", "weight=lt10 (under_10_kg) [pinned]", `country == "IE" && weight < 10  # fits a bicycle`)
	var tree client.Tree
	testkit.Must(t, json.Unmarshal([]byte(coppice("tree", "--json")), &tree))
	if tree.Version < 3 || tree.Channels[1].Subject != "coppice.ch.country=IE" {
		t.Errorf("got %+v", tree)
	}
	coppice("tree", "unpin", "coppice.ch.country=IE")
	for status, args := range map[int][]string{1: {"tree", "unpin", "country=IE"}, 2: {"tree", "--space", "things"}} {
		if got := start(t, append(args, "-s", n.url)...).wait(); got != status {
			t.Errorf("%q exits with %d, want %d", args, got, status)
		}
	}
}

func TestExplainNeedsNoBrokerForAMessage(t *testing.T) {
	t.Parallel()
	treeSays(t, succeed(t, "explain", "-s", "nats://"+testkit.Address(t), `$header["x-type"] == "order" && n > 1`, `{"n":2}`, "-H", "X-Type:order"),
		"The message matches.")
}

func TestDemoShowsTheTreeGrowing(t *testing.T) {
	t.Parallel()
	demo := start(t, "demo")
	testkit.Eventually(t, "the continental tree", func() bool { return strings.Contains(demo.stdout.String(), "days=le2") })
	demo.signal(syscall.SIGINT)
	if status := demo.wait(); status != 0 {
		t.Errorf("the demo exits with %d", status)
	}
	demo.says(" 0 missed, repeated or misdirected")
}

func TestADeviceSubscribesToNamedAndNestedChannels(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	n := serve(t, "--config", configFile(t, strings.Replace(appLogin, "publisher, subscriber", "admin", 1), "mqtt { listen: "+address+" }"))
	coppice := func(args ...string) string {
		return succeed(t, append(args, "-s", n.url, "--user", "app", "--password", "hush-hush")...)
	}
	treeSays(t, coppice("tree", "name", "quakes.strong", "properties.mag >= 4.5", "--description", "felt widely"), "coppice.named.quakes.strong")
	d := connectDevice(t, address, "siren")
	named, nested := d.listen("coppice/named/quakes/#", 1), d.listen("coppice/ch/properties/net=ak/#", 0)
	quakes := []string{`{"properties":{"mag":1,"net":"ci"}}`, `{"properties":{"mag":5,"net":"ak"}}`}
	for _, quake := range quakes {
		coppice("pub", quake)
	}
	for _, received := range []func() []string{named, nested} {
		if testkit.Eventually(t, "the earthquake", func() bool { return len(received()) > 0 }); !slices.Equal(received(), quakes[1:]) {
			t.Errorf("got %q", received())
		}
	}
	treeSays(t, coppice("tree"), "properties/net=ak [1 plain]", "└─ strong", "properties.mag >= 4.5  # felt widely")
	treeSays(t, coppice("status"), "1 named channel, 2 plain subscribers")
	if coppice("tree", "unname", "quakes.strong"); strings.Contains(coppice("tree"), "strong") {
		t.Error("the channel outlived its name")
	}
}
