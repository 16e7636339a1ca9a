package seen

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/region"
	"github.com/coppice-mq/coppice/internal/spelling"
)

const maxWarnings = 10

// Warnings returns the signs that f will match less than its author expects: fields that no message has had, and
// comparisons and functions that do not suit what a field has held. With an empty catalogue it goes by f alone.
func (c *Catalogue) Warnings(f *filter.Filter) []string {
	var warnings []string
	if t := f.Terms(); t.Op == filter.OpOr && len(t.Terms) == 0 {
		return []string{"no message can match, as the terms contradict each other; to allow either, join them with ||"}
	}
	if c.Sampled == 0 {
		return nil
	}
	for _, field := range f.Fields() {
		if len(warnings) < maxWarnings && c.neverSeen(field) {
			warning := fmt.Sprintf("the field %.200s has never been seen (messages sampled: %d)", field, c.Sampled)
			if guess := c.guess(field.String()); guess != "" {
				warning += "; did you mean " + guess + "?"
			}
			warnings = append(warnings, warning)
		}
	}
	if len(warnings) > 0 && c.unknownType != "" {
		warnings = append(warnings, unknownTypeWarning(c.unknownType))
	}
	advised := map[filter.Field]bool{}
	for _, use := range f.Uses() {
		if e := c.entries[use.Field]; e != nil && !advised[use.Field] && len(warnings) < maxWarnings {
			if warning := e.advise(use); warning != "" {
				warnings, advised[use.Field] = append(warnings, warning), true
			}
		}
	}
	atoms := region.Of(f).Atoms
	for _, atom := range atoms {
		if advised[atom.Field] {
			continue
		}
		fits := func(a region.Atom) bool { return a.Field == atom.Field && c.mismatch(a.Axis) == "" }
		// A filter that allows for several kinds, as `n in [5, "5"]` does, knows what it is doing.
		if warning := c.mismatch(atom.Axis); !slices.ContainsFunc(atoms, fits) && !slices.Contains(warnings, warning) {
			warnings = append(warnings, warning)
		}
	}
	return warnings[:min(len(warnings), maxWarnings)]
}

// advise returns a warning if the field has always been of one kind, and its example does not suit a use.
func (e *entry) advise(use filter.Use) string {
	advice := use.Advice(e.example)
	if advice == "" || e.kinds&^(1<<filter.Null) != 1<<e.example.Kind() {
		return ""
	}
	kind := e.example.Kind()
	if kind == filter.Text {
		kind = filter.String
	}
	return fmt.Sprintf("%.200s has always been a %v, such as %v; %s", use.Field, kind, e.example, advice)
}

// unsampled matches the fields that a filter can read but a walk does not visit: CloudEvents attributes, which lie in
// either a header or the payload, the time, and the far end of an array.
var unsampled = regexp.MustCompile(`^\$(ce|time)\b|^\$env$|\[(-\d+|1[6-9]|[2-9]\d|\d{3,})\]`)

func (c *Catalogue) neverSeen(field filter.Field) bool {
	name := field.String()
	return !c.forgot && c.entries[field] == nil && !c.containers[name] && !c.aliases[jsonName(name)] && !unsampled.MatchString(name)
}

func (c *Catalogue) mismatch(axis region.Axis) string {
	e := c.entries[axis.Field]
	switch {
	case e == nil && c.containers[axis.Field.String()] && !c.forgot:
		return fmt.Sprintf("%.200s is compared with a %s, but has always been an array or an object; name a part of it, or write VALUE in %.200[1]s",
			axis.Field, axis.Kind)
	case e == nil || e.readsAs == 0 || e.readsAs&(1<<axis.Kind) != 0:
		return ""
	}
	var always []string
	for _, kind := range kindsOf(e.readsAs) {
		always = append(always, kind.String())
	}
	warning := fmt.Sprintf("%.200s is compared with a %s, but has always been a %s", axis.Field, axis.Kind, strings.Join(always, " or a "))
	if e.example.Kind() > filter.Null {
		warning += ", such as " + e.example.String()
	}
	switch {
	case e.readsAs == 1<<filter.String:
		return warning + "; put the value in quotes"
	case axis.Kind == filter.String:
		return warning + "; drop the quotes"
	}
	return warning
}

// guess returns the field that a spelling most likely meant, or "": one in another case, a slip of the finger away, or
// with the same name at another depth.
func (c *Catalogue) guess(name string) string {
	const longest = 100
	if len(name) > longest {
		return ""
	}
	want := strings.ToLower(name)
	var best *entry
	least := min(2, (len(lastKey(want))+1)/3) + 2
	for _, e := range c.entries {
		have := strings.ToLower(e.spelling)
		slips := least + 1
		if max(len(have)-len(want), len(want)-len(have)) <= 2 {
			slips = spelling.Distance(want, have)
		}
		if lastKey(have) == lastKey(want) {
			slips = min(slips, 1)
		}
		if slips+1 < least || slips+1 == least && best != nil && e.spelling < best.spelling {
			best, least = e, slips+1
		}
	}
	if best == nil {
		return ""
	}
	return best.spelling
}

func lastKey(name string) string { return name[strings.LastIndexByte(name, '.')+1:] }
