package filter

import (
	"sync/atomic"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/coppice-mq/coppice/filter/internal/protoscan"
)

// Types are the Protobuf types by which payloads are read. Give one to Limits. The zero value and nil have none.
// It is safe for concurrent use.
type Types struct {
	schema atomic.Pointer[protoscan.Schema]
}

// NewTypes returns the types of files, such as protoregistry.GlobalFiles or what package protofile loads.
func NewTypes(files *protoregistry.Files) *Types {
	t := new(Types)
	t.Set(files)
	return t
}

// Set replaces the types, for every filter and matcher that has them, from its next message on.
func (t *Types) Set(files *protoregistry.Files) { t.schema.Store(protoscan.New(files)) }

// Files returns what was last set, or nil.
func (t *Types) Files() *protoregistry.Files {
	if s := t.current(); s != nil {
		return s.Files
	}
	return nil
}

// Find returns the type of a full name or a type URL, or nil.
func (t *Types) Find(name string) protoreflect.MessageDescriptor {
	if m := t.current().Message(name); m != nil {
		return m.Descriptor
	}
	return nil
}

func (t *Types) current() *protoscan.Schema {
	if t == nil {
		return nil
	}
	return t.schema.Load()
}
