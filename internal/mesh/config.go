package mesh

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
)

const (
	maxSites      = 1024
	maxHandshakes = 256
	maxNameBytes  = 64
	maxAttributes = 64 << 10
	// MinCap is the lowest cap, in bytes a second, that leaves room beside the probes.
	MinCap = 1024

	defaultTimeout  = 8 * time.Second
	probesInTimeout = 8
)

// Config describes one site's links.
type Config struct {
	Site string
	// Peers are dialled. Sites that dial this one need no entry.
	Peers []Peer
	// Shape gives the settings of the link to a site, whichever end dialled. It may be nil.
	Shape func(site string) Shape
	// Boundary holds until SetBoundary replaces it.
	Boundary Boundary
	// Timeout is how long a link may be silent, beyond four round trips, before it counts as dead.
	Timeout time.Duration
	Log     *slog.Logger
}

// Peer is a site to dial.
type Peer struct {
	// URL is a NATS URL, or several of one cluster with commas between.
	URL string
	// Site, if set, is the name that the peer must answer with.
	Site string
	// Options carry credentials and TLS settings.
	Options []nats.Option
	// Shape adds to what Config.Shape says, for a peer known only by its URL.
	Shape Shape
}

// Shape is what an operator can fix about a link.
type Shape struct {
	// Cap is the most bytes a second in each direction. The lower of the two ends' caps holds.
	Cap int64
	// Cost replaces the measured round trip.
	Cost time.Duration
}

func (s Shape) with(other Shape) Shape {
	if other.Cap > 0 && (s.Cap == 0 || other.Cap < s.Cap) {
		s.Cap = other.Cap
	}
	s.Cost = max(s.Cost, other.Cost)
	return s
}

func (c *Config) check() error {
	if c.Timeout <= 0 {
		c.Timeout = defaultTimeout
	}
	c.Timeout = max(c.Timeout, probesInTimeout*time.Millisecond)
	if c.Shape == nil {
		c.Shape = func(string) Shape { return Shape{} }
	}
	for _, peer := range c.Peers {
		if _, err := publicURL(peer.URL); err != nil {
			return err
		}
	}
	return cmp.Or(checkName(c.Site), c.Boundary.check())
}

func checkName(site string) error {
	if site == "" || len(site) > maxNameBytes || !utf8.ValidString(site) || strings.ContainsFunc(site, unicode.IsControl) {
		return fmt.Errorf("site name %.80q must be 1 to %d bytes of printable text", site, maxNameBytes)
	}
	return nil
}

// publicURL returns a peer's URLs without their credentials. Its error leaves
// the URL out, because a password in a broken one cannot be found to be hidden.
func publicURL(urls string) (string, error) {
	var public []string
	for raw := range strings.SplitSeq(urls, ",") {
		raw = strings.TrimSpace(raw)
		if !strings.Contains(raw, "://") {
			raw = "nats://" + raw
		}
		u, err := url.Parse(raw)
		if err != nil || u.Hostname() == "" {
			return "", errors.New("a peer's URL cannot be read; write it as nats://HOST:PORT")
		}
		switch u.Scheme {
		case "nats", "tls", "ws", "wss":
		default:
			return "", fmt.Errorf("peer %s: the scheme %q is not NATS's; use nats, tls, ws or wss", u.Host, u.Scheme)
		}
		public = append(public, u.Scheme+"://"+u.Host)
	}
	return strings.Join(public, ","), nil
}
