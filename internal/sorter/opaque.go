package sorter

import (
	"strings"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// mostOpaqueTypes bounds the types that are counted apart, since publishers choose them.
const mostOpaqueTypes = 100

// Opaque returns how many sorted messages have had a payload with no fields, by its Protobuf type or else its media type.
// Those that name neither are under "none", and those beyond the first hundred types under "other".
func (s *Sorter) Opaque() map[string]uint64 {
	s.lock()
	defer s.unlock()
	counts := make(map[string]uint64, len(s.opaque))
	for name, count := range s.opaque {
		counts[name] = *count
	}
	return counts
}

func (s *Sorter) countOpaque(m *filter.Message) {
	media := m.Header.MediaType()
	name := media.Proto
	switch {
	case name != "":
	case len(m.Payload) == 0:
		return
	case media.Name == "":
		name = "none"
	default:
		name = strings.ToLower(media.Name)
	}
	if media.Encoding != "" && !media.IsPacked() {
		name += " in " + media.Encoding
	}
	if name = wire.HeaderValue(wire.Clip(name, 200)); s.opaque[name] == nil && len(s.opaque) >= mostOpaqueTypes {
		name = "other"
	}
	if s.opaque[name] == nil {
		s.opaque[strings.Clone(name)] = new(uint64)
		if media.Format == filter.FormatProtobuf {
			s.config.Log.Warn("Protobuf of a type that is not known is matched by its headers alone; name the type, and give its file with --proto", "type", name)
		}
	}
	*s.opaque[name]++
}
