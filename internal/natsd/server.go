// Package natsd runs the nats-server inside a broker, and is the only package that imports it. It lays Coppice's needs
// over a standard NATS configuration, hands out the broker's own connections, and slows or cuts off clients that
// would hold up the rest. Every workaround for the server is here, and assumptions_test.go fails when one no longer holds.
package natsd

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Config describes the server. What it leaves empty comes from the NATS configuration,
// and then from defaults.
type Config struct {
	Name    string // used unless the NATS configuration has a server_name
	Listen  string // HOST:PORT, where port 0 picks a free one; 127.0.0.1:4222 by default
	DataDir string // JetStream keeps its files beneath it
	Sync    bool   // write to disk before acknowledging
	Log     *slog.Logger

	// WholeDisk leaves the disk as JetStream's only limit, on a server that stands alone and whose configuration sets
	// none. Its own is fixed by the room at the start, so a broker that started on a full disk would never recover.
	WholeDisk bool

	// Needs are checked against the configuration's limits on JetStream.
	Needs Needs

	// PayloadBytes is the largest payload that the broker sorts, 1 MiB by default. The server
	// admits more, so that an oversize message is rejected with a reason and not by hanging up.
	PayloadBytes int

	File, Text     string // a nats-server configuration: its path, or the text itself
	Account        string // the NATS account that Coppice serves; needed only if there are several
	HTTP           string // the broker's own HOST:PORT, which is only checked here
	AllowAnonymous bool   // permit listening beyond loopback with no login

	// Grace, if set, is how long clients have to leave at a stop, where the NATS configuration does not say.
	Grace time.Duration

	// Prepare, if set, may add to the options before they are used, at the start and at each reload.
	Prepare func(*Setup) error
}

// Server is a running nats-server with JetStream.
type Server struct {
	Alarms Alarms
	// Intake is nil unless Prepare made a Claim.
	Intake *Intake
	// Outpost is nil unless Coppice's account joins another NATS.
	Outpost *Outpost

	nats     *server.Server
	log      *slog.Logger
	account  *server.Account
	key      ownKey
	setup    atomic.Pointer[Setup]
	own      ownPorts
	fence    atomic.Pointer[func() bool]
	watchdog *watchdog
	entrance *entrance

	running   loop.Group
	closeOnce sync.Once
}

// Check reports what Start would find wrong with cfg, without listening or writing.
func Check(cfg Config) error {
	s, err := prepare(cfg)
	if err != nil {
		return err
	}
	return s.build()
}

func prepare(cfg Config) (*Server, error) {
	key, err := newOwnKey()
	if err != nil {
		return nil, fmt.Errorf("making the broker's own login: %w", err)
	}
	setup, err := load(cfg, key)
	if err != nil {
		return nil, err
	}
	s := &Server{key: key, log: cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))}
	s.watchdog = &watchdog{server: s}
	s.setup.Store(setup)
	return s, checkReach()
}

// build makes a server that has not started.
func (s *Server) build() (err error) {
	setup := s.setup.Load()
	if s.nats, err = server.NewServer(setup.options); err != nil {
		return fmt.Errorf("NATS configuration: %w", err)
	}
	if s.account, err = s.nats.LookupAccount(setup.account.Name); err != nil {
		return fmt.Errorf("NATS account %q: %w", setup.account.Name, err)
	}
	return nil
}

// Start runs a server. One with an intake keeps the clients of its client port waiting until Admit. In a cluster,
// JetStream is usable only later, when most of the nodes have met.
func Start(cfg Config) (*Server, error) {
	s, err := prepare(cfg)
	if err != nil {
		return nil, err
	}
	if err := s.start(); err != nil {
		s.shutDown()
		return nil, err
	}
	s.CleanDeliveries()
	s.running.Go(s.tendStreams)
	s.running.Go(s.watchdog.run)
	return s, nil
}

