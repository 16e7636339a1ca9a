// Package rules holds what a broker's config says of payloads: the Protobuf types, the media types of messages that name
// none, and the JSON Schemas. The door applies them once, as a message comes in, so a later change of the config leaves
// stored and linked messages as they are.
package rules

import (
	"errors"
	"fmt"
	"mime"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/filter/protofile"
	"github.com/coppice-mq/coppice/internal/natsd"
)

// Config says how payloads are read and checked.
type Config struct {
	// Proto lists .proto files, folders of them, and descriptor sets. ProtoPath lists more folders in which to seek imports.
	Proto     []string `yaml:"proto"`
	ProtoPath []string `yaml:"proto_path"`
	// Types give a media type to the messages that name none. The first that fits counts.
	Types []Type `yaml:"types"`
	// Schemas reject messages. Each that picks a message must accept it.
	Schemas []Schema `yaml:"schemas"`
}

// A Type gives a media type to the messages of a subject, or with a header, or both.
type Type struct {
	// Subject may have wildcards.
	Subject string `yaml:"subject"`
	// Header must be there, and have Value if that is set.
	Header string `yaml:"header"`
	Value  string `yaml:"value"`
	// Proto is the full name of a Protobuf type, and ContentType any other media type. With neither, Header names the Protobuf type.
	Proto       string `yaml:"proto"`
	ContentType string `yaml:"content_type"`
}

// A Schema is a JSON Schema for the messages that a filter picks.
type Schema struct {
	// Filter picks every message if it is empty.
	Filter string `yaml:"filter"`
	File   string `yaml:"file"`
}

// A Set is a Config with its files read. It never changes, and is safe for concurrent use.
type Set struct {
	files   *protoregistry.Files
	types   []Type
	schemas schemas
}

// Load reads the files of a config, and checks it.
func Load(config Config, limits filter.Limits) (_ *Set, err error) {
	s := &Set{types: slices.Clone(config.Types)}
	if s.files, err = protofile.Load(config.Proto, config.ProtoPath); err != nil {
		return nil, err
	}
	limits.Types = filter.NewTypes(s.files)
	for i := range s.types {
		if err := s.types[i].complete(limits.Types); err != nil {
			return nil, fmt.Errorf("payloads.types[%d]: %w", i, err)
		}
	}
	return s, s.schemas.load(config.Schemas, limits)
}

// Files returns the Protobuf types.
func (s *Set) Files() *protoregistry.Files { return s.files }

// complete checks a rule, and gives it the ContentType that its Proto stands for.
func (t *Type) complete(types *filter.Types) error {
	switch {
	case t.Subject == "" && t.Header == "":
		return errors.New("say which messages it is for, with subject or header")
	case t.Subject != "" && !natsd.ValidSubject(t.Subject):
		return fmt.Errorf("%q is not a subject", t.Subject)
	case strings.ContainsAny(t.Header, ": \t\r\n"):
		return fmt.Errorf("%q is not the name of a header; put what it must hold under value", t.Header)
	case t.Value != "" && t.Header == "":
		return errors.New("value needs a header")
	case t.Proto != "" && t.ContentType != "":
		return errors.New("give proto or content_type, not both")
	case t.Proto == "" && t.ContentType == "" && (t.Header == "" || t.Value != ""):
		return errors.New("say what the messages are, with proto or content_type")
	case t.Proto != "":
		t.ContentType = ProtobufType(t.Proto)
	case t.ContentType == "":
		return nil
	default:
		if name, _, err := mime.ParseMediaType(t.ContentType); err != nil || !strings.Contains(name, "/") || strings.ContainsAny(t.ContentType, "\r\n") {
			return fmt.Errorf("%q is not a media type, such as application/cbor", t.ContentType)
		}
	}
	if media := filter.NewHeader(map[string][]string{"Content-Type": {t.ContentType}}).MediaType(); media.Proto != "" && types.Find(media.Proto) == nil {
		return protofile.NotFound(types.Files(), media.Proto)
	}
	return nil
}

// ProtobufType returns the media type of a Protobuf type.
func ProtobufType(name string) string { return "application/protobuf; proto=" + name }
