package wire

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// HelloSubject takes Empty and answers with a Hello. Every user may ask, with a reply subject under HelloInbox.
	HelloSubject = APIPrefix + "hello"
	// HelloInbox and one more token make the only reply subject that users with roles share.
	HelloInbox = "_INBOX.hello."
	// RepliesPrefix starts the reply subjects that are private to one user: see Replies.
	RepliesPrefix = "_REPLIES."
	// ServiceReply starts the reply subjects that the server makes for a service import. No client may give one.
	ServiceReply = "_R_."
)

// Hello tells a connection who the broker takes it for.
type Hello struct {
	User  string   `json:"user,omitempty"`
	Roles []string `json:"roles"`
	// InboxPrefix, if set, is where this user must receive replies, because no other user can read them there.
	InboxPrefix string `json:"inbox_prefix,omitempty"`
}

// Replies is the inbox prefix of a user.
func Replies(user string) string { return RepliesPrefix + OwnerToken(user) }

// InboxOf tells connections apart by a reply subject: a NATS client has one inbox, and a last token for each request.
func InboxOf(reply string) string { return reply[:max(strings.LastIndexByte(reply, '.'), 0)] }

// OnNode is the subject to which a node of a cluster maps Inbox or Credit, so that only its own sorter hears them.
func OnNode(subject, node string) string { return subject + "." + OwnerToken(node) }

// UseOwnInbox has nc receive replies where its user is allowed to, unless it has an inbox prefix already. Call it before
// nc's first request, and before sharing nc. If the broker does not answer, nc stays as it is and its next request says why.
func UseOwnInbox(ctx context.Context, nc *nats.Conn) {
	if nc.Opts.InboxPrefix != "" {
		return
	}
	replies, err := nc.SubscribeSync(HelloInbox + nats.NewInbox()[len(nats.InboxPrefix):])
	if err != nil {
		return
	}
	defer func() { _ = replies.Unsubscribe() }() // fails only on a closed connection
	if nc.PublishRequest(HelloSubject, replies.Subject, nil) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var hello Hello
	if msg, err := replies.NextMsgWithContext(ctx); err == nil && Decode(msg, &hello) == nil {
		nc.Opts.InboxPrefix = hello.InboxPrefix
	}
}

// A CutOff is a subscriber that was disconnected so that others keep their pace. The "cut_off" section of a Status
// lists the latest, oldest first.
type CutOff struct {
	Time time.Time `json:"time"`
	Node string    `json:"node"`
	// Connection is the server's number for the connection, and Name the client's own name for it.
	Connection uint64 `json:"connection"`
	Name       string `json:"name,omitempty"`
	User       string `json:"user,omitempty"`
	Address    string `json:"address"`
	Reason     string `json:"reason"`
	// DroppedBytes were waiting to be sent to it.
	DroppedBytes int `json:"dropped_bytes"`
}

// Attached is where the broker says, with no payload, that it has joined the attached NATS. Its clients there keep their
// connections when it restarts, so this is their cue to renew their interests.
const Attached = "coppice.attached"

// Attachment is the "attached" section of a Status.
type Attachment struct {
	// Servers names those that the broker is a leaf node of. It is empty while none can be reached.
	Servers []string `json:"servers"`
	From    []string `json:"from,omitempty"`
}
