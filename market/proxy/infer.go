package proxy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/records"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/value"
)

// A survey is what the cells of a file's column show, beyond what its reader tells.
type survey struct {
	rows, values, times, days, clocks, truths int
	// unlikeISO counts the cells whose order as text is not that of dates.
	unlikeISO int
}

var (
	clockType = value.Of(wire.ColumnClock, "", nil)
	isoStart  = regexp.MustCompile(`^\d{4}-\d\d(-\d\d|$)`)
)

func (s *survey) see(cell any) {
	s.rows++
	if cell == nil {
		return
	}
	if text, isText := cell.(string); isText {
		s.seeText(text)
	}
	s.values++
}

func (s *survey) seeText(text string) {
	if s.times == s.values && len(text) >= len("2026/1/8") && value.Guess(text) == value.Time {
		s.times++
		if _, midnight, _ := value.Time.Step(text); midnight {
			s.days++
		}
	}
	if s.clocks == s.values {
		if _, err := clockType.Literal(text); err == nil {
			s.clocks++
		}
	}
	if text == "true" || text == "false" {
		s.truths++
	}
	if s.unlikeISO == 0 && !isoStart.MatchString(text) {
		s.unlikeISO++
	}
}

// settle gives a column its type. Text that the mapping calls text is not looked into.
func (s *survey) settle(c *column, read records.Type, chosen bool) {
	c.notNull = s.values == s.rows
	switch {
	case s.values == 0 && !chosen:
		c.kind, c.whole = value.Unknown, true
	case read == records.Integer:
		c.kind, c.whole = value.Number, true
	case read == records.Number:
		c.kind, c.digits = value.Number, true
	case read == records.Boolean, s.truths == s.values && !chosen:
		c.kind = value.Of(wire.ColumnBoolean, "", nil)
	case chosen:
		c.kind = value.Text
	case s.times == s.values:
		c.kind, c.whole = value.Time, s.days == s.values
	case s.clocks == s.values:
		c.kind = clockType
	default:
		c.kind, c.notTimes = value.Text, s.unlikeISO > 0
	}
}

// referByName declares the foreign keys that a folder's names spell out: a column CustomerId, or customer_id, refers to
// the file Customer or Customers, if that has such a key or one called id. Of a file that is not offered, only the name is known.
func (s *source) referByName() {
	for _, t := range s.tables {
		for _, c := range t.columns {
			stem, isID := strings.CutSuffix(plainName(c.name), "id")
			names := []string{stem, stem + "s", stem + "es", strings.TrimSuffix(stem, "y") + "ies"}
			targets := slices.DeleteFunc(slices.Clone(s.tables), func(other *table) bool { return !slices.Contains(names, plainName(other.name)) })
			if !isID || stem == "" || len(targets) != 1 || targets[0] == t {
				continue
			}
			switch target := targets[0]; {
			case target.columns == nil:
				c.target = [2]string{target.name, c.name}
			case len(target.key) == 1 && slices.Contains([]string{"id", stem + "id"}, plainName(target.key[0])):
				c.target = [2]string{target.name, target.key[0]}
			}
		}
	}
}

func plainName(name string) string {
	return strings.NewReplacer("_", "", " ", "", "-", "").Replace(value.Fold(name))
}
