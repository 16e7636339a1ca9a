package natsd

import (
	"cmp"
	"maps"
	"net/url"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
)

// Permissions are what a login may do. With no Allow list, all is allowed that is not denied.
type Permissions struct {
	Publish, Subscribe Rule
	// Responses says that it may also publish on the reply subject of any request that it gets.
	Responses bool
}

// A Rule is the subjects of one permission.
type Rule struct{ Allow, Deny []string }

// Named reports whether the server asks for logins that have names.
func (s *Setup) Named() bool {
	return s.Logins && s.options.Username == "" && s.options.Authorization == ""
}

// NamelessLogin names a block of the configuration with a login that is in no list of users, or returns "".
func (s *Setup) NamelessLogin() string {
	switch o := s.options; {
	case o.Username != "" || o.Authorization != "":
		return "authorization"
	case o.Websocket.Username != "" || o.Websocket.Token != "":
		return "websocket.authorization"
	case o.MQTT.Username != "" || o.MQTT.Token != "":
		return "mqtt.authorization"
	case o.LeafNode.Username != "" || o.LeafNode.Nkey != "" || len(o.LeafNode.Users) > 0:
		return "leafnodes.authorization"
	}
	return ""
}

// Users returns the user names and public nkeys of Coppice's account, in order.
func (s *Setup) Users() []string { return slices.Sorted(maps.Keys(s.permissions())) }

func (s *Setup) permissions() map[string]**server.Permissions {
	all := map[string]**server.Permissions{}
	for _, user := range s.options.Users {
		if s.serves(user.Account) {
			all[user.Username] = &user.Permissions
		}
	}
	for _, user := range s.options.Nkeys {
		if s.serves(user.Account) {
			all[user.Nkey] = &user.Permissions
		}
	}
	return all
}

// Grant replaces the permissions of each of Users by what change makes of a copy of them.
func (s *Setup) Grant(change func(user string, own Permissions) (Permissions, error)) error {
	rule := func(p *server.SubjectPermission) Rule {
		p = cmp.Or(p, new(server.SubjectPermission))
		return Rule{slices.Clone(p.Allow), slices.Clone(p.Deny)}
	}
	all := s.permissions()
	for _, user := range slices.Sorted(maps.Keys(all)) {
		own := cmp.Or(*all[user], new(server.Permissions))
		granted, err := change(user, Permissions{rule(own.Publish), rule(own.Subscribe), own.Response != nil})
		if err != nil {
			return err
		}
		*all[user] = &server.Permissions{
			Publish: new(server.SubjectPermission(granted.Publish)), Subscribe: new(server.SubjectPermission(granted.Subscribe)), Response: own.Response,
		}
	}
	return nil
}

// Secrets are the logins that can be typed, as an nkey or a certificate cannot.
type Secrets struct {
	// Passwords are by user name, and may be bcrypt hashes.
	Passwords map[string]string
	Token     string
	// Required says that a client with no login is refused. Otherwise it is the user Anonymous.
	Required  bool
	Anonymous string
}

// Secrets returns those of Coppice's account.
func (s *Setup) Secrets() Secrets {
	o := s.options
	secrets := Secrets{Passwords: map[string]string{}, Token: o.Authorization, Required: s.Logins}
	if o.Username != "" {
		secrets.Passwords[o.Username] = o.Password
	}
	for _, user := range o.Users {
		if !s.serves(user.Account) {
			continue
		}
		// A password that NATS would not accept alone is not enough here either.
		if !o.TLSMap && !user.ProxyRequired && len(user.AllowedConnectionTypes) == 0 {
			secrets.Passwords[user.Username] = user.Password
		}
		if user.Username == o.NoAuthUser {
			secrets.Required, secrets.Anonymous = false, user.Username
		}
	}
	return secrets
}

// Attach has Coppice's account join another NATS as a leaf node.
func (s *Setup) Attach(urls []*url.URL) {
	leaf := &s.options.LeafNode
	leaf.Remotes = append(leaf.Remotes, &server.RemoteLeafOpts{URLs: urls, LocalAccount: s.account.Name, TLS: urls[0].Scheme == "tls"})
}

func (s *Setup) remotes() []*server.RemoteLeafOpts {
	return slices.DeleteFunc(slices.Clone(s.options.LeafNode.Remotes), func(remote *server.RemoteLeafOpts) bool {
		return remote.LocalAccount != s.account.Name && (remote.LocalAccount != "" || !s.global())
	})
}

// Attached reports whether Coppice's account joins another NATS, by Attach or by the configuration.
func (s *Setup) Attached() bool { return len(s.remotes()) > 0 }

// LetCross says what may pass to and from that NATS. Without it, nothing does.
func (s *Setup) LetCross(crossing Crossing) { s.crossing = crossing }
