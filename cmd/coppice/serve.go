package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/internal/loop"
)

func init() { register(newServeCommand) }

const defaultDataFolder = "coppice-data"

type serveCommand struct {
	env      *environment
	flags    *pflag.FlagSet
	file     string
	given    broker.Config // what the flags say
	check    bool
	logLevel slog.Level
	log      *slog.Logger
}

func newServeCommand(env *environment) *cobra.Command {
	s := &serveCommand{env: env}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long: `Run a broker, on loopback unless told otherwise. Flags override the config file.
SIGTERM or Ctrl-C delivers all that clients sent and stops; SIGHUP reads the config
again. The log goes to standard error, as JSON with --json.`,
		Example: `  coppice serve
  coppice serve --http 127.0.0.1:8222 --retain 24h
  coppice serve --site b --listen 127.0.0.1:4223 --data b --peer nats://127.0.0.1:4222
  coppice serve --listen 127.0.0.1:4333 --attach nats://127.0.0.1:7422 --retain 24h --from-stream ORDERS
  coppice serve --config coppice.yaml --check`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.refuseClientFlags(cmd.InheritedFlags()); err != nil {
				return err
			}
			return s.run(cmd.Context())
		},
	}
	s.flags = cmd.Flags()
	s.flags.SortFlags = false
	s.flags.StringVar(&s.file, "config", "", "read the YAML config `FILE`")
	s.flags.StringVar(&s.given.Listen, "listen", "", "serve NATS clients on `HOST:PORT` (default 127.0.0.1:4222)")
	s.flags.StringVar(&s.given.HTTP, "http", "", "serve /healthz, /metrics and the console on `HOST:PORT`")
	s.flags.BoolVar(&s.given.HTTPS.Proxy, "behind-proxy", false, "take passwords over plain HTTP from other machines, as only a proxy with TLS reaches --http")
	s.flags.StringVar(&s.given.Data, "data", "", "keep all state in `DIR` (default ./"+defaultDataFolder+")")
	s.flags.StringVar(&s.given.Site, "site", "", "call this site `NAME`")
	s.flags.StringArrayVar(&s.given.Peers, "peer", nil, "link to the site at `URL`")
	lengthVar(s.flags, &s.given.Retain, "retain", 0, "keep messages for `DUR`, for durable interests and replays")
	s.flags.StringVar(&s.given.Attach, "attach", "", "join the existing NATS at `URL` as a leaf node")
	s.flags.StringArrayVar(&s.given.From, "from", nil, "also sort what is published on `SUBJECT`")
	s.flags.StringArrayVar(&s.given.FromStream, "from-stream", nil, "also sort all of the stream `NAME`, here or on the attached NATS; needs --retain")
	addProtoFlags(s.flags, &s.given.Payloads.Proto, &s.given.Payloads.ProtoPath)
	s.flags.BoolVar(&s.given.AllowAnonymous, "allow-anonymous", false, "listen beyond loopback even with no login")
	s.flags.BoolVar(&s.check, "check", false, "check the config and exit")
	s.flags.TextVar(&s.logLevel, "log-level", slog.LevelInfo, "log from `LEVEL` up: debug, info, warn or error")
	return cmd
}

// refuseClientFlags keeps anyone from believing that --password or --tlscert protects the broker.
func (s *serveCommand) refuseClientFlags(inherited *pflag.FlagSet) (err error) {
	inherited.VisitAll(func(f *pflag.Flag) {
		switch {
		case !f.Changed || f.Name == "json" || f.Name == "no-context":
		case f.Name == "server":
			s.env.notef("warning: serve ignores --server; its address is set with --listen")
		default:
			err = usagef("--%s is for a client; a broker's logins and TLS are set in its --config file", f.Name)
		}
	})
	return err
}

// load reads the config file, if there is one, and lays the flags over it.
func (s *serveCommand) load() (config broker.Config, err error) {
	if s.file != "" {
		if config, err = broker.LoadConfig(s.file); err != nil {
			return config, err
		}
	}
	override(s.flags, "listen", &config.Listen, s.given.Listen)
	override(s.flags, "http", &config.HTTP, s.given.HTTP)
	override(s.flags, "behind-proxy", &config.HTTPS.Proxy, s.given.HTTPS.Proxy)
	override(s.flags, "data", &config.Data, s.given.Data)
	override(s.flags, "site", &config.Site, s.given.Site)
	override(s.flags, "peer", &config.Peers, s.given.Peers)
	override(s.flags, "retain", &config.Retain, s.given.Retain)
	override(s.flags, "attach", &config.Attach, s.given.Attach)
	override(s.flags, "from", &config.From, s.given.From)
	override(s.flags, "from-stream", &config.FromStream, s.given.FromStream)
	override(s.flags, "proto", &config.Payloads.Proto, s.given.Payloads.Proto)
	override(s.flags, "proto-path", &config.Payloads.ProtoPath, s.given.Payloads.ProtoPath)
	override(s.flags, "allow-anonymous", &config.AllowAnonymous, s.given.AllowAnonymous)
	config.Data = cmp.Or(config.Data, defaultDataFolder)
	config.Log = s.log
	return config, nil
}

func override[T any](flags *pflag.FlagSet, name string, setting *T, given T) {
	if flags.Changed(name) {
		*setting = given
	}
}

func (s *serveCommand) run(ctx context.Context) error {
	options := &slog.HandlerOptions{Level: s.logLevel}
	s.log = slog.New(slog.NewTextHandler(s.env.stderr, options))
	if s.env.json {
		s.log = slog.New(slog.NewJSONHandler(s.env.stderr, options))
	}
	config, err := s.load()
	if err != nil {
		return err
	}
	if s.check {
		return s.report(config)
	}

	// Asked for before the start, since until then a SIGHUP would end the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	b, err := broker.Start(ctx, config)
	if err != nil {
		return err
	}
	defer b.Close()
	defer loop.Background(paceCollector)()
	for {
		select {
		case <-hangups:
			s.reload(b)
		case <-ctx.Done():
			s.log.Info("draining; a second signal stops at once")
			return nil
		}
	}
}

func (s *serveCommand) report(config broker.Config) error {
	if err := config.Check(); err != nil {
		return err
	}
	if s.env.json {
		return s.env.printJSON(map[string]bool{"valid": true})
	}
	s.env.notef("the config is valid")
	return nil
}

func (s *serveCommand) reload(b *broker.Broker) {
	config, err := s.load()
	if err == nil {
		err = b.Reload(config)
	}
	if err != nil {
		s.log.Error("could not reload the config; the broker carries on", "error", err)
		return
	}
	s.log.Info("reloaded the config")
}
