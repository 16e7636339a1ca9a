// Package access decides who may do what. Roles become NATS permissions, so the server enforces them on every subject;
// requests reach their handlers through a gate that has learnt the caller from the server.
package access

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Attached is the user as whom all the clients of an attached NATS act.
const Attached = "attached"

// A User is the rights of one login, as the configuration spells them.
type User struct {
	Roles        []string
	Filter       string
	MaxInterests int
	Site         string
}

// Config is what a Policy is made from.
type Config struct {
	// Users gives each login its rights. If it is empty, every login is an admin.
	Users map[string]User
	// Attach is the URL of the leaf node port of a NATS to join, and Sources are the subjects to sort beside the inbox.
	Attach  string
	Sources []string
	// Shared are further subjects that cross to and from that NATS.
	Shared []string
	// Retained says that a stream stands behind the inbox.
	Retained bool
	Limits   filter.Limits
	// AllowAnonymous lets a request with no login use HTTP from another machine.
	AllowAnonymous bool
}

// A Policy is the rights of everyone under one configuration. It does not change once Prepare has returned.
type Policy struct {
	config  Config
	callers map[string]Caller
	// hearing holds what each login that is no admin may subscribe to.
	hearing map[string]natsd.Rule
	// writing holds what each login may publish on.
	writing map[string]natsd.Rule

	// What Prepare learns of the server.
	node      string
	clustered bool
	named     bool
	attached  bool
	leaves    bool // other servers may join this one
	logins    natsd.Secrets
	verified  sync.Map // the digest of each user's password, once it has passed the slow check
}

// New checks the users and sources of config.
func New(config Config) (*Policy, error) {
	if err := errors.Join(checkSources(config.Sources), checkShared(config.Shared)); err != nil {
		return nil, err
	}
	p := &Policy{config: config, callers: map[string]Caller{}, writing: map[string]natsd.Rule{}}
	for _, name := range slices.Sorted(maps.Keys(config.Users)) {
		caller, err := compile(name, config.Users[name], config.Limits)
		if err != nil {
			return nil, fmt.Errorf("users.%s: %w", name, err)
		}
		p.callers[name] = caller
	}
	return p, nil
}

var roles = []Role{Publisher, Subscriber, Peer, Admin}

func compile(name string, user User, limits filter.Limits) (Caller, error) {
	caller := Caller{User: name, MaxInterests: user.MaxInterests}
	for _, word := range user.Roles {
		i := slices.IndexFunc(roles, func(r Role) bool { return r.String() == word })
		if i < 0 {
			return caller, fmt.Errorf("there is no role %q; use %s", word, Anyone)
		}
		caller.Roles |= roles[i]
	}
	switch {
	case user.MaxInterests < 0:
		return caller, errors.New("max_interests cannot be negative; leave it out for no quota")
	case user.Site != "" && caller.Roles&Peer == 0:
		return caller, errors.New("site is for a user with the role peer; add the role, or remove the key")
	case user.Filter == "":
		return caller, nil
	case caller.Is(Peer):
		return caller, errors.New("a filter cannot bound an admin or a peer; what a peer may see is set among the links' settings")
	}
	var err error
	if caller.Bound, err = limits.Parse(user.Filter); err != nil {
		return caller, fmt.Errorf("filter: %w", err)
	}
	return caller, nil
}

// Prepare writes the policy into the server's options.
func (p *Policy) Prepare(setup *natsd.Setup) error {
	p.node, p.clustered, p.named, p.logins = setup.Name(), setup.Clustered, setup.Named(), setup.Secrets()
	p.leaves = setup.TakesLeaves()
	if err := p.checkLogins(setup); err != nil {
		return err
	}
	if err := p.attach(setup); err != nil {
		return err
	}
	if err := p.grant(setup); err != nil {
		return err
	}
	if p.Gated() {
		for _, prefix := range []string{wire.APIPrefix, wire.AdminPrefix} {
			setup.Stamp(prefix+">", within(gatePrefix, p.node, prefix+">"))
		}
	}
	if err := p.claim(setup); err != nil {
		return err
	}
	if p.config.Retained {
		return p.divert(setup)
	}
	return nil
}

