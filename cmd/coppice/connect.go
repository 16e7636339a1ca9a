package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
)

// connection says which broker a command talks to, and as whom. Flags, variables and
// contexts are those of the nats CLI, and take precedence in that order.
type connection struct {
	flags     connectSettings
	context   string
	noContext bool
}

// connectSettings is one source's view of a connection, in the format of a nats context file.
type connectSettings struct {
	URL         string `json:"url"`
	User        string `json:"user"`
	Password    string `json:"password"`
	Token       string `json:"token"`
	Creds       string `json:"creds"`
	NKey        string `json:"nkey"`
	JWT         string `json:"user_jwt"`
	Seed        string `json:"user_seed"`
	Cert        string `json:"cert"`
	Key         string `json:"key"`
	CA          string `json:"ca"`
	TLSFirst    bool   `json:"tls_first"`
	InboxPrefix string `json:"inbox_prefix"`
}

// connectSetting ties a text setting to its flag and its variable.
type connectSetting struct {
	value                        *string
	flag, short, variable, usage string
}

func (s *connectSettings) texts() []connectSetting {
	return []connectSetting{
		{&s.URL, "server", "s", "NATS_URL", "the broker's `URL`, or several with commas; " + nats.DefaultURL + " unless given"},
		{&s.User, "user", "", "NATS_USER", "log in as `NAME`"},
		{&s.Password, "password", "", "NATS_PASSWORD", "the user's `PASSWORD`"},
		{&s.Token, "token", "", "NATS_TOKEN", "log in with a `TOKEN`"},
		{&s.Creds, "creds", "", "NATS_CREDS", "log in with a credentials `FILE`"},
		{&s.NKey, "nkey", "", "NATS_NKEY", "log in with the nkey seed in `FILE`"},
		{&s.JWT, "jwt", "", "NATS_JWT", "log in with a user `JWT`, together with --seed"},
		{&s.Seed, "seed", "", "NATS_SEED", "the `SEED` that signs for --jwt"},
		{&s.Cert, "tlscert", "", "NATS_CERT", "the client's TLS certificate `FILE`"},
		{&s.Key, "tlskey", "", "NATS_KEY", "the client's TLS key `FILE`"},
		{&s.CA, "tlsca", "", "NATS_CA", "trust the certificate authority in `FILE`"},
		{&s.InboxPrefix, "inbox-prefix", "", "NATS_INBOX_PREFIX", "receive replies beneath `SUBJECT`"},
	}
}

// addFlags declares the flags. Variables are read later, so that --help never shows a secret as a default.
func (c *connection) addFlags(flags *pflag.FlagSet) {
	for _, s := range c.flags.texts() {
		flags.StringVarP(s.value, s.flag, s.short, "", fmt.Sprintf("%s ($%s)", s.usage, s.variable))
	}
	flags.BoolVar(&c.flags.TLSFirst, "tlsfirst", false, "shake hands over TLS before the server's greeting ($NATS_TLSFIRST)")
	flags.StringVar(&c.context, "context", "", "use the nats CLI's context `NAME` instead of the selected one ($NATS_CONTEXT)")
	flags.BoolVar(&c.noContext, "no-context", false, "ignore the nats CLI's selected context")
}

// options returns the URL to dial and the options to dial it with.
func (c *connection) options() (url string, opts []nats.Option, err error) {
	settings := c.flags
	settings.fillFrom(connectVariables())
	if !c.noContext {
		saved, err := loadNATSContext(cmp.Or(c.context, os.Getenv("NATS_CONTEXT")))
		if err != nil {
			return "", nil, err
		}
		if settings.hasLogin() {
			saved.dropLogin() // or the server would be offered two logins
		}
		settings.fillFrom(saved)
	}
	opts, err = settings.options()
	return cmp.Or(settings.URL, nats.DefaultURL), opts, err
}

func connectVariables() connectSettings {
	var s connectSettings
	for _, text := range s.texts() {
		*text.value = os.Getenv(text.variable)
	}
	s.TLSFirst, _ = strconv.ParseBool(os.Getenv("NATS_TLSFIRST")) // anything but a true value means no
	return s
}

// fillFrom takes from other whatever s leaves unset.
func (s *connectSettings) fillFrom(other connectSettings) {
	theirs := other.texts()
	for i, mine := range s.texts() {
		*mine.value = cmp.Or(*mine.value, *theirs[i].value)
	}
	s.TLSFirst = s.TLSFirst || other.TLSFirst
}

func (s *connectSettings) hasLogin() bool {
	return cmp.Or(s.User, s.Token, s.Creds, s.NKey, s.JWT) != ""
}

func (s *connectSettings) dropLogin() {
	s.User, s.Password, s.Token, s.Creds, s.NKey, s.JWT, s.Seed = "", "", "", "", "", "", ""
}

func (s *connectSettings) options() ([]nats.Option, error) {
	for _, file := range [][2]string{{"creds", s.Creds}, {"nkey", s.NKey}, {"tlscert", s.Cert}, {"tlskey", s.Key}, {"tlsca", s.CA}} {
		if _, err := os.Stat(file[1]); file[1] != "" && err != nil {
			// The path is left out: people put the secret itself where its file belongs.
			return nil, fmt.Errorf("cannot read the file that --%s, its variable or the nats context names: %w", file[0], errors.Unwrap(err))
		}
	}
	opts, err := s.login()
	if err != nil {
		return nil, err
	}
	if (s.Cert == "") != (s.Key == "") {
		return nil, usagef("--tlscert and --tlskey go together: give both")
	}
	if s.Cert != "" {
		opts = append(opts, nats.ClientCert(s.Cert, s.Key))
	}
	if s.CA != "" {
		opts = append(opts, nats.RootCAs(s.CA))
	}
	if s.TLSFirst {
		opts = append(opts, nats.TLSHandshakeFirst())
	}
	if s.InboxPrefix != "" {
		opts = append(opts, nats.CustomInboxPrefix(s.InboxPrefix))
	}
	return opts, nil
}

func (s *connectSettings) login() ([]nats.Option, error) {
	var opts []nats.Option
	switch {
	case s.User != "" && s.Password != "":
		opts = append(opts, nats.UserInfo(s.User, s.Password))
	case s.Password != "":
		return nil, usagef("a password needs a user: add --user or set NATS_USER")
	case s.User != "" || s.Token != "":
		// The nats CLI sends a user that has no password as a token.
		opts = append(opts, nats.Token(cmp.Or(s.Token, s.User)))
	}
	switch {
	case s.Creds != "":
		opts = append(opts, nats.UserCredentials(s.Creds))
	case s.NKey != "":
		opt, err := nats.NkeyOptionFromSeed(s.NKey)
		if err != nil {
			return nil, fmt.Errorf("%s holds no nkey seed: %w", s.NKey, err)
		}
		opts = append(opts, opt)
	case (s.JWT == "") != (s.Seed == ""):
		return nil, usagef("--jwt and --seed go together: give both")
	case s.JWT != "":
		opts = append(opts, nats.UserJWTAndSeed(s.JWT, s.Seed))
	}
	return opts, nil
}
