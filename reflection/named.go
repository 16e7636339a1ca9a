package reflection

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Named is a named channel: the subject coppice.named.NAME, which carries what a filter matches. It lies outside the
// tree, so it may overlap any other channel, and no rewrite touches it.
type Named struct {
	// Name may have dots, by which channels nest.
	Name string `yaml:"name" json:"name"`
	// Filter may be left out if each part of the name is a word of the vocabulary. It is then all that they mean.
	Filter      string `yaml:"filter" json:"filter"`
	Description string `yaml:"description" json:"description,omitempty"`
}

// Where a named channel comes from.
const (
	fromVocabulary = "vocabulary"
	fromConfig     = "config"
	fromCommand    = "stored"
)

const (
	maxNameBytes        = 200
	maxDescriptionBytes = 1000
)

// channelName takes what NATS, MQTT and a shell all read as it stands.
var channelName = regexp.MustCompile(`^[\pL\pN\pM_=-]+(\.[\pL\pN\pM_=-]+)*$`)

// anyLimits is for checking a filter where the broker's own limits are not known.
var anyLimits = filter.Limits{FilterBytes: math.MaxInt32, ListItems: math.MaxInt32}

// A namedChannel is a Named that has been checked.
type namedChannel struct {
	Named
	from   string
	filter *filter.Filter
}

func (n Named) compile(from string, vocabulary Vocabulary, limits filter.Limits) (c namedChannel, err error) {
	switch {
	case len(n.Name) > maxNameBytes || !channelName.MatchString(n.Name):
		return c, fmt.Errorf("%q cannot name a channel: use letters, digits, _, - and =, with dots between the parts, in at most %d bytes",
			wire.Clip(n.Name, maxNameBytes), maxNameBytes)
	case len(n.Description) > maxDescriptionBytes:
		return c, fmt.Errorf("the description has %d bytes; shorten it to %d", len(n.Description), maxDescriptionBytes)
	case strings.TrimSpace(n.Filter) == "":
		if n.Filter, err = vocabulary.meaningOf(n.Name); err != nil {
			return c, err
		}
	}
	f, err := limits.Parse(n.Filter)
	return namedChannel{n, from, f}, err
}

// meaningOf returns the filter for words joined by dots.
func (v Vocabulary) meaningOf(name string) (string, error) {
	var terms []string
	for part := range strings.SplitSeq(name, ".") {
		i := slices.IndexFunc(v, func(w Word) bool { return w.Name == part && w.Means != "" })
		if i < 0 {
			return "", fmt.Errorf("the vocabulary does not say what %q means; give the channel a filter", part)
		}
		f, err := anyLimits.Parse(v[i].Means)
		if err != nil {
			return "", err
		}
		if term := f.Canonical(); strings.Contains(term, "||") {
			terms = append(terms, "("+term+")")
		} else {
			terms = append(terms, term)
		}
	}
	return strings.Join(terms, " && "), nil
}

// namedChannels returns those of the vocabulary and of the config, by name. The config's take the place of a word's.
func (c Config) namedChannels(limits filter.Limits) (map[string]namedChannel, error) {
	channels := map[string]namedChannel{}
	for _, word := range c.Vocabulary {
		if word.Means == "" || !channelName.MatchString(word.Name) || len(word.Name) > maxNameBytes {
			continue // it is only a label in the tree
		}
		f, err := limits.Parse(word.Means)
		if err != nil {
			return nil, fmt.Errorf("reflection.vocabulary, %q: %w", word.Name, err)
		}
		channels[word.Name] = namedChannel{Named{word.Name, word.Means, word.Description}, fromVocabulary, f}
	}
	for i, named := range c.Named {
		channel, err := named.compile(fromConfig, c.Vocabulary, limits)
		if err == nil && channels[named.Name].from == fromConfig {
			err = errors.New("another has that name; rename one")
		}
		if err != nil {
			return nil, fmt.Errorf("reflection.named, channel %d (%.200q): %w", i+1, named.Name, err)
		}
		channels[named.Name] = channel
	}
	return channels, nil
}
