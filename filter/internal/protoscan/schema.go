// Package protoscan validates Protobuf against its type, and finds its fields where they lie, without building a message.
package protoscan

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/coppice-mq/coppice/filter/internal/jsonscan"
)

// A Schema is a set of types, laid out for reading. It never changes.
type Schema struct {
	Files *protoregistry.Files
	// Messages and Fields are by ID.
	Messages []*Message
	Fields   []*Field
	byName   map[string]*Message
}

// A Message is a type.
type Message struct {
	ID         int
	Name       string
	Descriptor protoreflect.MessageDescriptor
	Form       Form
	// Fields are in the order of their declaration, and then the extensions.
	Fields []*Field
	// ByName has each field under both of its names.
	ByName map[string]*Field

	dense  []*Field
	sparse map[protowire.Number]*Field
	marks  int
	// shortcuts are by tag.
	shortcuts []shortcut
}

// Form tells the well-known types that Protobuf's JSON mapping spells in a way of their own.
type Form uint8

// The forms.
const (
	Plain Form = iota
	Any
	Timestamp
	Duration
	FieldMask
	Wrapper // stands for its one field: Struct and ListValue too
	Value   // stands for the field that is set
)

// forms has each such type with the kinds of its fields, which are numbered from 1. A user's type that only has the name is Plain.
var forms = map[string]struct {
	form  Form
	kinds string
}{
	"Any": {Any, "string bytes"}, "Timestamp": {Timestamp, "int64 int32"}, "Duration": {Duration, "int64 int32"},
	"FieldMask": {FieldMask, "[]string"}, "Struct": {Wrapper, "[]message"}, "ListValue": {Wrapper, "[]message"},
	"Value":       {Value, "enum double string bool message message"},
	"DoubleValue": {Wrapper, "double"}, "FloatValue": {Wrapper, "float"}, "Int64Value": {Wrapper, "int64"},
	"UInt64Value": {Wrapper, "uint64"}, "Int32Value": {Wrapper, "int32"}, "UInt32Value": {Wrapper, "uint32"},
	"BoolValue": {Wrapper, "bool"}, "StringValue": {Wrapper, "string"}, "BytesValue": {Wrapper, "bytes"},
}

// A Field is one of a Message's.
type Field struct {
	ID, Index int
	// Alias is the field's name in JSON, if that is another and names no other field. Sketch has the bits of both.
	Name, Alias string
	Sketch      uint64
	Number      protowire.Number
	Kind        protoreflect.Kind
	// Wire is how one value is written.
	Wire protowire.Type
	// Repeated holds for a map too, whose Message is that of its entries.
	Repeated, Map bool
	// Presence says that the field is missing when it is absent, rather than its default.
	Presence bool
	Message  *Message
	Enum     *Enum
	// UTF8 says that Check refuses a string that is not.
	UTF8 bool

	// place is the index of the first field of its oneof, or else its own. mark is a bit for that place, if a second
	// record there would not simply replace the first.
	place int
	mark  uint64
}

// An Enum is a Field's.
type Enum struct {
	// Null says that it is google.protobuf.NullValue.
	Null bool

	names map[int32]string
	first []string // the names from 0, where most lie
}

// Name returns the first name of a number, or "".
func (e *Enum) Name(number int32) string {
	if uint(number) < uint(len(e.first)) {
		return e.first[number]
	}
	return e.names[number]
}

// New lays out all the types of files.
func New(files *protoregistry.Files) *Schema {
	b := builder{
		Schema:     &Schema{Files: files, byName: map[string]*Message{}},
		extensions: map[protoreflect.FullName][]protoreflect.FieldDescriptor{}, enums: map[protoreflect.FullName]*Enum{},
	}
	files.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		b.gather(file)
		return true
	})
	for i := 0; i < len(b.Messages); i++ { // the list grows by the types that only a field leads to
		b.layOut(b.Messages[i])
	}
	return b.Schema
}

// Message returns the type of a full name, or nil. A name may be a type URL, or start with a dot.
func (s *Schema) Message(name string) *Message {
	if s == nil {
		return nil
	}
	return s.byName[FullName(name)]
}

// FullName returns a type's name with no URL or dot before it.
func FullName(name string) string {
	return strings.TrimPrefix(name[strings.LastIndexByte(name, '/')+1:], ".")
}

func (m *Message) field(number protowire.Number) *Field {
	if uint(number) < uint(len(m.dense)) {
		return m.dense[number]
	}
	return m.sparse[number]
}

type builder struct {
	*Schema
	extensions map[protoreflect.FullName][]protoreflect.FieldDescriptor
	enums      map[protoreflect.FullName]*Enum
}

// A scope is a file or a message.
type scope interface {
	Messages() protoreflect.MessageDescriptors
	Extensions() protoreflect.ExtensionDescriptors
}

