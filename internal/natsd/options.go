package natsd

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	loopback       = "127.0.0.1"
	defaultPayload = 1 << 20
	noStoreLimit   = 1 << 60

	// The server stalls publishers once a subscriber has 75% of maxPending waiting. The watchdog
	// cuts it off at 25%, so the stall is only ever felt on behalf of the broker's own connections.
	maxPending = 256 << 20
	// A subscriber that takes no byte for this long is stuck.
	writeDeadline = 2 * time.Second
	// The server forgets where a stamped request's answer should go after this long. A handler gives up sooner.
	longestAnswer = 6 * time.Minute
	// With these, a silent route is dropped in about four seconds.
	routePingInterval = time.Second
	routeMaxPingsOut  = 3
)

// Setup is a loaded configuration that has not been put to use.
type Setup struct {
	Logins    bool // the server asks clients who they are
	Clustered bool

	options      *server.Options
	account      *server.Account // Coppice's, among options.Accounts
	plainTCP     bool            // a bare TCP connection can reach the client port
	backlog      int64           // the bytes that may wait for one subscriber
	accountStore int64           // the account's max_file
	routeTimeout time.Duration
	imports      [][2]string
	claims       []Claim
	crossing     Crossing
	opaque       bool // the attached NATS does not greet a bare TCP connection
	mqtt         bool
	grace        time.Duration // how long clients have to leave at a stop
}

// global reports whether Coppice serves the account of users that have none.
func (s *Setup) global() bool { return s.account.Name == server.DEFAULT_GLOBAL_ACCOUNT }

// serves reports whether a user's account, which is nil for the global one, is Coppice's.
func (s *Setup) serves(account *server.Account) bool {
	return account == nil && s.global() || account != nil && account.Name == s.account.Name
}

// TakesLeaves reports whether other servers may join this one as leaf nodes.
func (s *Setup) TakesLeaves() bool { return s.options.LeafNode.Port != 0 }

// Name is the server's.
func (s *Setup) Name() string { return s.options.ServerName }

// Account is the name of the account that Coppice serves.
func (s *Setup) Account() string { return s.account.Name }

// Domain is JetStream's, if it has one.
func (s *Setup) Domain() string { return s.options.JetStreamDomain }

// Map has what is published on from arrive on to. The first mapping that matches is used.
func (s *Setup) Map(from, to string) error { return s.account.AddMapping(from, to) }

// Stamp has the server carry requests on from to subject to, adding who sent them in
// the Nats-Request-Info header. Whatever a client put in that header is overwritten.
func (s *Setup) Stamp(from, to string) { s.imports = append(s.imports, [2]string{from, to}) }

func (s *Setup) addImports(account *server.Account) error {
	for _, pair := range s.imports {
		from, to := pair[0], pair[1]
		err := account.AddServiceExport(to, []*server.Account{account})
		if err == nil {
			err = account.SetServiceExportResponseThreshold(to, longestAnswer)
		}
		if err == nil {
			err = account.AddServiceImport(account, from, to)
		}
		if err == nil {
			err = account.SetServiceImportSharing(account, to, true)
		}
		if err != nil {
			return fmt.Errorf("account %q cannot serve %s: %w", account.Name, from, err)
		}
	}
	return nil
}

// load reads the NATS configuration and lays Coppice's needs over it.
func load(cfg Config, key ownKey) (*Setup, error) {
	opts, tree, err := parse(cfg)
	if err != nil {
		return nil, err
	}
	if err := refuseUnsupported(opts, tree); err != nil {
		return nil, err
	}
	if err := setListeners(opts, cfg.Listen); err != nil {
		return nil, err
	}
	if err := setLimits(opts, cfg); err != nil {
		return nil, err
	}
	setup := &Setup{
		options:      opts,
		Clustered:    opts.Cluster.Port != 0,
		plainTCP:     opts.TLSConfig == nil && !opts.ProxyProtocol,
		routeTimeout: opts.Cluster.PingInterval * time.Duration(opts.Cluster.MaxPingsOut),
		backlog:      opts.MaxPending / 4,
		mqtt:         opts.MQTT.Port != 0,
		grace:        cmp.Or(opts.LameDuckGracePeriod, cfg.Grace, defaultGrace),
	}
	if setup.Clustered && (opts.ServerName == "" || opts.Cluster.Name == "") {
		return nil, errors.New("a node of a cluster needs a server_name of its own and the cluster's name: add both to the NATS configuration")
	}
	opts.ServerName = cmp.Or(opts.ServerName, cfg.Name, "coppice")
	if setup.account, err = chooseAccount(opts, tree, cfg.Account); err != nil {
		return nil, err
	}
	if err := refuseLowLimits(setup, cfg.Needs); err != nil {
		return nil, err
	}
	if err := refuseMappings(setup, tree); err != nil {
		return nil, err
	}
	if setup.Clustered && !slices.Contains(opts.Cluster.PinnedAccounts, setup.account.Name) {
		// With a route to itself, the account's messages are lost exactly when that one route breaks.
		opts.Cluster.PinnedAccounts = append(opts.Cluster.PinnedAccounts, setup.account.Name)
	}
	setup.accountStore = accountLimits(setup.account).MaxStore
	setup.Logins = asksForLogin(opts, tree)
	if !cfg.AllowAnonymous {
		if err := refuseOpenListeners(setup, cfg.HTTP); err != nil {
			return nil, err
		}
	}
	if cfg.Prepare != nil {
		if err := cfg.Prepare(setup); err != nil {
			return nil, err
		}
	}
	if !setup.global() {
		if err := setup.addImports(setup.account); err != nil {
			return nil, err
		}
	}
	if opts.Username != "" {
		// A reload disconnects every client whose user is not in the list, as if that had been removed.
		opts.Users = append(opts.Users, &server.User{Username: opts.Username, Password: opts.Password})
		opts.Username, opts.Password = "", ""
	}
	if setup.Logins {
		opts.Nkeys = append(opts.Nkeys, &server.NkeyUser{Nkey: key.public, Account: setup.account})
	}
	return setup, nil
}

