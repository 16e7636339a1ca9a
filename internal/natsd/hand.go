package natsd

import "github.com/coppice-mq/coppice/internal/wire/raw"

// A Handing is what became of a message that was given to Hand.
type Handing uint8

const (
	// Handed says that a subscriber has it.
	Handed Handing = iota
	// ToPublish says that there are subscribers which only a publish can reach.
	ToPublish
	// Unwanted says that there are none.
	Unwanted
)

// mostHanded is how much may wait for a client before messages are left to the server, which cuts off a slow one.
const mostHanded = 1 << 20

// Hand gives a message to one of this server's own clients that subscribe to just this subject, each in its turn. The server
// would pick a member of a queue group on any node, and would drop the message if its subscriber left while it was on its way.
func (s *Server) Hand(subject, reply string, header, payload []byte, turn uint64) Handing {
	var room [16]pointer
	near, handing := room[:0], Unwanted
	s.eachSubscription(subject, func(sub pointer) {
		if wayOf(*subscriptionClient.of(sub)) == ByClient {
			near = append(near, sub)
		} else {
			handing = ToPublish
		}
	})
	for i := range uint64(len(near)) {
		switch handTo(near[(turn+i)%uint64(len(near))], reply, header, payload) {
		case Handed:
			return Handed
		case ToPublish:
			handing = ToPublish
		case Unwanted:
		}
	}
	return handing
}

func handTo(sub pointer, reply string, header, payload []byte) Handing {
	client := *subscriptionClient.of(sub)
	lock := clientLock.of(client)
	lock.Lock()
	defer lock.Unlock()
	switch id := *subscriptionID.of(sub); {
	case (*clientSubscriptions.of(client))[string(id)] != sub:
		return Unwanted
	case *clientSocket.of(client) == nil, *subscriptionMost.of(sub) > 0, *clientPending.of(client) > mostHanded, len(header) > 0 && !*clientHasHeaders.of(client):
		return ToPublish
	default:
		*subscriptionDelivered.of(sub)++
		write(client, raw.AppendDelivery(nil, *subscriptionSubject.of(sub), id, reply, header, payload))
		return Handed
	}
}

// write adds to a client's output, which then owns the bytes. The caller holds the client's lock.
func write(client pointer, bytes []byte) {
	*clientOutput.of(client) = append(*clientOutput.of(client), bytes)
	*clientPending.of(client) += int64(len(bytes))
	(*clientWriter.of(client)).Signal()
}