// checkLogins refuses, where there are roles, each way in that would have none.
func (p *Policy) checkLogins(setup *natsd.Setup) error {
	if len(p.callers) == 0 {
		return nil
	}
	if block := setup.NamelessLogin(); block != "" {
		return fmt.Errorf("%s in the NATS configuration has a login that cannot be given a role: "+
			"move it to the users list of the top-level authorization, or of the account", block)
	}
	if !setup.Logins {
		return errors.New("users gives roles, but the server asks nobody to log in: add those users to the NATS configuration")
	}
	return nil
}

// grant sets the permissions of each login in Coppice's account.
func (p *Policy) grant(setup *natsd.Setup) error {
	if !p.named {
		return nil
	}
	logins := setup.Users()
	for _, name := range slices.Sorted(maps.Keys(p.callers)) {
		if !slices.Contains(logins, name) && (name != Attached || !p.attached) {
			return fmt.Errorf("users.%s is no login of account %s: add it to the NATS configuration, or correct the name", name, setup.Account())
		}
	}
	return setup.Grant(func(name string, own natsd.Permissions) (natsd.Permissions, error) {
		caller, found := p.Caller(name)
		if !found {
			return own, fmt.Errorf("the NATS user %q has no roles: list it under users, with `roles: []` if it does not use Coppice", name)
		}
		granted, err := p.permissions(caller, own)
		if err != nil {
			return own, fmt.Errorf("the NATS user %q: %w", name, err)
		}
		p.writing[name] = granted.Publish
		return granted, nil
	})
}

// Caller returns the rights of a user that the server has let in.
func (p *Policy) Caller(user string) (Caller, bool) {
	if !p.named {
		user = ""
	}
	if len(p.callers) == 0 {
		return Caller{User: user, Roles: Anyone}, true
	}
	caller, found := p.callers[user]
	return caller, found
}

// Hello tells a caller who it is.
func (p *Policy) Hello(caller Caller) wire.Hello {
	hello := wire.Hello{User: caller.User, Roles: []string{}}
	for _, role := range roles {
		if caller.Is(role) {
			hello.Roles = append(hello.Roles, role.String())
		}
	}
	if len(p.callers) > 0 && caller.User != "" && (caller.User != Attached || !p.attached) {
		hello.InboxPrefix = wire.Replies(caller.User)
	}
	return hello
}

// Named reports whether logins have names that the server vouches for.
func (p *Policy) Named() bool { return p.named }

// Gated reports whether requests pass through a Gate.
func (p *Policy) Gated() bool { return p.named || p.clustered }

// HasSources reports whether subjects are sorted beside the inbox.
func (p *Policy) HasSources() bool { return len(p.config.Sources) > 0 }

// Attached reports whether the server joins another NATS as a leaf node.
func (p *Policy) Attached() bool { return p.attached }

// HasRoles reports whether some logins may be no admins.
func (p *Policy) HasRoles() bool { return len(p.callers) > 0 }

// Relayed reports whether what clients send to JetStream passes through a relay.
func (p *Policy) Relayed() bool { return p.config.Retained && p.HasRoles() }

// MayAnswer is wire.SafeReply, but also refuses a source: an answer there would be sorted like a publisher's message.
func (p *Policy) MayAnswer(reply string) bool {
	return wire.SafeReply(reply) && overlapping(reply, p.config.Sources) == ""
}

// CheckCarrier says why a user's own bytes, such as a job or an answer, must not be sent on a reply subject that passes
// MayAnswer. With roles, that would be a way to publish anything on any subject.
func (p *Policy) CheckCarrier(reply string) error {
	for _, prefix := range []string{wire.RepliesPrefix, nats.InboxPrefix, wire.ServiceReply} {
		if !p.HasRoles() || strings.HasPrefix(reply, prefix) {
			return nil
		}
	}
	return wire.Errorf(wire.CodeForbidden, "with roles the reply subject must be an inbox; set the client's inbox prefix to %sUSER", wire.RepliesPrefix)
}

// Route is the subject on which this node's handler of a public subject listens.
func (p *Policy) Route(subject string) string {
	if p.Gated() {
		return within(handlerPrefix, p.node, subject)
	}
	return subject
}

// within moves a public subject beneath a node's part of a private prefix.
func within(prefix, node, subject string) string {
	return wire.OnNode(prefix, node) + strings.TrimPrefix(subject, "coppice")
}
