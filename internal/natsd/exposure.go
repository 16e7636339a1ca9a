package natsd

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"

	"github.com/nats-io/nats-server/v2/server"
)

// asksForLogin reports whether the server has users of any kind. A system account alone does not
// count unless there is an authorization block too: NATS then lets everyone else in unasked.
func asksForLogin(opts *server.Options, tree configTree) bool {
	if opts.Username != "" || opts.Authorization != "" {
		return true
	}
	if len(opts.Users)+len(opts.Nkeys) == 0 {
		return false
	}
	if tree.has("authorization") || opts.NoAuthUser != "" {
		return true
	}
	for _, account := range opts.Accounts {
		if n := account.Name; n != server.DEFAULT_GLOBAL_ACCOUNT && n != server.DEFAULT_SYSTEM_ACCOUNT && n != opts.SystemAccount {
			return true
		}
	}
	return false
}

type listener struct {
	name string
	host *string
	port int
	// guarded says whether it asks for a login, given whether the server has users.
	guarded func(logins bool) bool
}

func listeners(o *server.Options) []listener {
	ws, mqtt, leaf, cluster := &o.Websocket, &o.MQTT, &o.LeafNode, &o.Cluster
	return []listener{
		{"clients", &o.Host, o.Port, func(logins bool) bool {
			return (logins && o.NoAuthUser == "") || (verifiesClients(o.TLSConfig) && !o.AllowNonTLS)
		}},
		{"websocket", &ws.Host, ws.Port, func(logins bool) bool {
			return (logins && o.NoAuthUser == "" && ws.NoAuthUser == "") || ws.Username != "" || ws.Token != "" || verifiesClients(ws.TLSConfig)
		}},
		{"mqtt", &mqtt.Host, mqtt.Port, func(logins bool) bool {
			return (logins && o.NoAuthUser == "" && mqtt.NoAuthUser == "") || mqtt.Username != "" || mqtt.Token != "" || verifiesClients(mqtt.TLSConfig)
		}},
		{"leafnodes", &leaf.Host, leaf.Port, func(logins bool) bool {
			return (logins && o.NoAuthUser == "") || leaf.Username != "" || leaf.Nkey != "" || len(leaf.Users) > 0 || verifiesClients(leaf.TLSConfig)
		}},
		{"cluster", &cluster.Host, cluster.Port, func(bool) bool {
			return cluster.Username != "" || verifiesClients(cluster.TLSConfig)
		}},
		// The monitoring port lists connections and their filters, and NATS has no login for it.
		{"monitoring", &o.HTTPHost, max(o.HTTPPort, o.HTTPSPort), func(bool) bool { return false }},
	}
}

// refuseOpenListeners also judges the broker's own HTTP address, which is as guarded as the client port.
func refuseOpenListeners(setup *Setup, http string) error {
	all := listeners(setup.options)
	if host, _, err := net.SplitHostPort(http); err == nil {
		all = append(all, listener{"--http", new(cmp.Or(host, server.DEFAULT_HOST)), server.RANDOM_PORT, all[0].guarded})
	}
	for i, l := range all {
		if (i == 0 || l.port != 0) && !IsLoopback(*l.host) && !l.guarded(setup.Logins) {
			return fmt.Errorf("listening on %s (%s) would let anyone on the network in with no login: "+
				"add logins to the NATS configuration, listen on 127.0.0.1, or accept that with --allow-anonymous", *l.host, l.name)
		}
	}
	return nil
}

// IsLoopback reports whether only this machine can reach a listener on host.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && address.IsLoopback())
}

func verifiesClients(config *tls.Config) bool {
	return config != nil && config.ClientAuth == tls.RequireAndVerifyClientCert
}