func (b *builder) gather(in scope) {
	for i := range in.Extensions().Len() {
		extension := in.Extensions().Get(i)
		of := extension.ContainingMessage().FullName()
		b.extensions[of] = append(b.extensions[of], extension)
	}
	for i := range in.Messages().Len() {
		b.gather(b.message(in.Messages().Get(i)).Descriptor)
	}
}

func (b *builder) message(d protoreflect.MessageDescriptor) *Message {
	name := string(d.FullName())
	if b.byName[name] == nil {
		b.byName[name] = &Message{ID: len(b.Messages), Name: name, Descriptor: d, ByName: map[string]*Field{}}
		b.Messages = append(b.Messages, b.byName[name])
	}
	return b.byName[name]
}

func (b *builder) layOut(m *Message) {
	var all []protoreflect.FieldDescriptor
	for i := range m.Descriptor.Fields().Len() {
		all = append(all, m.Descriptor.Fields().Get(i))
	}
	all = append(all, slices.SortedFunc(slices.Values(b.extensions[m.Descriptor.FullName()]), func(x, y protoreflect.FieldDescriptor) int {
		return cmp.Compare(x.Number(), y.Number())
	})...)
	for _, d := range all {
		if m.field(d.Number()) == nil { // two files may extend a type with one number
			m.add(b.field(d), d.ContainingOneof())
		}
	}
	for _, f := range m.Fields {
		if f.Sketch = jsonscan.Sketch(f.Name); m.ByName[f.Alias] != nil {
			f.Alias = ""
		} else {
			m.ByName[f.Alias], f.Sketch = f, f.Sketch|jsonscan.Sketch(f.Alias)
		}
	}
	if name, is := strings.CutPrefix(m.Name, "google.protobuf."); is && forms[name].kinds == m.kinds() {
		m.Form = forms[name].form
	}
	m.addShortcuts()
}

func (m *Message) add(f *Field, oneof protoreflect.OneofDescriptor) {
	const mostDense = 512
	f.Index, m.Fields, m.ByName[f.Name] = len(m.Fields), append(m.Fields, f), f
	shared := oneof != nil && oneof.Fields().Len() > 1
	if f.place = f.Index; shared {
		f.place = oneof.Fields().Get(0).Index()
	}
	if f.place != f.Index {
		f.mark = m.Fields[f.place].mark
	} else if shared || f.Message != nil && !f.Repeated {
		f.mark = 1 << (m.marks % 64) // fields that share a bit by chance only take the slower way
		m.marks++
	}
	if f.Number < mostDense {
		m.dense = append(m.dense, make([]*Field, max(int(f.Number)+1-len(m.dense), 0))...)
		m.dense[f.Number] = f
		return
	}
	if m.sparse == nil {
		m.sparse = map[protowire.Number]*Field{}
	}
	m.sparse[f.Number] = f
}

// kinds spells the fields as forms does.
func (m *Message) kinds() string {
	kinds := make([]string, len(m.Fields))
	for i, f := range m.Fields {
		if int(f.Number) != i+1 {
			return "others"
		}
		if kinds[i] = f.Kind.String(); f.Repeated {
			kinds[i] = "[]" + kinds[i]
		}
	}
	return strings.Join(kinds, " ")
}

func (b *builder) field(d protoreflect.FieldDescriptor) *Field {
	f := &Field{
		ID: len(b.Fields), Name: string(d.Name()), Alias: d.JSONName(), Number: d.Number(), Kind: d.Kind(), Wire: wireType(d.Kind()),
		Repeated: d.Cardinality() == protoreflect.Repeated, Map: d.IsMap(), Presence: d.HasPresence(),
	}
	b.Fields = append(b.Fields, f)
	if d.IsExtension() {
		f.Name = "[" + string(d.FullName()) + "]"
	}
	if d.Message() != nil {
		f.Message = b.message(d.Message())
	}
	if d.Enum() != nil {
		f.Enum = b.enum(d.Enum())
	}
	// Editions say so for each field, and the descriptors that know of them tell it by this method.
	edition, tells := d.(interface{ EnforceUTF8() bool })
	f.UTF8 = f.Kind == protoreflect.StringKind && (d.Syntax() == protoreflect.Proto3 || tells && edition.EnforceUTF8())
	return f
}

func (b *builder) enum(d protoreflect.EnumDescriptor) *Enum {
	if b.enums[d.FullName()] == nil {
		e := &Enum{Null: d.FullName() == "google.protobuf.NullValue", names: map[int32]string{}}
		for i := d.Values().Len() - 1; i >= 0; i-- {
			e.names[int32(d.Values().Get(i).Number())] = string(d.Values().Get(i).Name())
		}
		for n := range int32(len(e.names)) {
			e.first = append(e.first, e.names[n])
		}
		b.enums[d.FullName()] = e
	}
	return b.enums[d.FullName()]
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	case protoreflect.FloatKind, protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind:
		return protowire.Fixed32Type
	case protoreflect.DoubleKind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		return protowire.Fixed64Type
	default:
		return protowire.VarintType
	}
}
