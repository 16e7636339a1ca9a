package access

import (
	"crypto/rand"
	"fmt"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

// NearGroup is the queue group by which the door tells the messages of this node's clients from those of leaf nodes. A
// client's is for every group on its subject. A leaf node's is only for those that it knew of on the subject before
// mapping, and this one is not among them.
const NearGroup = "near"

// entrances are the subjects on which clients publish to the door.
var entrances = []string{wire.Inbox, wire.Credit, wire.Ask}

// Joined reports whether the clients of other servers can publish here.
func (p *Policy) Joined() bool { return p.clustered || p.attached || p.leaves }

// Arrival is the subject on which one of the entrances arrives at this node's door. It is mapped wherever another
// node or the retained stream would take it too, or its origin must be told.
func (p *Policy) Arrival(subject string) string {
	if p.Joined() || p.config.Retained && subject == wire.Inbox {
		return RelayArrival(p.node, subject)
	}
	return subject
}

// claim has the server bring all that is published to the door.
func (p *Policy) claim(setup *natsd.Setup) error {
	// Two sites on one NATS must each get every message, and two nodes of a site must not.
	site := rand.Text()[:8]
	if p.clustered {
		site = "NODES"
	}
	for _, subject := range entrances {
		arrival := p.Arrival(subject)
		if arrival != subject {
			if err := setup.Map(subject, arrival); err != nil {
				return fmt.Errorf("server_name %q cannot be part of a subject: %w", p.node, err)
			}
		}
		if !p.attached && !p.leaves {
			setup.Claim(natsd.Claim{Subject: arrival})
			continue
		}
		setup.Claim(natsd.Claim{Subject: arrival, Queue: NearGroup})
		setup.Claim(natsd.Claim{Subject: arrival, Queue: site})
		setup.Claim(natsd.Claim{Subject: subject, Queue: site})
	}
	if !p.clustered { // there they are the lease holder's
		for _, source := range p.config.Sources {
			setup.Claim(natsd.Claim{Subject: source})
		}
	}
	return nil
}
