package wire

import "strings"

// NamedPrefix starts the subject of a named channel.
const NamedPrefix = "coppice.named."

// ChannelPath returns the path of the channel that a subscription asks for, which may have "*" tokens. It reports false
// unless the subscription is spelled as Beneath does.
func ChannelPath(s Space, subject string) (path string, ok bool) {
	rest, within := strings.CutPrefix(subject, Root(s)+".")
	if within && rest == ">" {
		return "", true
	}
	path, whole := strings.CutSuffix(rest, ".>")
	return path, within && whole && path != "*" && !strings.HasSuffix(path, ".*")
}
