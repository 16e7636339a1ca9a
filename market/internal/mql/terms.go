package mql

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"

	"github.com/coppice-mq/coppice/client"
)

const (
	mostMatch = 1000 * 100
	day       = 24 * time.Hour
	mostLife  = 3650 * day
)

func (p *parser) terms(t Terms, offer bool) Terms {
	start := p.peek()
	if p.take("using") {
		for more := true; more; more = isOption(p.peek()) {
			if !isOption(p.peek()) {
				p.unexpected("match, auction, semantic, evaluate or all sellers")
			}
			p.set(&t, p.next(), p.value(true))
		}
	}
	if p.take("with") {
		for more := true; more; more = p.take("and") {
			p.term(&t)
		}
	}
	if err := t.check(offer); err != nil {
		p.fail(start, "%v", err)
	}
	return t
}

func isOption(t token) bool {
	return t.is("match") || t.is("auction") || t.is("semantic") || t.is("evaluate") || t.is("all")
}

func (p *parser) term(t *Terms) {
	name := p.peek()
	if !p.take("price") && !p.take("deadline") && !p.take("limit") && !p.take("decay") {
		p.unexpected("price, deadline, limit or decay")
	}
	if !p.take("=") {
		p.unexpected("=")
	}
	value := p.value(false)
	if unit := p.peek(); name.is("deadline") && value.kind == number && unit.kind == word && !reserved(unit.text) {
		value.text += p.next().text
	}
	p.set(t, name, value)
}

func (p *parser) set(t *Terms, name, value token) {
	if err := t.set(Fold(name.text), strings.TrimSpace(value.text)); err != nil {
		p.fail(value, "%v", err)
	}
}

func (t *Terms) set(name, value string) (err error) {
	switch name {
	case "match":
		hundredths, err := client.ParseCredits(strings.TrimSuffix(value, "%"))
		if err != nil || hundredths > mostMatch {
			return fmt.Errorf("match is a percentage from 0 to %d, not %q", mostMatch/100, value)
		}
		t.Match = int32(hundredths)
	case "auction":
		regime, err := strconv.ParseInt(value, 10, 8)
		if err != nil || regime < 1 || regime > 4 {
			return fmt.Errorf("auction is 1 (sealed), 2 (second price), 3 (English) or 4 (Dutch), not %q", value)
		}
		t.Auction = int8(regime)
	case "semantic":
		t.Partial = Fold(value) == "partial"
		if !t.Partial && Fold(value) != "exact" {
			return fmt.Errorf("semantic is exact or partial, not %q", value)
		}
	case "all":
		t.AllSellers = true
		if Fold(value) != "sellers" {
			return fmt.Errorf(`write "all sellers", not all %q`, value)
		}
	case "evaluate":
		t.Evaluate = Fold(value)
	case "price":
		t.Price, err = client.ParseCredits(value)
	case "limit":
		t.Limited = true
		t.Limit, err = client.ParseCredits(value)
	case "decay":
		t.Decay, err = client.ParseCredits(value)
	case "deadline":
		t.Deadline, err = parseLife(value)
	}
	return err
}

func (t Terms) check(offer bool) error {
	switch {
	case offer && t.AllSellers:
		return errors.New(`only a request can use "all sellers"`)
	case offer && t.Limited && t.Limit > t.Price:
		return fmt.Errorf("an offer's limit is the least that it takes, so %s cannot be above its price of %s", t.Limit, t.Price)
	case !offer && t.Limited && t.Limit < t.Price:
		return fmt.Errorf("a request's limit is the most that it pays, so %s cannot be below its price of %s", t.Limit, t.Price)
	case !offer && t.Decay > 0 && !t.Limited:
		return errors.New("decay raises a request's price each minute, so give it a limit")
	}
	return nil
}

var units = []struct {
	length time.Duration
	name   string
}{{day, "day"}, {time.Hour, "hr"}, {time.Minute, "min"}, {time.Second, "s"}, {time.Millisecond, "ms"}}

func parseLife(value string) (time.Duration, error) {
	if life, err := wire.ParseLength(Fold(value)); err == nil && life >= time.Millisecond && life <= mostLife {
		return life.Round(time.Millisecond), nil
	}
	return 0, fmt.Errorf("a deadline is a number above 0 and then s, min, hr or day, such as '30 s', up to ten years; not %q", value)
}

func formatLife(life time.Duration) string {
	for _, unit := range units {
		if life%unit.length == 0 {
			return fmt.Sprintf("%d %s", life/unit.length, unit.name)
		}
	}
	return life.String()
}
