package broker

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/stream/backup"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

// backUpAndRestore returns a client of a new broker that has loaded a backup, and its JetStream.
func backUpAndRestore(t *testing.T, c *client.Client, afterBackup func()) (*client.Client, jetstream.JetStream) {
	t.Helper()
	file, config := filepath.Join(t.TempDir(), "backup.zip"), retaining(t)
	testkit.Must(t, backup.WriteWhole(file, func(out io.Writer) error {
		_, err := c.Backup(testkit.Context(t), out)
		return err
	}))
	afterBackup()
	_, err := backup.Stage(file, config.Data)
	testkit.Must(t, err)
	b := startBroker(t, config)
	return connectClient(t, b), durableJS(t, b)
}

func TestBackupOfABusySiteIsWhole(t *testing.T) {
	t.Parallel()
	b := startBroker(t, retaining(t))
	c, js, ctx := connectClient(t, b), durableJS(t, b), testkit.Context(t)
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "n >= 0"})
	durableAdd(t, c, client.Durable{Name: "ballast", Filter: "n < 0"})
	_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}, MaxBytes: 1 << 20, Storage: jetstream.MemoryStorage})
	testkit.Must(t, err)
	_, err = js.Publish(ctx, "orders", nil)
	testkit.Must(t, err)
	bucket, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "counts"})
	testkit.Must(t, err)
	ballast := fmt.Sprintf(`{"n":-1,"pad":"%s"}`, strings.Repeat("x", testkit.Load(1<<19))) // so that the snapshots take a while
	for i := range 24 {
		_, err := bucket.PutString(ctx, fmt.Sprint("ballast", i), ballast)
		testkit.Must(t, err)
		publish(t, c, ballast)
	}

	busy, stop := context.WithCancel(ctx)
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	var published atomic.Int64
	load.Go(func() {
		for n := 0; busy.Err() == nil; n++ {
			_, _ = bucket.PutString(ctx, "hot", fmt.Sprint(n))
			if _, err := js.Publish(ctx, wire.Inbox, fmt.Appendf(nil, `{"n":%d}`, n)); err != nil {
				return
			}
			published.Add(1)
		}
	})
	testkit.Eventually(t, "some load", func() bool { return published.Load() > 10 })
	restored, restoredJS := backUpAndRestore(t, c, stop)

	publish(t, restored, `{"n":1e9}`)
	var held int
	durableUntil(t, restored, "d", "to hold messages", func(d client.DurableInfo) bool { held = int(d.Waiting); return held > 10 })
	if got := durableTake(t, restored, info, held-1); !slices.Equal(got, durableNumbers(0, held-1)) {
		t.Errorf("the restored interest holds %.300q", fmt.Sprint(got))
	}
	bucket, err = restoredJS.KeyValue(ctx, "counts")
	testkit.Must(t, err)
	_, err = bucket.Get(ctx, "hot")
	testkit.Must(t, err)
	orders, err := restoredJS.Stream(ctx, "ORDERS")
	testkit.Must(t, err)
	if got := orders.CachedInfo(); got.State.Msgs != 1 || got.Config.MaxBytes != 1<<20 {
		t.Errorf("the user's stream came back as %+v", got)
	}
}

func TestBackupWorksJustAfterANodeHasGone(t *testing.T) {
	t.Parallel()
	brokers, _ := startCluster(t, retaining(t))
	holder, others := splitByLease(brokers)
	c := connectClient(t, others[0])
	info := durableAdd(t, c, client.Durable{Name: "d", Filter: "true"})
	publish(t, c, durableNumbers(0, 10)...)
	holder.node.Server.Close() // so that its readers stay behind, as after a crash
	restored, js := backUpAndRestore(t, c, func() {})
	durableExpect(t, restored, info, durableNumbers(0, 10)...)
	inbox, err := js.Stream(testkit.Context(t), wire.InboxStream)
	if err != nil || inbox.CachedInfo().State.Msgs < 10 {
		t.Errorf("the inbox is not whole: %v", err)
	}
}

func TestBackupThroughAnAttachedNATSIsRefused(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	hub := startHub(t, address, "")
	startBroker(t, Config{Attach: "nats://" + address})
	testkit.Eventually(t, "the hub to hear of the broker", func() bool { return hub.GlobalAccount().SubscriptionInterest(wire.BackupSubject) })
	remote, err := client.Connect(hub.ClientURL())
	testkit.Must(t, err)
	defer remote.Close()
	if _, err := remote.Backup(testkit.Context(t), io.Discard); err == nil || !strings.Contains(err.Error(), "the broker's own port") {
		t.Errorf("got %v", err)
	}
}
