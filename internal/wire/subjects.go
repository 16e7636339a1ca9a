// Package wire defines what travels over NATS: subjects, headers and request bodies.
package wire

import (
	"fmt"
	"regexp"
	"strings"
)

// Subjects that clients use.
const (
	// Inbox is where publishers publish.
	Inbox = "coppice.inbox"
	// Credit answers a request once everything that the same connection published before it is sorted.
	Credit = "coppice.credit"
	// CreditSuffix ends the reply subject of a message published on credit. Such a message is answered only if it is rejected.
	CreditSuffix = ".credit"
	// Rejected carries what could not be sorted, with the reason in HeaderError.
	Rejected = "coppice.rejected"
	// WherePrefix starts a subject that is itself an interest.
	WherePrefix = "coppice.where."
	// DeliveryPrefix starts the private subject of an interest: see Delivery.
	DeliveryPrefix = "coppice.to."
	// ConfirmPrefix, followed by a sorter's name, is where a client confirms that it holds a cover.
	ConfirmPrefix = "coppice.confirm."
	// PacePrefix starts the reply subjects of pace notices, on which any subscriber may publish.
	PacePrefix = "coppice.pace."
	// APIPrefix starts the requests of ordinary users.
	APIPrefix = "coppice.api."
	// AdminPrefix starts the requests that need the admin role.
	AdminPrefix = "coppice.admin."
	// LinkPrefix starts the traffic between sites.
	LinkPrefix = "coppice.link."
	// SystemPrefix starts the traffic between the parts and nodes of one site. No user may touch it.
	SystemPrefix = "coppice.sys."
	// RelayPrefix starts the subjects to which the server diverts what users with roles send to JetStream.
	RelayPrefix = "_RELAY."
)

// Headers that the broker sets. It removes every Coppice-* header that a publisher sent.
const (
	// HeaderError says why a message was rejected.
	HeaderError = "Coppice-Error"
	// HeaderSubject keeps the subject of a message that came from a source other than the inbox.
	HeaderSubject = "Coppice-Subject"
	// HeaderNotice marks a message on a delivery subject as a Notice, and holds its kind.
	HeaderNotice = "Coppice-Notice"
	// HeaderServiceError and HeaderServiceErrorCode are the NATS convention for a failed request.
	HeaderServiceError     = "Nats-Service-Error"
	HeaderServiceErrorCode = "Nats-Service-Error-Code"
)

// MaxSubject is the longest subject that fits a NATS control line beside its verb and sizes. The server closes the
// connection of whoever sends a longer one.
const MaxSubject = 4000

// A Space is a kind of message with a tree of its own.
type Space string

// The spaces.
const (
	Events  Space = "events"
	Objects Space = "objects"
	Bids    Space = "bids"
)

// Spaces lists every space.
func Spaces() []Space { return []Space{Events, Objects, Bids} }

// ParseSpace reads the name of a space. The empty name is Events.
func ParseSpace(name string) (Space, error) {
	switch space := Space(name); space {
	case "":
		return Events, nil
	case Events, Objects, Bids:
		return space, nil
	}
	return "", fmt.Errorf("there is no space %q; use events, objects or bids", name)
}

// Root is the subject beneath which the channels of a space lie.
func Root(s Space) string {
	switch s {
	case Objects:
		return "coppice.obj"
	case Bids:
		return "coppice.bid"
	default:
		return "coppice.ch"
	}
}

// ChannelSubject is the subject on which the sorter named end publishes the channel at path.
func ChannelSubject(s Space, path, end string) string {
	if path == "" {
		return Root(s) + "." + end
	}
	return Root(s) + "." + path + "." + end
}

// Beneath is the subscription to the channel at path and to everything beneath it.
func Beneath(s Space, path string) string { return ChannelSubject(s, path, ">") }

// CoverSubject is Beneath as a cover spells it. The server tells of a subject only once, so a plain subscriber would go
// unnoticed behind a cover with the same one.
func CoverSubject(s Space, path string, leaf bool) string {
	if leaf {
		return ChannelSubject(s, path, "*")
	}
	return ChannelSubject(s, path, "*.>")
}

// MayBeCover reports whether a subject is spelled as CoverSubject does.
func MayBeCover(subject string) bool {
	return strings.HasSuffix(strings.TrimSuffix(subject, ".>"), ".*")
}

// Delivery is the private subject of an interest. The owner is in it so that permissions can keep users apart.
func Delivery(owner, id string) string { return DeliveryPrefix + OwnerToken(owner) + "." + id }

// OwnerToken spells a user's name as one subject token. With no login it is "_".
func OwnerToken(user string) string {
	if user == "" {
		return "_"
	}
	return escape(user, func(_ int, c byte) bool { return isAlphanumeric(c) || c == '-' })
}

var validName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$`)

// CheckName refuses a name for a durable interest or a view that could not be a token of a subject, and a folder.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return Errorf(CodeBadRequest, "the name %q will not do: use up to 64 letters, digits, - and _", Clip(name, 128))
	}
	return nil
}

// SafeReply reports whether the broker may answer on a subject that a client chose. The broker's connections may
// publish anywhere, so an answer on a subject of Coppice or of NATS itself would act with rights that the client lacks.
func SafeReply(subject string) bool {
	return subject != "" && len(subject) <= MaxSubject && subject[0] != '$' &&
		!strings.HasPrefix(subject, "coppice.") && !strings.HasPrefix(subject, RelayPrefix)
}

// HeaderValue makes text fit a header: one line, of bounded length.
func HeaderValue(text string) string {
	const most = 1000
	if len(text) > most {
		text = text[:most] + "..."
	}
	return strings.Map(func(r rune) rune {
		if r < ' ' || r == 0x7f {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(text, "?"))
}
