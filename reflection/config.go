package reflection

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/coppice-mq/coppice/hierarchy"
	"github.com/coppice-mq/coppice/internal/wire/strictyaml"
)

// Config tunes reflection. Its zero value is the default, with both built-in policies on.
type Config struct {
	// Off leaves the tree as it stands. Pins, named channels, dry runs and the policies' interceptors still work.
	Off    bool   `yaml:"off"`
	Limits Limits `yaml:"limits"`
	// CheckAfter is how long the saving of a rewrite takes to be measured: 10 seconds by default.
	CheckAfter time.Duration `yaml:"check_after"`
	// Timeout is how long a policy from Custom may take over a plan, or over intercepting a message: 5 seconds by default.
	Timeout time.Duration `yaml:"timeout"`
	Cost    Cost          `yaml:"cost"`
	// Policies holds the settings of each policy, by name.
	Policies   map[string]Settings `yaml:"policies"`
	Fields     Fields              `yaml:"fields"`
	Vocabulary Vocabulary          `yaml:"vocabulary"`
	// Named lists named channels, beside those of the vocabulary and those that are stored.
	Named []Named `yaml:"named"`

	// Custom adds policies, whose parts lie beneath that of filter monitoring, in this order. Each function makes a new
	// policy for a space ("events", "objects" or "bids"), or returns nil to stay out of it.
	Custom []func(space string) Policy `yaml:"-"`
}

// Limits bound the tree, and how often it changes.
type Limits struct {
	// Depth is the most splits on one path: 8 by default, and 24 at most.
	Depth int `yaml:"depth"`
	// Channels is the most leaves: ten million by default.
	Channels int `yaml:"channels"`
	// RewritesPerMinute is 20 by default. Rewrites are spaced evenly, so that is one in 3 seconds at most.
	RewritesPerMinute int `yaml:"rewrites_per_minute"`
}

func (l Limits) ofTree() hierarchy.Limits {
	return hierarchy.Limits{Depth: l.Depth, Channels: l.Channels}.WithDefaults()
}

// Settings are a policy's keys in the config. "off: true" switches any policy off; the other keys are its own.
type Settings map[string]any

const offKey = "off"

func (c Config) withDefaults() Config {
	c.Limits.RewritesPerMinute = cmp.Or(c.Limits.RewritesPerMinute, 20)
	c.CheckAfter = cmp.Or(c.CheckAfter, 10*time.Second)
	c.Timeout = cmp.Or(c.Timeout, 5*time.Second)
	c.Cost = c.Cost.withDefaults()
	return c
}

// Check reports the first fault in the config.
func (c Config) Check() error {
	for key, value := range map[string]float64{
		"limits.depth": float64(c.Limits.Depth), "limits.channels": float64(c.Limits.Channels),
		"limits.rewrites_per_minute": float64(c.Limits.RewritesPerMinute),
		"check_after":                float64(c.CheckAfter), "timeout": float64(c.Timeout),
		"cost.message": c.Cost.Message, "cost.delivery": c.Cost.Delivery, "cost.level": c.Cost.Level,
		"cost.channel": c.Cost.Channel, "cost.cold_channel": c.Cost.ColdChannel,
	} {
		if !(value >= 0) {
			return fmt.Errorf("reflection.%s must not be negative; leave it out for the default", key)
		}
	}
	if most := c.Limits.ofTree().Depth; c.Limits.Depth > most {
		return fmt.Errorf("reflection.limits.depth is %d, but a subject has room for %d splits at most", c.Limits.Depth, most)
	}
	if _, err := c.Vocabulary.compile(); err != nil {
		return err
	}
	if err := c.Fields.check(); err != nil {
		return err
	}
	if _, err := c.namedChannels(anyLimits); err != nil {
		return err
	}
	var known []string
	for _, space := range []string{"events", "objects", "bids"} {
		slots, err := c.slots(space)
		if err != nil {
			return err
		}
		for _, s := range slots {
			known = append(known, s.name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Policies)) {
		if !slices.Contains(known, name) {
			slices.Sort(known)
			return fmt.Errorf("reflection.policies: there is no policy %q; this broker has %s", name, strings.Join(slices.Compact(known), ", "))
		}
	}
	return nil
}

// slots makes and tunes the policies of a space, in order of rank.
func (c Config) slots(space string) (slots []*slot, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("reflection: a policy panicked while it was being set up: %v", cause)
		}
	}()
	slots = []*slot{{policy: newMonitor(), builtIn: true}}
	for _, newPolicy := range c.Custom {
		if policy := newPolicy(space); policy != nil {
			slots = append(slots, &slot{policy: policy})
		}
	}
	slots = append(slots, &slot{policy: newAnalysis(), builtIn: true})
	for i, s := range slots {
		s.name = s.policy.Name()
		if s.name == "" || slices.ContainsFunc(slots[:i], func(earlier *slot) bool { return earlier.name == s.name }) {
			return nil, fmt.Errorf("reflection: each policy needs a name of its own, which %q is not", s.name)
		}
		s.settings = c.Policies[s.name]
		if s.off, err = s.settings.apply(s.policy); err != nil {
			return nil, fmt.Errorf("reflection.policies.%s: %w", s.name, err)
		}
	}
	return slots, nil
}

func (s Settings) apply(policy Policy) (off bool, err error) {
	off, isBool := s[offKey].(bool)
	if _, given := s[offKey]; given && !isBool {
		return false, fmt.Errorf("off is %v; write true or false", s[offKey])
	}
	own := maps.Clone(s)
	delete(own, offKey)
	if tuner, tunable := policy.(Tuner); tunable {
		return off, tuner.Tune(own.decode)
	}
	return off, own.decode(&struct{}{})
}

// yamlNoise is what the decoder says of lines and Go types, neither of which the user wrote.
var yamlNoise = regexp.MustCompile(`line \d+: | in type .*`)

func (s Settings) decode(into any) error {
	text, err := yaml.Marshal(map[string]any(s))
	if err != nil {
		return err
	}
	err = strictyaml.NewDecoder(text).Decode(into)
	if mismatch := new(yaml.TypeError); errors.As(err, &mismatch) {
		return errors.New(yamlNoise.ReplaceAllString(mismatch.Errors[0], ""))
	} else if err != nil {
		return errors.New(yamlNoise.ReplaceAllString(err.Error(), ""))
	}
	return nil
}
