package federation

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/coppice-mq/coppice/federation/internal/core"
	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/negotiation"
)

// Config says what a site offers to others. Its zero value offers every
// message, at once and free. The tags are keys of the config file.
type Config struct {
	// Offers are the terms on which other sites may have this site's messages.
	Offers []Offer `yaml:"offers"`
	// RelayOnly offers none of this site's own messages. It still passes on those of others.
	RelayOnly bool `yaml:"relay_only"`
	// Margin marks up the price of what is passed on: 0.25 is a quarter.
	Margin float64 `yaml:"margin"`
	// MaxCommitments bounds the feeds given, plus the site's own interests that other sites serve: 1,000,000.
	MaxCommitments int `yaml:"max_commitments"`
	// Lease is how long a thinned feed keeps the latest of each key for a consumer that is cut off: 5 minutes.
	Lease time.Duration `yaml:"lease"`
	// Patience is how long a declaration waits for a site, beyond its round trips: 5 seconds.
	Patience time.Duration `yaml:"patience"`
	// Backlog bounds the messages that wait for one link: 64 MiB. Beyond it they are lost, and the gap is reported.
	Backlog wire.Size `yaml:"backlog"`
	// Settle is how often the price of the feeds is posted to the ledger: every minute.
	Settle time.Duration `yaml:"settle"`
	// Strategy, if set, says how the site gives ground in a negotiation. It may return nil for the usual way. It and its
	// strategies must be quick, and must not call the broker. No plan takes a party beyond its Reservation.
	Strategy func(Party) negotiation.Strategy `yaml:"-"`
}

// An Offer is one level of service.
type Offer struct {
	// Filter, if set, limits the offer to filters that lie within it.
	Filter string `yaml:"filter"`
	// Rate is the most messages a second, over all of a neighbour's feeds. 0 is every message.
	Rate float64 `yaml:"rate"`
	// Per names the fields that Rate may apply to each value of. With none, it is in all.
	Per []string `yaml:"per"`
	// Delay is the least that a consumer must allow.
	Delay time.Duration `yaml:"delay"`
	// Price is what the site asks, in credits an hour, and LeastPrice, if set, what it can be bargained down to.
	Price      float64  `yaml:"price"`
	LeastPrice *float64 `yaml:"least_price"`
}

// A policy is a Config that has been checked and parsed.
type policy struct {
	Config
	core core.Policy
	// digest changes with the offers.
	digest string
	priced bool
}

func (c Config) compile(limits filter.Limits) (*policy, error) {
	switch {
	case !(c.Margin >= 0 && c.Margin <= core.MostMargin):
		return nil, fmt.Errorf("sites.margin is %v; write it as a rate from 0 to %d, such as 0.25 for a quarter", c.Margin, core.MostMargin)
	case c.MaxCommitments < 0 || min(c.Lease, c.Patience, c.Settle) < 0 || c.Backlog < 0:
		return nil, errors.New("a limit or time under sites is negative; leave it out to get its default")
	case len(c.Offers) > core.MaxOffers:
		return nil, fmt.Errorf("sites has %d offers, and the limit is %d", len(c.Offers), core.MaxOffers)
	case c.RelayOnly && len(c.Offers) > 0:
		return nil, errors.New("sites has both relay_only and offers; remove one")
	}
	c.MaxCommitments = cmp.Or(c.MaxCommitments, 1_000_000)
	c.Lease, c.Patience, c.Settle = cmp.Or(c.Lease, 5*time.Minute), cmp.Or(c.Patience, 5*time.Second), cmp.Or(c.Settle, time.Minute)
	c.Backlog = cmp.Or(c.Backlog, 64<<20)
	if len(c.Offers) == 0 && !c.RelayOnly {
		c.Offers = []Offer{{}}
	}

	p := &policy{Config: c, core: core.Policy{
		Strategy: c.strategy(), Margin: c.Margin, MaxCommitments: c.MaxCommitments, Lease: c.Lease, AnswerTimeout: c.Patience,
	}}
	for i, o := range c.Offers {
		compiled, err := o.compile(limits)
		if err != nil {
			return nil, fmt.Errorf("sites.offers, number %d: %w", i+1, err)
		}
		p.core.Offers = append(p.core.Offers, compiled)
		p.digest = fmt.Sprintf("%.6x", sha256.Sum256(fmt.Append(nil, p.digest, compiled.ID)))
		p.priced = p.priced || o.Price > 0
	}
	return p, nil
}

func (o Offer) compile(limits filter.Limits) (_ *core.Offer, err error) {
	least := *cmp.Or(o.LeastPrice, &o.Price)
	var within *filter.Filter
	switch {
	case !(o.Rate >= 0 && o.Price >= 0 && least >= 0) || o.Delay < 0:
		return nil, errors.New("its rate, delay and prices cannot be negative")
	case least > o.Price:
		return nil, fmt.Errorf("least_price %g is above price %g; swap them", least, o.Price)
	case o.Price > core.MostPrice:
		return nil, fmt.Errorf("price %g is above the most there can be, %g", o.Price, float64(core.MostPrice))
	case len(o.Per) > 0 && o.Rate == 0:
		return nil, errors.New("per needs a rate to apply to each key; give one")
	case o.Filter != "":
		within, err = limits.Parse(o.Filter)
	}
	per := make([]filter.Field, len(o.Per))
	for i, name := range o.Per {
		var unread error
		if per[i], unread = filter.ParseField(name); unread != nil {
			return nil, fmt.Errorf("per: %q is not a field: %w", name, unread)
		}
	}
	return core.NewOffer(within, per, o.Rate, o.Delay, o.Price, least), err
}
