package access

import (
	"fmt"
	"strings"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

// The subjects on which JetStream answers a user who is no admin. With roles, the server brings them to the door's relay.
const (
	// RelayedAcks are those on which a worker acknowledges.
	RelayedAcks  = "$JS.ACK.>"
	relayedPulls = "$JS.API.CONSUMER.MSG.NEXT.*.*"
	relayedInfos = "$JS.API.CONSUMER.INFO.*.*"

	// JetStreamPrefix starts them, and DirectPrefix takes its place in what the relay sends on, or the server would bring
	// that straight back.
	JetStreamPrefix = "$JS."
	DirectPrefix    = wire.SystemPrefix + "direct."
)

// RelayedSubjects returns RelayedAcks and the rest, in that order.
func RelayedSubjects() []string { return []string{RelayedAcks, relayedPulls, relayedInfos} }

// RelayArrival is the subject on which one of RelayedSubjects arrives at a node's relay, or the inbox at its door.
// The server checks permissions against that.
func RelayArrival(node, subject string) string {
	return wire.RelayPrefix + wire.OwnerToken(node) + "." + subject
}

// diverted returns the subjects that the server is to bring to the relay. Without roles those are just the
// acknowledgements, and with no named logins only those of the one stream of durable interests.
func (p *Policy) diverted() []string {
	switch {
	case !p.config.Retained:
		return nil
	case p.Relayed():
		return RelayedSubjects()
	case p.named:
		return []string{RelayedAcks}
	}
	return []string{"$JS.ACK." + wire.DurableStream("") + ".>", "$JS.ACK.*.*." + wire.DurableStream("") + ".>"}
}

// divert has the server bring subjects to this node's relay.
func (p *Policy) divert(setup *natsd.Setup) error {
	// Roles give no right to read the inbox stream, so its readers go straight there.
	const reading = "$JS.API.CONSUMER.MSG.NEXT." + wire.InboxStream + ".>"
	mappings := [][2]string{{DirectPrefix + ">", JetStreamPrefix + ">"}}
	if p.Relayed() {
		mappings = append(mappings, [2]string{reading, reading})
	}
	for _, subject := range p.diverted() {
		to := RelayArrival(setup.Name(), strings.Replace(subject, "*.*", "$1.$2", 1))
		mappings = append(mappings, [2]string{subject, to})
		if call, is := strings.CutPrefix(subject, JetStreamPrefix+"API."); is && setup.Domain() != "" {
			mappings = append(mappings, [2]string{JetStreamPrefix + setup.Domain() + ".API." + call, to})
		}
	}
	for _, m := range mappings {
		if err := setup.Map(m[0], m[1]); err != nil {
			return fmt.Errorf("divert %s to the relay: %w", m[0], err)
		}
	}
	return nil
}
