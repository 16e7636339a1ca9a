package relay

import (
	"fmt"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// Acks are the subjects on which a worker acknowledges.
	Acks  = "$JS.ACK.>"
	pulls = "$JS.API.CONSUMER.MSG.NEXT.*.*"
	infos = "$JS.API.CONSUMER.INFO.*.*"

	jetStream = "$JS."
	// direct takes the place of jetStream in what the relay sends on, or the server would bring it straight back.
	direct = wire.SystemPrefix + "direct."
)

// Subjects returns all on which JetStream answers a user who is no admin. A subscription's ID is its place here.
func Subjects() []string {
	return []string{sidInbox: wire.Inbox, sidAck: Acks, sidPull: pulls, sidInfo: infos}
}

const (
	sidInbox = iota
	sidAck
	sidPull
	sidInfo
	sidAnswer
)

// Arrival is the subject on which one of Subjects arrives at a node's relay. The server checks permissions against that.
func Arrival(node, subject string) string {
	return wire.RelayPrefix + wire.OwnerToken(node) + "." + subject
}

// Divert has the server bring Subjects to a node's relay. domain is JetStream's, if it has one.
func Divert(account *server.Account, node, domain string) error {
	// The first mapping that matches is used. Roles give no right to read the inbox stream, so its readers go straight there.
	const reading = "$JS.API.CONSUMER.MSG.NEXT." + wire.InboxStream + ".>"
	mappings := [][2]string{{direct + ">", jetStream + ">"}, {reading, reading}}
	for _, subject := range Subjects() {
		to := Arrival(node, strings.Replace(subject, "*.*", "$1.$2", 1))
		mappings = append(mappings, [2]string{subject, to})
		if call, is := strings.CutPrefix(subject, jetStream+"API."); is && domain != "" {
			mappings = append(mappings, [2]string{jetStream + domain + ".API." + call, to})
		}
	}
	for _, m := range mappings {
		if err := account.AddMapping(m[0], m[1]); err != nil {
			return fmt.Errorf("divert %s to the relay: %w", m[0], err)
		}
	}
	return nil
}
