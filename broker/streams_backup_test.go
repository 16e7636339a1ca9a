package broker

import (
	"crypto/rand"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/stream/backup"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// An interrupted writer calls before ahead of each write.
type interrupted struct {
	io.Writer
	before func()
}

func (w interrupted) Write(p []byte) (int, error) {
	w.before()
	return w.Writer.Write(p)
}

func TestABackupUnderLoadKeepsTheUsersStreamsInStepWithTheBroker(t *testing.T) {
	t.Parallel()
	config, restored := retaining(t), retaining(t)
	config.FromStream, restored.FromStream = []string{"ORDERS"}, []string{"ORDERS"}
	b := startBroker(t, config)
	c, js := connectClient(t, b), durableJS(t, b)
	own := theirStreams{js, t}
	own.add("ORDERS")
	own.add("BILLING")
	// By their names these follow the two, and they are large enough to be written out while they are copied.
	for _, name := range []string{"CACHE", "PILE"} {
		own.add(name)
		noise := make([]byte, 16<<10)
		rand.Read(noise)
		_, err := js.Publish(testkit.Context(t), strings.ToLower(name)+".x", noise)
		testkit.Must(t, err)
	}
	durableAdd(t, c, client.Durable{Name: "f", Filter: "true", To: "billing.x"})
	file, orders := filepath.Join(t.TempDir(), "backup.zip"), 0
	order := func() {
		own.numbers("orders.x", orders, orders+1)
		orders++
		own.holds("BILLING", durableNumbers(0, orders)...)
	}
	order()
	testkit.Must(t, backup.WriteWhole(file, func(out io.Writer) error {
		_, err := c.Backup(testkit.Context(t), interrupted{out, order})
		return err
	}))

	_, err := backup.Stage(file, restored.Data)
	testkit.Must(t, err)
	b = startBroker(t, restored)
	own = theirStreams{durableJS(t, b), t}
	saved, err := durableJS(t, b).Stream(testkit.Context(t), "ORDERS")
	testkit.Must(t, err)
	orders = int(saved.CachedInfo().State.Msgs)
	order()
	if status := sourceReaches(t, connectClient(t, b), "ORDERS", uint64(orders)); status.Gaps > 0 {
		t.Errorf("the restored broker was ahead of its source: %+v", status)
	}
}
