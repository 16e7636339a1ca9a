package broker

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestWhatIsInUseIsNamed(t *testing.T) {
	t.Parallel()
	used := Config{Listen: testkit.Address(t), HTTP: testkit.Address(t), Data: t.TempDir()}
	startBroker(t, used)
	for want, config := range map[string]Config{
		used.Listen: {Listen: used.Listen},
		used.HTTP:   {Listen: "127.0.0.1:0", HTTP: used.HTTP},
		used.Data:   {Listen: "127.0.0.1:0", Data: used.Data},
	} {
		config.Log = testkit.Log(t)
		if _, err := Start(testkit.Context(t), config); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "in use") {
			t.Errorf("got %v, want it to say that %s is in use", err, want)
		}
	}
}

func TestHealthAndMetrics(t *testing.T) {
	t.Parallel()
	b := startBroker(t, Config{HTTP: "127.0.0.1:0"})
	c := connectClient(t, b)
	subscribe(t, c, "n == 1")
	publish(t, c, `{"n":1}`, `{"n":2}`)
	for path, want := range map[string]string{
		"/healthz": "ok", "/metrics": "coppice_messages_sorted_total{space=\"events\"} 2\n",
	} {
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(b.HTTPURL() + path)
		testkit.Must(t, err)
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		if err != nil || response.StatusCode != http.StatusOK || !strings.Contains(string(body), want) {
			t.Errorf("%s: %s, %v:\n%s", path, response.Status, err, body)
		}
	}
}

func TestConfigFiles(t *testing.T) {
	t.Parallel()
	load := func(text string) (Config, error) {
		path := filepath.Join(t.TempDir(), "coppice.yaml")
		testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
		config, err := LoadConfig(path)
		if err == nil {
			err = config.Check()
		}
		return config, err
	}
	for _, text := range []string{"retain: 24h\nlimits: {payload: 2MiB}\n", "\ufeffretain: 24h\r\nlimits:\r\n  payload: 2097152\r\n"} {
		if config, err := load(text); err != nil || config.Retain != 24*time.Hour || config.Limits.Payload != 2<<20 {
			t.Errorf("%q: got %+v, %v", text, config, err)
		}
	}
	for text, want := range map[string]string{
		"site: a\nlisen: x":        `line 2: unknown key "lisen"`,
		"limits: {qeue: 1}":        `unknown key "qeue"`,
		"limits: {payload: large}": `"large" is not a size`,
		"limits: {queue: 1KiB}":    "at least 1.0 MiB",
		"retain: 7":                "line 1",
		"site: a.b":                `"a.b"`,
		"site: a\n---\nsite: b":    "more than one YAML document",
	} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestReloadRefusesWhatNeedsARestart(t *testing.T) {
	t.Parallel()
	config := Config{Listen: "127.0.0.1:0"}
	b := startBroker(t, config)
	testkit.Must(t, b.Reload(config))
	joining := config
	joining.NATS.Config = "leafnodes { remotes: [{url: 'nats://" + testkit.Address(t) + "'}] }"
	if err := b.Reload(joining); err == nil || !strings.Contains(err.Error(), "takes a restart") {
		t.Errorf("joining another server: %v", err)
	}
	config.Site = "other"
	if err := b.Reload(config); err == nil || !strings.Contains(err.Error(), "site cannot change") {
		t.Errorf("got %v", err)
	}
}
