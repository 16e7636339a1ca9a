package broker

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"time"

	"github.com/coppice-mq/coppice/durable"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/interceptors"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/strictyaml"
	"github.com/coppice-mq/coppice/market"
	"github.com/coppice-mq/coppice/odn"
	"github.com/coppice-mq/coppice/reflection"
	"github.com/coppice-mq/coppice/view"
)

// Config describes a broker. Its zero value is a working one. The tags are the keys of the config file.
type Config struct {
	// Listen is the HOST:PORT for NATS clients, 127.0.0.1:4222 by default. Port 0 picks a free one.
	Listen string `yaml:"listen"`
	// HTTP is the HOST:PORT for /healthz, /metrics and the console. By default there is none.
	HTTP string `yaml:"http"`
	// HTTPS says how passwords reach that address unread.
	HTTPS HTTPSConfig `yaml:"https"`
	// Data is the folder for all state. By default it is a temporary one, which Close removes.
	Data string `yaml:"data"`
	// Site names this broker, or its cluster, among linked ones.
	Site string `yaml:"site"`
	// Peers are the URLs of the sites to link to.
	Peers []string `yaml:"peers"`
	// Retain is how long published messages are kept, for durable interests and replays. By default they are not.
	Retain time.Duration `yaml:"retain"`
	// Attach is the URL of an existing NATS to join as a leaf node.
	Attach string `yaml:"attach"`
	// From lists subjects to sort besides the inbox.
	From []string `yaml:"from"`
	// FromStream lists streams to sort, of this broker or of the attached NATS. A bucket's is KV_ and its name. It needs Retain.
	FromStream []string `yaml:"from_stream"`
	// Share lists the subjects that cross to and from the attached NATS, besides Coppice's own and those of From.
	Share []string `yaml:"share"`

	// NATS configures the embedded server: TLS, logins, accounts, clustering, WebSocket and MQTT.
	NATS NATSConfig `yaml:"nats"`
	// Users gives each login its rights, by user name or public nkey. If it is empty, every login is an admin.
	Users map[string]User `yaml:"users"`
	// AllowAnonymous permits listening beyond loopback with no login.
	AllowAnonymous bool `yaml:"allow_anonymous"`

	Limits     Limits            `yaml:"limits"`
	Payloads   PayloadsConfig    `yaml:"payloads"`
	Reflection reflection.Config `yaml:"reflection"`
	Retention  RetentionConfig   `yaml:"retention"`
	Views      view.Config       `yaml:"views"`
	Sites      SitesConfig       `yaml:"sites"`
	Objects    odn.Config        `yaml:"objects"`
	Market     market.Config     `yaml:"market"`

	// Interceptors see each published message before it is sorted, in this order.
	Interceptors []interceptors.Publisher `yaml:"-"`
	// Log is slog.Default() if nil.
	Log *slog.Logger `yaml:"-"`

	// objectClock lets a test set the time of an object's versions.
	objectClock func() time.Time
	// grace lets a test shorten the time that clients have to leave.
	grace time.Duration
}

// RetentionConfig tunes the stream behind the inbox, and the durable interests.
type RetentionConfig = durable.Config

// A Size is a number of bytes. A config file may write it as 4096, 64KiB or 1.5GB.
type Size = wire.Size

// Limits bound what clients can ask of a broker. Each that is 0 has its default.
type Limits struct {
	// Payload bounds a message: 1 MiB.
	Payload Size `yaml:"payload"`
	// Filter bounds the text of a filter: 64 KiB.
	Filter Size `yaml:"filter"`
	// ListItems bounds a list in a filter: 10,000.
	ListItems int `yaml:"list_items"`
	// Nesting bounds the depth of a payload or a filter: 128.
	Nesting int `yaml:"nesting"`
	// Steps bounds the work of one filter on one message. A filter that exceeds it is suspended.
	Steps int `yaml:"steps"`
	// Queue bounds the messages that wait to be sorted and came through another server, which cannot be slowed: 64 MiB.
	Queue Size `yaml:"queue"`
	// Interests bounds the live interests: 2,000,000.
	Interests int `yaml:"interests"`
}

func (l Limits) filter() filter.Limits {
	return filter.Limits{
		PayloadBytes: int(l.Payload), FilterBytes: int(l.Filter), ListItems: l.ListItems, Nesting: l.Nesting, Steps: l.Steps,
	}
}

func (l Limits) check() error {
	const mostPayload, mostNesting, leastQueue = 32 << 20, 10_000, 1 << 20
	switch {
	case min(int64(l.Payload), int64(l.Filter), int64(l.ListItems), int64(l.Nesting), int64(l.Steps), int64(l.Interests)) < 0:
		return errors.New("a limit is negative; leave it out to get its default")
	case l.Payload > mostPayload:
		return fmt.Errorf("limits.payload is %v; it can be at most %v, so send larger things as objects", l.Payload, Size(mostPayload))
	case l.Nesting > mostNesting:
		return fmt.Errorf("limits.nesting is %d; it can be at most %d", l.Nesting, mostNesting)
	case l.Queue < leastQueue:
		return fmt.Errorf("limits.queue is %v; it must be at least %v", l.Queue, Size(leastQueue))
	}
	return nil
}

func (c Config) withDefaults() Config {
	c.Site = cmp.Or(c.Site, "default")
	c.Log = cmp.Or(c.Log, slog.Default())
	c.Limits.Queue = cmp.Or(c.Limits.Queue, 64<<20)
	c.Limits.Interests = cmp.Or(c.Limits.Interests, 2_000_000)
	if c.objectClock == nil {
		c.objectClock = time.Now
	}
	return c
}

func (c Config) chain() *sorter.Chain {
	chain := new(sorter.Chain)
	for i, intercept := range c.Interceptors {
		chain.Add(fmt.Sprint(i+1), intercept)
	}
	return chain
}

var siteName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

// Check reports what Start would find wrong with the config, without listening or writing.
func (c Config) Check() error {
	c = c.withDefaults()
	if !siteName.MatchString(c.Site) {
		return fmt.Errorf("the site name %q will not do: use up to 64 letters, digits, - and _", c.Site)
	}
	return errors.Join(c.Limits.check(), c.checkServer(), c.HTTPS.check(), c.Reflection.Check(), c.Retention.Check(c.Retain),
		durable.CheckStreams(c.FromStream, c.Retain > 0), c.checkPayloads(), c.Views.Check(), c.checkSites(), c.Objects.Check(), c.Market.Check())
}

var unknownKey = regexp.MustCompile(`field (.+) not found in type \S+`)

// LoadConfig reads a YAML config file. An unknown key is an error that names it.
func LoadConfig(path string) (Config, error) {
	var config Config
	text, err := os.ReadFile(path)
	if err != nil {
		return config, fmt.Errorf("read the config: %w", err)
	}
	decoder := strictyaml.NewDecoder(text)
	if err := decoder.Decode(&config); err != nil && !errors.Is(err, io.EOF) {
		return config, fmt.Errorf("%s: %s", path, unknownKey.ReplaceAllString(err.Error(), `unknown key "$1"; check its spelling and indentation`))
	}
	var more any
	if err := decoder.Decode(&more); more != nil || err != nil && !errors.Is(err, io.EOF) {
		return config, fmt.Errorf("%s holds more than one YAML document; remove the --- between them", path)
	}
	return config, nil
}
