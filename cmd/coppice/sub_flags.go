package main

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

type subFlags struct {
	readLimit
	delay                      rangeFlag[time.Duration]
	durable, name, space, rate string
	per, fields                []string
	price                      rangeFlag[float64]
	local, raw                 bool
	from                       startFlags
	start                      client.Start
}

func (s *subFlags) addFlags(flags *pflag.FlagSet) {
	flags.SortFlags = false
	s.addLimits(flags, "message")
	flags.Var((*fieldsFlag)(&s.fields), "select", "have only `FIELD` of each payload sent; repeat it for more")
	flags.BoolVar(&s.raw, "raw", false, "print each payload's bytes unchanged, line breaks and all")
	flags.StringVar(&s.name, "name", "", "label the interest as `NAME` in status")
	flags.StringVar(&s.space, "space", string(wire.Events), "subscribe in `SPACE`: events, objects or bids")
	flags.StringVar(&s.durable, "durable", "", "read the durable interest `NAME`, creating it if need be")
	s.from.add(flags, "first replay")
	flags.BoolVar(&s.local, "local", false, "take nothing from other sites")
	flags.StringVar(&s.rate, "rate", "", "take the latest messages at `[LEAST..]MOST` a second")
	flags.Var((*fieldsFlag)(&s.per), "per", "apply --rate to each value of `FIELD`")
	s.delay, s.price = delayFlag(), priceFlag()
	flags.Var(&s.delay, "delay", "let the links between sites hold a message for `[LEAST..]MOST`, to batch it")
	flags.Var(&s.price, "price", "pay other sites `[LEAST..]MOST` credits an hour, bargaining down to LEAST")
}

// options checks the flags, and turns them into a subscription's options.
func (s *subFlags) options(flags *pflag.FlagSet) ([]client.Option, error) {
	if err := s.check(flags); err != nil {
		return nil, err
	}
	var err error
	if s.start, err = s.from.start(); err != nil {
		return nil, err
	}
	options := []client.Option{
		client.Named(s.name), client.InSpace(client.Space(s.space)), client.From(s.start), client.Select(s.fields...),
		client.Per(s.per...), client.Delay(s.delay.most), client.Price(s.price.most), client.LeastPrice(s.price.least),
	}
	if s.delay.isRange {
		options = append(options, client.LeastDelay(s.delay.least))
	}
	if s.local {
		options = append(options, client.Local())
	}
	if flags.Changed("rate") {
		least, most, err := parseRateRange(s.rate)
		if err != nil {
			return nil, err
		}
		options = append(options, client.Rate(least, most))
	}
	return options, nil
}

func (s *subFlags) check(flags *pflag.FlagSet) error {
	if err := cmp.Or(s.readLimit.check(flags), checkSelected(s.fields)); err != nil {
		return err
	}
	switch {
	case s.durable != "" && len(s.fields) > 0:
		return usagef("a durable interest keeps whole messages, and acknowledging one that was cut down would lose the rest; leave --select out")
	case s.durable != "" && (s.delay.isRange || s.price.isRange):
		return usagef("a durable interest takes no range for --delay or --price; give the most")
	case len(s.per) > 0 && s.rate == "":
		return usagef("--per needs --rate, which it applies to each key")
	case flags.Changed("durable") && s.durable == "":
		return usagef("--durable needs a name")
	}
	if _, err := wire.ParseSpace(s.space); err != nil {
		return usageError{err}
	}
	return nil
}

// parseRateRange reads "MOST" or "LEAST..MOST". With no LEAST, least is 0.
func parseRateRange(text string) (least, most float64, err error) {
	low, high, isRange := strings.Cut(text, "..")
	if !isRange {
		low, high = "0", low
	}
	least, lowErr := strconv.ParseFloat(low, 64)
	most, highErr := strconv.ParseFloat(high, 64)
	if lowErr != nil || highErr != nil || !(least >= 0 && most > 0 && least <= most) || math.IsInf(most, 0) {
		return 0, 0, usagef("--rate %q should be messages a second, as in 10 or 0.5, or a rising range, as in 5..20", text)
	}
	if isRange && least == 0 {
		least = min(most, 0.001) // to the broker, 0 would mean no less than the most
	}
	return least, most, nil
}
