package seen

import (
	"cmp"
	"strings"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// unknownTypeOf names a message's Protobuf type if that is not known, and otherwise returns "".
func (c *Catalogue) unknownTypeOf(m filter.Message) string {
	media := m.Header.MediaType()
	if media.Format != filter.FormatProtobuf || c.limits.Types.Find(media.Proto) != nil {
		return ""
	}
	return strings.Clone(wire.HeaderValue(wire.Clip(cmp.Or(media.Proto, "no named type"), 200)))
}

func unknownTypeWarning(name string) string {
	return "Protobuf of " + name + " has no fields here; name its type in the Content-Type or the config, and give its file with --proto"
}

func (c *Catalogue) addAliases(e *entry) {
	e.aliased = true
	alias := jsonName(e.spelling)
	for i := range len(alias) + 1 {
		if (i == len(alias) || strings.IndexByte(".[", alias[i]) >= 0) && len(c.aliases) < 4*maxFields {
			c.aliases[alias[:i]] = true
		}
	}
}

// jsonName spells a path as Protobuf's JSON mapping does: in lower camel case.
func jsonName(path string) string {
	words := strings.Split(path, "_")
	for i := 1; i < len(words); i++ {
		if w := words[i]; w != "" && w[0]-'a' < 26 {
			words[i] = strings.ToUpper(w[:1]) + w[1:]
		}
	}
	return strings.Join(words, "")
}
