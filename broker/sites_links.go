package broker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/mesh"
)

// A LinkConfig holds the settings of the link to one neighbour.
type LinkConfig struct {
	// URL, if set, is dialled. Several URLs of one cluster have commas between them.
	URL string `yaml:"url"`
	// See is a filter that bounds the events which the site is sent, from this one or through it, by any path. A site that
	// has one gets nothing else, but for what Open lists: "objects", "market" and "interests".
	See  string   `yaml:"see"`
	Open []string `yaml:"open"`
	// Credit, if set, is the most credits that the site may owe this one.
	Credit *float64 `yaml:"credit"`
	// Cap is the most bytes a second in each direction.
	Cap Size `yaml:"cap"`
	// Cost replaces the measured round trip when paths are chosen.
	Cost time.Duration `yaml:"cost"`

	// User logs in with the password in the environment variable that PasswordEnv names.
	User        string `yaml:"user"`
	PasswordEnv string `yaml:"password_env"`
	// The rest name files: a NATS credentials file, an nkey seed, the authority
	// that signed the neighbour's certificate, and this site's certificate and key.
	Creds   string `yaml:"creds"`
	NKey    string `yaml:"nkey"`
	TLSCA   string `yaml:"tlsca"`
	TLSCert string `yaml:"tlscert"`
	TLSKey  string `yaml:"tlskey"`
}

// anyLink names the settings that apply to every neighbour.
const anyLink = mesh.AnySite

func (c Config) newMesh() (*mesh.Mesh, error) {
	links := c.Sites.Links
	boundary, err := c.Sites.boundary(c.Limits.filter())
	if err != nil {
		return nil, err
	}
	config := mesh.Config{Site: c.Site, Boundary: boundary, Timeout: c.Sites.Timeout, Log: c.Log, Shape: func(site string) mesh.Shape {
		return mesh.Shape{Cap: int64(cmp.Or(links[site].Cap, links[anyLink].Cap)), Cost: cmp.Or(links[site].Cost, links[anyLink].Cost)}
	}}
	var shared []nats.Option
	for _, site := range slices.Sorted(maps.Keys(links)) { // "*" sorts first
		link := links[site]
		options, err := link.options(site)
		if err != nil {
			return nil, fmt.Errorf("sites.links.%s: %w", site, err)
		}
		if site == anyLink {
			shared = options
		} else if link.URL != "" {
			if len(options) == 0 {
				options = shared
			}
			config.Peers = append(config.Peers, mesh.Peer{URL: link.URL, Site: site, Options: options})
		}
	}
	for _, url := range c.Peers {
		config.Peers = append(config.Peers, mesh.Peer{URL: url, Options: shared})
	}
	return mesh.New(config)
}

// options checks the settings, and returns those of the connection.
func (l LinkConfig) options(site string) ([]nats.Option, error) {
	switch {
	case site != anyLink && !siteName.MatchString(site):
		return nil, errors.New(`that is not a site's name; list each neighbour by its name, or use "*" for all`)
	case site == anyLink && l.URL != "":
		return nil, errors.New("a url belongs under the name of the site that it leads to, or in peers")
	case l.Cost < 0 || l.Cap < 0 || l.Cap > 0 && l.Cap < mesh.MinCap:
		return nil, fmt.Errorf("its cost cannot be negative, and its cap must be at least %v", Size(mesh.MinCap))
	case (l.TLSCert == "") != (l.TLSKey == ""):
		return nil, errors.New("tlscert and tlskey go together; give both")
	case (l.User == "") != (l.PasswordEnv == ""):
		return nil, errors.New("user and password_env go together; give both")
	}
	options, err := l.login()
	if l.TLSCA != "" {
		options = append(options, nats.RootCAs(l.TLSCA))
	}
	if l.TLSCert != "" {
		options = append(options, nats.ClientCert(l.TLSCert, l.TLSKey))
	}
	for _, option := range options { // each reads its files, so a missing one is named now
		err = errors.Join(err, option(new(nats.Options)))
	}
	if err == nil && len(options) > 0 && site != anyLink && l.URL == "" {
		err = errors.New("a login or TLS settings need the url to dial")
	}
	return options, err
}

func (l LinkConfig) login() ([]nats.Option, error) {
	switch {
	case l.Creds != "":
		return []nats.Option{nats.UserCredentials(l.Creds)}, nil
	case l.NKey != "":
		option, err := nats.NkeyOptionFromSeed(l.NKey)
		if err != nil {
			return nil, err
		}
		return []nats.Option{option}, nil
	case l.User != "":
		password, set := os.LookupEnv(l.PasswordEnv)
		if !set {
			return nil, errors.New("the environment variable that password_env names is not set")
		}
		return []nats.Option{nats.UserInfo(l.User, password)}, nil
	}
	return nil, nil
}
