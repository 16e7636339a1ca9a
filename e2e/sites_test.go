package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// sitesServe starts a site that is patient with a busy machine, and waits until it reaches so many others.
func sitesServe(t *testing.T, name string, others int, args ...string) *node {
	t.Helper()
	config := filepath.Join(t.TempDir(), "site.yaml")
	testkit.Must(t, os.WriteFile(config, []byte("sites: {timeout: 90s, patience: 90s}"), 0o600))
	n := serve(t, append([]string{"--config", config, "--site", name}, args...)...)
	sitesReach(n, others)
	return n
}

func sitesReach(n *node, others int) {
	n.t.Helper()
	paths := regexp.MustCompile(`(?m)^\w+ +\d+ ms +\w+ > `)
	testkit.Eventually(n.t, "the other sites", func() bool {
		return len(paths.FindAllString(succeed(n.t, "-s", n.url, "status"), -1)) == others
	})
}

func TestSitesFromTheCommandLine(t *testing.T) {
	t.Parallel()
	a := sitesServe(t, "a", 0, "--retain", "1h")
	b := sitesServe(t, "b", 1, "--retain", "1h", "--peer", a.url)
	sub := start(t, "-s", b.url, "sub", "n >= 0", "--delay", "20ms")
	sub.says("agreed with a: every message, delay 20ms, price 0 an hour\nsubscribed")
	succeed(t, "-s", b.url, "interest", "add", "all", "n >= 0")

	status := succeed(t, "-s", b.url, "status")
	feed := regexp.MustCompile(`(?m)^(b-\d+) +a > b +complete +20ms +0 +0 +n >= 0 +interest `).FindStringSubmatch(status)
	if feed == nil || !regexp.MustCompile(`(?m)^a +nats://.* up$`).MatchString(status) {
		t.Fatalf("the status is\n%s", status)
	}
	if document := succeed(t, "-s", b.url, "status", "agreement", feed[1]); !strings.Contains(document, "<coppice:Filter>n &gt;= 0<") {
		t.Errorf("the agreement is\n%s", document)
	}

	var all []string
	publish := func() {
		var batch []string
		for range 300 {
			batch = append(batch, fmt.Sprintf(`{"n":%d}`, len(all)+len(batch)))
		}
		succeed(t, "-s", a.url, "pub", "["+strings.Join(batch, ",")+"]")
		all = append(all, batch...)
	}
	publish()
	testkit.Eventually(t, "the live messages", func() bool { return slices.Equal(sub.stdout.lines(), all) })

	t.Log("each end is killed while messages are on their way, and the durable interest loses and repeats nothing")
	a.restart()
	sub.says("messages from site a may be missing")
	for _, victim := range []*node{b, a, b} {
		publish()
		victim.restart()
	}
	publish()
	got := succeed(t, "-s", b.url, "sub", "n >= 0", "--durable", "all", "--count", fmt.Sprint(len(all)))
	if !slices.Equal(strings.Fields(got), all) {
		t.Errorf("the durable interest got %.2000s", got)
	}
}
