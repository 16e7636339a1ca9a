package natsd

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats-server/v2/server"
)

// A Way is how a subscriber reaches this server.
type Way uint8

// The ways. ByClient includes WebSocket, and the server's own subscriptions, such as a stream's.
const (
	ByClient Way = iota
	ByMQTT
	ByLeaf
	ByRoute
)

// A Subscriber is one subscription. A leaf node or a route has one for all the subscribers beyond it.
type Subscriber struct {
	Connection uint64
	ID         string
	Way        Way

	client, subscription pointer
}

func (s *Server) sublist() *server.Sublist { return *accountSublist.of(addressOf(s.account)) }

// SubscriptionVersion goes up by one whenever a subscription begins or ends, and by one for all of a closing connection's.
func (s *Server) SubscriptionVersion() uint64 {
	return atomic.LoadUint64(sublistVersion.of(addressOf(s.sublist())))
}

// Subscribers returns those that have subscribed to just this subject, which may have wildcards.
func (s *Server) Subscribers(subject string) []Subscriber {
	var all []Subscriber
	s.eachSubscription(subject, func(sub pointer) {
		client := *subscriptionClient.of(sub)
		all = append(all, Subscriber{*clientID.of(client), string(*subscriptionID.of(sub)), wayOf(client), client, sub})
	})
	return all
}

func (s *Server) eachSubscription(subject string, visit func(pointer)) {
	result := addressOf(s.sublist().Match(subject))
	for _, group := range append([][]pointer{*resultPlain.of(result)}, *resultQueues.of(result)...) {
		for _, sub := range group {
			if string(*subscriptionSubject.of(sub)) == subject {
				visit(sub)
			}
		}
	}
}

// IsBeyondLeaf reports whether a subscriber to just this subject is a client of an attached NATS or a leaf node.
func (s *Server) IsBeyondLeaf(subject string) bool {
	return slices.ContainsFunc(s.Subscribers(subject), func(sub Subscriber) bool { return sub.Way == ByLeaf })
}

// IsNear reports whether a subscriber to just this subject can be reached without a route.
func (s *Server) IsNear(subject string) (near bool) {
	s.eachSubscription(subject, func(sub pointer) { near = near || wayOf(*subscriptionClient.of(sub)) != ByRoute })
	return near
}

func wayOf(client pointer) Way {
	switch kind := *clientKind.of(client); {
	case kind == server.ROUTER:
		return ByRoute
	case kind == server.LEAF:
		return ByLeaf
	case *clientMQTT.of(client) != nil:
		return ByMQTT
	}
	return ByClient
}

// Beside returns a few of the subjects that begin with prefix, among the other subscriptions of the same connection.
func (sub Subscriber) Beside(prefix string) []string {
	const mostTried, mostFound = 1000, 8
	lock := clientLock.of(sub.client)
	lock.RLock()
	defer lock.RUnlock()
	var found []string
	tried := 0
	for _, other := range *clientSubscriptions.of(sub.client) {
		if subject := string(*subscriptionSubject.of(other)); strings.HasPrefix(subject, prefix) {
			found = append(found, subject)
		}
		if tried++; tried == mostTried || len(found) == mostFound {
			break
		}
	}
	return found
}

// Revoke ends the subscription of a client, and tells it so as the server does of one that its permissions forbid. It
// reports false if that was done before. An MQTT client cannot be told, and is cut off.
func (s *Server) Revoke(sub Subscriber, reason string) bool {
	const spent = math.MaxInt64 / 2 // the server drops a subscription that has had more than its most
	if sub.Way == ByMQTT {
		return s.CutOff(sub.Connection, reason)
	}
	lock := clientLock.of(sub.client)
	lock.Lock()
	defer lock.Unlock()
	if *subscriptionDelivered.of(sub.subscription) >= spent || *clientSocket.of(sub.client) == nil {
		return false
	}
	*subscriptionDelivered.of(sub.subscription), *subscriptionMost.of(sub.subscription) = spent, 1
	write(sub.client, fmt.Appendf(nil, "-ERR 'Permissions Violation for Subscription to %q: %s'\r\n", *subscriptionSubject.of(sub.subscription), reason))
	return true
}
