package odn

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/odn/internal/transfer"
)

// Config is the objects section of a broker's configuration. The zero value works.
type Config struct {
	// Quota bounds the bytes of the objects that the site holds, its own included. 0 is no bound.
	Quota wire.Size `yaml:"quota"`
	// KeepVersions is how many replaced versions of each of its own objects the site keeps, as far as the quota has room.
	// It is 5 if nil.
	KeepVersions *int `yaml:"keep_versions"`
	// Domain names the set of sites that this one is routed with first.
	Domain string `yaml:"domain"`
	// DomainCosts are the fixed costs from this site's domain to others.
	DomainCosts map[string]time.Duration `yaml:"domain_costs"`
	// Links holds the rules for the link to each neighbour, by its name. "*" stands for the rest.
	Links map[string]LinkConfig `yaml:"links"`
	// Keys fixes the signing keys of other sites, in hexadecimal. The key of a site that is not
	// listed is trusted from when it is first seen.
	Keys map[string]string `yaml:"keys"`
}

func (c Config) kept() int {
	if c.KeepVersions == nil {
		return defaultKept
	}
	return *c.KeepVersions
}

// LinkConfig is what may cross one link, and when.
type LinkConfig struct {
	// Transfer is "always", "batch 15m" or "window 22:00-06:00" (in UTC). It holds for both directions,
	// and for content only: descriptions always cross.
	Transfer string `yaml:"transfer" json:"transfer,omitempty"`
	// See is a filter on announcements. Only objects that match it leave by this link.
	See string `yaml:"see" json:"see,omitempty"`
}

// linkRule is a LinkConfig ready to apply. The zero value lets everything cross at once.
type linkRule struct {
	policy transfer.Policy
	see    *filter.Filter
}

func (c LinkConfig) compile() (rule linkRule, err error) {
	if rule.policy, err = transfer.ParsePolicy(c.Transfer); err != nil || c.See == "" {
		return rule, err
	}
	rule.see, err = filter.Limits{}.Again().Parse(c.See) // another site's rules come here too
	return rule, err
}

// Check reports what is wrong with the configuration.
func (c Config) Check() error {
	problems := []error{(&advert{Links: c.Links}).compileRules()}
	if c.Quota < 0 {
		problems = append(problems, errors.New("objects.quota cannot be negative; leave it out for no quota"))
	}
	if c.kept() < 0 || c.kept() > mostKept {
		problems = append(problems, fmt.Errorf("objects.keep_versions is %d, and must be from 0 to %d", c.kept(), mostKept))
	}
	for site, key := range c.Keys {
		if err := checkKey(key); err != nil {
			problems = append(problems, fmt.Errorf("objects.keys.%s: %w", site, err))
		}
	}
	for domain, cost := range c.DomainCosts {
		if cost <= 0 {
			problems = append(problems, fmt.Errorf("objects.domain_costs.%s must be a round trip above zero, such as 80ms", domain))
		}
	}
	return errors.Join(problems...)
}

func checkKey(key string) error {
	if raw, err := hex.DecodeString(key); err != nil || len(raw) != ed25519.PublicKeySize || hex.EncodeToString(raw) != key {
		return fmt.Errorf("%.80q is not a site's key; copy it from `coppice object status` at that site", key)
	}
	return nil
}
