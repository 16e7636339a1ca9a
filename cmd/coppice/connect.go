package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/nats-io/jsm.go/natscontext"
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

// connectSettings is what the flags, or the variables, say of a connection.
type connectSettings struct {
	URL, User, Password, Token, Creds, NKey, JWT, Seed string
	Cert, Key, CA, InboxPrefix                         string
	TLSFirst                                           bool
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
	flags.StringVar(&c.context, "context", "", "use the nats CLI's context `NAME`, or that .json file, instead of the selected one ($NATS_CONTEXT)")
	flags.BoolVar(&c.noContext, "no-context", false, "ignore the nats CLI's selected context")
}

// options returns the URL to dial and the options to dial it with.
func (c *connection) options() (url string, opts []nats.Option, err error) {
	saved, opts, err := c.resolve()
	if err != nil {
		return "", nil, err
	}
	return saved.ServerURL(), opts, nil
}

// resolve returns the context with the flags and variables laid over it, and the options that come of all three.
func (c *connection) resolve() (saved *natscontext.Context, opts []nats.Option, err error) {
	given := c.flags
	given.fillFrom(connectVariables())
	over := []natscontext.Option{
		natscontext.WithServerURL(given.URL), natscontext.WithInboxPrefix(given.InboxPrefix),
		natscontext.WithCertificate(given.Cert), natscontext.WithKey(given.Key), natscontext.WithCA(given.CA),
	}
	if given.TLSFirst {
		over = append(over, natscontext.WithTLSHandshakeFirst())
	}
	if !given.hasLogin() { // these complete the context's
		over = append(over, natscontext.WithPassword(given.Password), natscontext.WithUserSeed(given.Seed))
	}
	if c.noContext {
		saved, err = natscontext.New("", false, over...)
	} else { // a login takes the place of the context's, or the server would be offered two
		saved, err = loadNATSContext(cmp.Or(c.context, os.Getenv("NATS_CONTEXT")), !given.hasLogin(), over...)
	}
	if err == nil {
		err = given.check(saved)
	}
	if err != nil {
		return nil, nil, err
	}
	if given.hasLogin() {
		opts, err = given.login()
	} else if saved.User() != "" && saved.Password() == "" {
		opts = []nats.Option{nats.UserInfo("", ""), nats.Token(cmp.Or(saved.Token(), saved.User()))} // as with --user
	}
	if err != nil {
		return nil, nil, err
	}
	if opts, err = saved.NATSOptions(opts...); err != nil {
		return nil, nil, fmt.Errorf("nats context %q: %w", saved.Name, err)
	}
	return saved, opts, nil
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

// check refuses settings that lack their other half, or name a file that is not there.
func (s *connectSettings) check(saved *natscontext.Context) error {
	for _, file := range [][2]string{
		{"creds", cmp.Or(s.Creds, saved.Creds())}, {"nkey", cmp.Or(s.NKey, saved.NKey())},
		{"tlscert", saved.Certificate()}, {"tlskey", saved.Key()}, {"tlsca", saved.CA()},
	} {
		isReference := strings.Contains(file[1], "://") || strings.HasPrefix(file[1], "data:")
		if _, err := os.Stat(file[1]); err != nil && file[1] != "" && (!isReference || file[1] == s.Creds || file[1] == s.NKey) {
			// The path is left out: people put the secret itself where its file belongs.
			return fmt.Errorf("cannot read the file that --%s, its variable or the nats context names: %w", file[0], errors.Unwrap(err))
		}
	}
	switch {
	case (saved.Certificate() == "") != (saved.Key() == ""):
		return usagef("--tlscert and --tlskey go together: give both")
	case s.Password != "" && s.User == "" && saved.User() == "":
		return usagef("a password needs a user: add --user or set NATS_USER")
	case s.Seed != "" && s.JWT == "" && saved.UserJWT() == "":
		return usagef("--jwt and --seed go together: give both")
	}
	return nil
}

func (s *connectSettings) login() ([]nats.Option, error) {
	var opts []nats.Option
	switch {
	case s.User != "" && s.Password != "":
		opts = append(opts, nats.UserInfo(s.User, s.Password))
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
