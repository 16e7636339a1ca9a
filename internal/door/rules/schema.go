package rules

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

type schemas struct {
	limits filter.Limits
	all    []schema
	// matchers has a *sorter.Matcher of the filters for each goroutine that checks.
	matchers sync.Pool
}

type schema struct {
	*jsonschema.Schema
	name  string
	picks *filter.Filter
}

func (s *schemas) load(configs []Schema, limits filter.Limits) error {
	s.limits = limits
	for i, config := range configs {
		picks, err := limits.Parse(cmp.Or(config.Filter, "true"))
		if err != nil {
			return fmt.Errorf("payloads.schemas[%d].filter: %w", i, err)
		}
		compiled, err := compile(config.File)
		if err != nil {
			return fmt.Errorf("payloads.schemas[%d]: %w", i, err)
		}
		s.all = append(s.all, schema{compiled, filepath.Base(config.File), picks})
	}
	s.matchers.New = func() any {
		// A message that makes a filter too costly does not escape its schema that way.
		matcher := sorter.NewMatcher(limits, func(int) sorter.Remedy { return sorter.Admit })
		for i, schema := range s.all {
			matcher.Add(schema.picks, i)
		}
		return matcher
	}
	return nil
}

// Check says why a message that has just been published and labelled fails a schema, or returns nil. s may be nil.
func (s *Set) Check(m filter.Message) error {
	if s == nil || len(s.schemas.all) == 0 {
		return nil
	}
	if m.Time.IsZero() {
		m.Time = time.Now()
	}
	matcher := s.schemas.matchers.Get().(*sorter.Matcher[int]) //nolint:forcetypeassert,errcheck // the pool has nothing else
	defer s.schemas.matchers.Put(matcher)
	picked, err := matcher.Match(m)
	if err != nil || len(picked) == 0 {
		return err
	}
	slices.Sort(picked)
	text, err := s.schemas.limits.JSON(m)
	var document any
	if err == nil {
		document, err = jsonschema.UnmarshalJSON(bytes.NewReader(text))
	}
	if err != nil {
		return fmt.Errorf("it cannot be checked against the schema %s: %w", s.schemas.all[picked[0]].name, err)
	}
	document = tamed(document)
	for _, i := range picked {
		if err := s.schemas.all[i].Validate(document); err != nil {
			return fmt.Errorf("it fails the schema %s %s", s.schemas.all[i].name, describe(err))
		}
	}
	return nil
}

// tamed rounds to a float64 each number that would take long to work with exactly, such as 1e999999.
func tamed(v any) any {
	const mostDigits, mostExponent = 40, len("e-99")
	switch v := v.(type) {
	case map[string]any:
		for key, member := range v {
			v[key] = tamed(member)
		}
	case []any:
		for i, item := range v {
			v[i] = tamed(item)
		}
	case json.Number:
		if e := strings.IndexAny(string(v), "eE"); len(v) > mostDigits || e >= 0 && len(v)-e > mostExponent-1 {
			f, _ := strconv.ParseFloat(string(v), 64) // one that is too large is an infinity
			return max(min(f, math.MaxFloat64), -math.MaxFloat64)
		}
	}
	return v
}

// describe names the first few faults, each with its path and its rule.
func describe(err error) string {
	const mostNamed = 3
	failure, is := errors.AsType[*jsonschema.ValidationError](err)
	if !is {
		return err.Error()
	}
	faults := faultsOf(nil, failure)
	slices.SortStableFunc(faults, func(a, b *jsonschema.ValidationError) int {
		return slices.CompareFunc(a.InstanceLocation, b.InstanceLocation, func(x, y string) int {
			if isIndex(x) && isIndex(y) && len(x) != len(y) {
				return len(x) - len(y)
			}
			return strings.Compare(x, y)
		})
	})
	var told []string
	for _, fault := range faults[:min(len(faults), mostNamed)] {
		told = append(told, describeFault(fault))
	}
	if len(faults) > mostNamed {
		told = append(told, fmt.Sprintf("and in %d more ways", len(faults)-mostNamed))
	}
	return strings.Join(told, "; ")
}

func isIndex(s string) bool { return s != "" && s[0]-'0' < 10 }

// faultsOf appends the rules that have failed. Of alternatives it keeps only that they all did.
func faultsOf(faults []*jsonschema.ValidationError, e *jsonschema.ValidationError) []*jsonschema.ValidationError {
	switch e.ErrorKind.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		for _, cause := range e.Causes {
			faults = faultsOf(faults, cause)
		}
		return faults
	}
	return append(faults, e)
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func describeFault(e *jsonschema.ValidationError) string {
	var path strings.Builder
	for _, step := range e.InstanceLocation {
		path.WriteString("/" + pointerEscapes.Replace(step))
	}
	rule := "false"
	if keywords := e.ErrorKind.KeywordPath(); len(keywords) > 0 {
		rule = keywords[0]
	} else if _, is := e.ErrorKind.(*kind.Not); is {
		rule = "not"
	}
	why := e.ErrorKind.LocalizedString(message.NewPrinter(language.English))
	return fmt.Sprintf("at %s, rule %s: %s", cmp.Or(wire.Clip(path.String(), 100), "the top"), rule, wire.Clip(why, 150))
}
