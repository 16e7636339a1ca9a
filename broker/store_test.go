package broker

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestAStreamOpensAfterAnInterruptedChangeButNotAfterDecay(t *testing.T) {
	t.Parallel()
	config := Config{Listen: "127.0.0.1:0", Data: t.TempDir(), Retain: time.Hour, Log: testkit.Log(t)}
	b := startBroker(t, config)
	publish(t, connectClient(t, b), `{"n":1}`)
	b.Close()
	stream := filepath.Join(config.Data, "jetstream", "$G", "streams", wire.InboxStream)
	sumPath := filepath.Join(stream, "meta.sum")
	staleSum, err := os.ReadFile(sumPath)
	testkit.Must(t, err)

	config.Retain = 2 * time.Hour
	startBroker(t, config).Close()
	testkit.Must(t, os.WriteFile(sumPath, staleSum, 0o600))
	if _, err := Start(testkit.Context(t), config); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Fatalf("a wrong checksum that was written last gave %v", err)
	}

	testkit.Must(t, os.Chtimes(sumPath, time.Time{}, time.Now().Add(-time.Hour)))
	expect(t, subscribe(t, connectClient(t, startBroker(t, config)), "n == 1", client.Since(time.Hour)), `{"n":1}`)
}
