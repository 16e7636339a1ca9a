package access

import (
	"encoding/json"

	"github.com/nats-io/nats.go"
)

// OnBehalf makes the request that the gate would pass to node for a user's request to subject. It is for a user whom
// the broker has identified itself, by Login, and only the broker's own connections may send it.
func (p *Policy) OnBehalf(user, node, subject string, body []byte) *nats.Msg {
	if !p.Gated() {
		return &nats.Msg{Subject: subject, Data: body}
	}
	value, _ := json.Marshal(stamp{User: user}) // a string always encodes
	return &nats.Msg{Subject: within(handlerPrefix, node, subject), Header: nats.Header{callerHeader: {string(value)}}, Data: body}
}
