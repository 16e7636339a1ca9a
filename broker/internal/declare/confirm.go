package declare

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/part"
	"github.com/coppice-mq/coppice/internal/wire"
)

// serveConfirmations passes each sorter the confirmations of its offers. They name an interest by its ID, which only its
// owner and admins know.
func serveConfirmations(host *part.Host) error {
	const subject = wire.ConfirmPrefix + "*"
	own := wire.ConfirmPrefix + host.Sorters[wire.Events].Name()
	sub, err := host.Conn.Subscribe(subject, func(msg *nats.Msg) {
		var confirm wire.Confirm
		if !strings.HasPrefix(msg.Subject, own) || json.Unmarshal(msg.Data, &confirm) != nil {
			return
		}
		if in := host.Interests.Get(confirm.ID); in != nil && in.Migrate { // a durable interest has no sorter
			host.Sorters[in.Space].Confirm(confirm)
		}
	})
	if err != nil {
		return fmt.Errorf("subscribe to %s: %w", subject, err)
	}
	host.OnStop(func() { _ = sub.Unsubscribe() }) // fails only on a closed connection
	return nil
}
