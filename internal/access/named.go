package access

import (
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

// namedChannels are open to a subscriber that no filter bounds. They are also the one part of Coppice that a NATS
// permission may grant, to any user, who then has just those that it is granted.
const namedChannels = wire.NamedPrefix + ">"

func grantsNamed(pattern string) bool { return strings.HasPrefix(pattern, wire.NamedPrefix) }

// narrowNamed takes the named channels out of what a user's roles allow, if its own permissions choose among them.
func narrowNamed(byRoles, own []string) []string {
	if !slices.ContainsFunc(own, grantsNamed) {
		return byRoles
	}
	return slices.DeleteFunc(byRoles, func(pattern string) bool { return pattern == namedChannels })
}

// MayHear reports whether a caller may subscribe to the subject of a named channel.
func (p *Policy) MayHear(caller Caller, subject string) bool {
	rule, limited := p.hearing[caller.User]
	if !limited {
		return caller.Is(Subscriber) && caller.Bound == nil
	}
	return overlapping(subject, withoutQueues(rule.Allow)) != "" && overlapping(subject, withoutQueues(rule.Deny)) == ""
}

func (p *Policy) noteHearing(user string, rule natsd.Rule) {
	if p.hearing == nil {
		p.hearing = map[string]natsd.Rule{}
	}
	p.hearing[user] = rule
}

func withoutQueues(patterns []string) (subjects []string) {
	for _, pattern := range patterns {
		subject, _, _ := strings.Cut(pattern, " ")
		subjects = append(subjects, subject)
	}
	return subjects
}