// setListeners keeps every listener on loopback unless it is told otherwise, where NATS would
// listen everywhere.
func setListeners(opts *server.Options, listen string) error {
	if listen != "" {
		host, portText, splitErr := net.SplitHostPort(listen)
		port, portErr := strconv.ParseUint(portText, 10, 16)
		if splitErr != nil || portErr != nil {
			return fmt.Errorf("cannot listen on %q: give HOST:PORT, such as 127.0.0.1:4222", listen)
		}
		opts.Host, opts.Port = cmp.Or(host, server.DEFAULT_HOST), cmp.Or(int(port), server.RANDOM_PORT)
	}
	opts.Host = cmp.Or(opts.Host, loopback)
	for _, l := range listeners(opts) {
		if l.port != 0 {
			*l.host = cmp.Or(*l.host, opts.Host)
		}
	}
	return nil
}

func setLimits(opts *server.Options, cfg Config) error {
	opts.NoSigs = true
	opts.JetStream = true
	opts.DisableJetStreamBanner = true
	opts.StoreDir = cfg.DataDir
	if opts.JetStreamMaxStore <= 0 && cfg.WholeDisk && opts.Cluster.Port == 0 {
		opts.JetStreamMaxStore = noStoreLimit
	}
	opts.SyncAlways = opts.SyncAlways || cfg.Sync
	opts.JetStreamLimits.DefaultMaxConsumers = cmp.Or(opts.JetStreamLimits.DefaultMaxConsumers, -1)
	opts.MaxPending = cmp.Or(opts.MaxPending, maxPending)
	opts.WriteDeadline = cmp.Or(opts.WriteDeadline, writeDeadline)
	opts.WriteTimeout = cmp.Or(opts.WriteTimeout, server.WriteTimeoutPolicyRetry)
	opts.LeafNode.WriteDeadline = cmp.Or(opts.LeafNode.WriteDeadline, server.DEFAULT_FLUSH_DEADLINE)
	if opts.Cluster.Port != 0 {
		opts.Cluster.PingInterval = cmp.Or(opts.Cluster.PingInterval, routePingInterval)
		opts.Cluster.MaxPingsOut = cmp.Or(opts.Cluster.MaxPingsOut, routeMaxPingsOut)
	}

	const (
		headroom   = 64 << 10 // for the headers that the broker adds
		leastLimit = server.MAX_PAYLOAD_MAX_SIZE
		mostLimit  = maxPending / 4
	)
	payload := cmp.Or(cfg.PayloadBytes, defaultPayload)
	if payload < 0 || payload > mostLimit/2 {
		return fmt.Errorf("a payload limit of %d bytes is out of range: NATS carries up to %d; store larger things as objects", payload, mostLimit/2)
	}
	opts.MaxPayload = cmp.Or(opts.MaxPayload, int32(max(leastLimit, 2*payload))) //nolint:gosec // bounded above
	if least := max(payload, defaultPayload) + headroom; int(opts.MaxPayload) < least {
		return fmt.Errorf("max_payload is %d, which leaves no room for headers above the payload limit: remove it, or raise it to %d", opts.MaxPayload, least)
	}
	return nil
}

// chooseAccount finds the account that Coppice serves, adding the global one to opts if that is it.
func chooseAccount(opts *server.Options, tree configTree, name string) (*server.Account, error) {
	var names []string
	for _, account := range opts.Accounts {
		if n := account.Name; n != opts.SystemAccount && n != server.DEFAULT_SYSTEM_ACCOUNT && n != server.DEFAULT_GLOBAL_ACCOUNT {
			names = append(names, n)
		}
	}
	switch {
	case name == "" && len(names) == 0:
		name = server.DEFAULT_GLOBAL_ACCOUNT
	case name == "" && len(names) == 1:
		name = names[0]
	case name == "":
		return nil, fmt.Errorf("the NATS configuration has several accounts (%s): name the one that Coppice serves in nats.account", strings.Join(names, ", "))
	case name == opts.SystemAccount || name == server.DEFAULT_SYSTEM_ACCOUNT || (name == server.DEFAULT_GLOBAL_ACCOUNT && len(names) > 0):
		return nil, fmt.Errorf("account %q cannot have JetStream, so Coppice cannot serve it: name another in nats.account", name)
	}
	if name != server.DEFAULT_GLOBAL_ACCOUNT && tree.has("accounts", name) && !tree.enabled("accounts", name, "jetstream") {
		return nil, fmt.Errorf("account %q has no JetStream, where Coppice keeps its state: add `jetstream: enabled` to it", name)
	}
	for _, account := range opts.Accounts {
		if account.Name == name {
			return account, nil
		}
	}
	if name != server.DEFAULT_GLOBAL_ACCOUNT {
		return nil, fmt.Errorf("nats.account is %q, but the NATS configuration has no such account (it has: %s)", name, cmp.Or(strings.Join(names, ", "), "none"))
	}
	global := server.NewAccount(name)
	opts.Accounts = append(opts.Accounts, global)
	return global, nil
}
