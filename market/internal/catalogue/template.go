package catalogue

import (
	"regexp"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/market/internal/mql"
)

// placeholder takes in any quotes around a {name}, because the value brings its own.
var placeholder = regexp.MustCompile(`'\{(\w+)\}'|"\{(\w+)\}"|\{(\w+)\}`)

// Build fills in a template. Each value becomes one literal, whatever it holds.
func (c *Catalogue) Build(owner, name string, values map[string]string) (string, error) {
	template := c.own(wire.EntryTemplate, owner, name)
	if template == nil {
		return "", wire.Errorf(wire.CodeNotFound, "there is no template %q; `coppice market define template` makes one", name)
	}
	var err error
	used := map[string]bool{}
	built := placeholder.ReplaceAllStringFunc(template.Value, func(match string) string {
		groups := placeholder.FindStringSubmatch(match)
		key := groups[1] + groups[2] + groups[3]
		value, given := values[key]
		used[key] = true
		if !given || len(value) > mql.MaxBytes {
			err = refuse("template %q needs a value for %q, of at most %d bytes", name, key, mql.MaxBytes)
			return ""
		}
		return mql.Literal(value)
	})
	for key := range values {
		if !used[key] {
			err = refuse("template %q has no {%s}; it is: %s", name, key, template.Value)
		}
	}
	return built, err
}