func (s *Server) start() (err error) {
	setup := s.setup.Load()
	if setup.Attached() {
		if s.Outpost, err = startOutpost(s, setup); err != nil {
			return err
		}
	}
	if len(setup.claims) > 0 {
		if s.Intake, err = newIntake(s, setup.claims); err != nil {
			return err
		}
		s.Intake.offer(setup)
	}
	if err := s.build(); err != nil {
		return err
	}
	if s.entrance, err = newEntrance(s, net.JoinHostPort(setup.options.Host, strconv.Itoa(max(setup.options.Port, 0)))); err != nil {
		return err
	}
	logs := &logger{log: s.log, alarms: &s.Alarms}
	s.nats.SetLoggerV2(logs, setup.options.Debug, false, false)
	s.nats.Start()
	if err := logs.failure(); err != nil {
		return err
	}
	if !s.nats.ReadyForConnections(time.Minute) {
		return cmp.Or(logs.failure(), errors.New("the NATS server did not become ready; its log says why"))
	}
	if setup.global() { // a reload keeps the global account's imports, and would double those given as options
		if err := setup.addImports(s.account); err != nil {
			return err
		}
	}
	if s.Intake == nil {
		s.Admit()
		return nil
	}
	s.Intake.first, err = s.Intake.await(intakeTimeout)
	return err
}

// Reload applies cfg to the running server. If it fails, nothing has changed, unless the error says so.
func (s *Server) Reload(cfg Config) error {
	setup, err := load(cfg, s.key)
	if err != nil {
		return err
	}
	old := s.setup.Load()
	switch {
	case setup.account.Name != old.account.Name:
		return fmt.Errorf("moving from account %q to %q takes a restart", old.account.Name, setup.account.Name)
	case setup.Logins != old.Logins:
		// The broker's own connections would be thrown out with everyone else's.
		return errors.New("adding the first login, or removing the last, takes a restart")
	case setup.Attached() != (s.Outpost != nil) || !slices.EqualFunc(setup.claims, old.claims, func(a, b Claim) bool { return a.Subject == b.Subject }):
		// The inbox would arrive where the intake does not listen.
		return errors.New("joining the first other server as a leaf node, or leaving the last, takes a restart")
	}
	var outpost *server.Options
	if s.Outpost != nil {
		outpost = s.Outpost.takeOver(setup)
	}
	if s.Intake != nil {
		s.Intake.offer(setup)
	}
	if err := s.nats.ReloadOptions(setup.options); err != nil {
		return fmt.Errorf("NATS configuration: %w", err)
	}
	s.setup.Store(setup)
	if outpost != nil {
		return s.Outpost.reload(outpost)
	}
	return nil
}

// URL is where clients connect.
func (s *Server) URL() string { return s.nats.ClientURL() }

// Certificates are those of the client port, if it has TLS.
func (s *Server) Certificates() []tls.Certificate {
	if config := s.setup.Load().options.TLSConfig; config != nil {
		return config.Certificates
	}
	return nil
}

// NATS is the server itself, for tests.
func (s *Server) NATS() *server.Server { return s.nats }

// MaxPayload is the largest message that the server takes.
func (s *Server) MaxPayload() int { return int(s.setup.Load().options.MaxPayload) }

// Name is this node's name.
func (s *Server) Name() string { return s.nats.Name() }

// ID differs for each server and each start. A client is told that of the server which it is connected to.
func (s *Server) ID() string { return s.nats.ID() }

// Clustered reports whether the server is a node of a cluster.
func (s *Server) Clustered() bool { return s.setup.Load().Clustered }

// RouteTimeout is the least time for which a node must be silent before the others drop their routes to it.
func (s *Server) RouteTimeout() time.Duration { return s.setup.Load().routeTimeout }

// CutOffs returns how many clients have been cut off, and the latest of them, oldest first.
func (s *Server) CutOffs() (total uint64, latest []wire.CutOff) { return s.watchdog.report() }

// Close stops the server and waits for it. It is safe to call twice.
func (s *Server) Close() {
	s.closeOnce.Do(func() {
		s.running.Stop()
		s.endFlushers()
		s.shutDown()
	})
}

// shutDown stops whatever has started.
func (s *Server) shutDown() {
	if s.entrance != nil {
		if !s.entrance.adopted.Load() { // or the server would wait for a loop that it never began
			s.entrance.install(nil)
			s.entrance.close()
		}
		s.nats.Shutdown()
		s.nats.WaitForShutdown()
		s.entrance.stop()
	}
	if s.Intake != nil {
		s.Intake.close()
	}
	if s.Outpost != nil {
		s.Outpost.close()
	}
}
