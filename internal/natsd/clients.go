package natsd

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/loop"
)

// Connections counts this server's clients, the broker's own among them.
func (s *Server) Connections() int { return s.nats.NumClients() }

// User returns the name under which a client logged in, if the connection is an open client's.
func (s *Server) User(connection uint64) (name string, found bool) {
	list, err := s.nats.Connz(&server.ConnzOptions{CID: connection, Username: true})
	if err != nil || len(list.Conns) == 0 {
		return "", false
	}
	return list.Conns[0].AuthorizedUser, true
}

// A Sender is who made a request that Setup.Stamp covers.
type Sender struct {
	User string
	// Broker marks the broker's own connections, and Attached a client of the NATS that it has joined.
	Broker, Attached bool
}

// Sender reads the stamp on a request, and reports false if there is none.
func (s *Server) Sender(header nats.Header) (Sender, bool) {
	var info server.ClientInfo
	err := json.Unmarshal([]byte(header.Get(server.ClientInfoHdr)), &info)
	return Sender{User: info.User, Broker: info.User == s.key.public, Attached: info.Kind == "Leafnode" && info.User == ""}, err == nil
}

// ChosenReplies returns the reply subjects that the senders of unanswered stamped requests chose, by those that the
// server put in their place.
func (s *Server) ChosenReplies() map[string]string {
	chosen := map[string]string{}
	if accounts, err := s.nats.Accountz(&server.AccountzOptions{Account: s.account.Name}); err == nil {
		for standIn, response := range accounts.Account.Responses {
			chosen[standIn] = string(response.Subject)
		}
	}
	return chosen
}

// AwaitWritten waits until the server has written out all that it holds for its clients, for writingTime at most.
func (s *Server) AwaitWritten(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, writingTime)
	defer cancel()
	for {
		busiest, err := s.nats.Connz(&server.ConnzOptions{Sort: server.ByPending, Limit: 1})
		if err != nil || len(busiest.Conns) == 0 || busiest.Conns[0].Pending == 0 || !loop.Rest(ctx, 5*time.Millisecond) {
			return
		}
	}
}

// Subscribed reports whether anyone, on any node, would get what is published on subject.
func (s *Server) Subscribed(subject string) bool { return s.account.SubscriptionInterest(subject) }

// SubscriptionCount is the number of subscriptions in Coppice's account.
func (s *Server) SubscriptionCount() int { return s.account.TotalSubs() }
