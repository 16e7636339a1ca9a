package filter_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/coppice-mq/coppice/filter"
)

// A protoOracle says what a filter should find in a message that Protobuf's own library has read. It gives what
// encoding/json would, with each number as a filter.Value.
type protoOracle struct {
	types *filter.Types
	// err is set if an Any holds something broken.
	err error
	// confounded says that the library has failed, so that there is no knowing what is right.
	confounded bool
}

func (o *protoOracle) unmarshal(d protoreflect.MessageDescriptor, data []byte) (m *dynamicpb.Message, err error) {
	m = dynamicpb.NewMessage(d)
	defer func() {
		// The library panics if a map's entry has its key again with the wrong wire type.
		o.confounded = recover() != nil || o.confounded
	}()
	return m, proto.UnmarshalOptions{AllowPartial: true, Resolver: dynamicpb.NewTypes(o.types.Files())}.Unmarshal(data, m)
}

func (o *protoOracle) message(m protoreflect.Message) any {
	fields := m.Descriptor().Fields()
	switch name, _ := strings.CutPrefix(string(m.Descriptor().FullName()), "google.protobuf."); {
	case name == "Any":
		return o.any(m.Get(fields.Get(0)).String(), m.Get(fields.Get(1)).Bytes())
	case name == "Timestamp" || name == "Duration" || name == "FieldMask":
		text, err := protojson.Marshal(m.Interface())
		if err != nil {
			return unspecified{}
		}
		return decode(string(text))
	case name == "Value":
		if set := m.WhichOneof(m.Descriptor().Oneofs().Get(0)); set != nil {
			return o.field(set, m.Get(set))
		}
		return nil
	case name != string(m.Descriptor().FullName()) && (name == "Struct" || strings.HasSuffix(name, "Value")):
		return o.field(fields.Get(0), m.Get(fields.Get(0)))
	}
	object := map[string]any{}
	for i := range fields.Len() {
		if f := fields.Get(i); !f.HasPresence() || m.Has(f) {
			object[string(f.Name())] = o.field(f, m.Get(f))
		}
	}
	m.Range(func(f protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		if f.IsExtension() {
			object[f.JSONName()] = o.field(f, v)
		}
		return true
	})
	return object
}

// unspecified stands for a value that Protobuf's JSON mapping refuses.
type unspecified struct{}

func (o *protoOracle) any(url string, data []byte) any {
	d := o.types.Find(url)
	if d == nil && url == "" && len(data) == 0 {
		return map[string]any{}
	} else if d == nil {
		return map[string]any{"@type": url, "value": base64.StdEncoding.EncodeToString(data)}
	}
	inner, err := o.unmarshal(d, data)
	o.err = errors.Join(o.err, err)
	object, plain := o.message(inner).(map[string]any)
	if name := d.FullName(); !plain || name == "google.protobuf.Any" || name == "google.protobuf.Struct" || name == "google.protobuf.Value" {
		object = map[string]any{"value": o.message(inner)}
	}
	object["@type"] = url
	return object
}

func (o *protoOracle) field(f protoreflect.FieldDescriptor, v protoreflect.Value) any {
	switch {
	case f.IsMap():
		object := map[string]any{}
		v.Map().Range(func(key protoreflect.MapKey, v protoreflect.Value) bool {
			object[key.String()] = o.single(f.MapValue(), v)
			return true
		})
		return object
	case f.IsList():
		items := []any{}
		for i := range v.List().Len() {
			items = append(items, o.single(f, v.List().Get(i)))
		}
		return items
	}
	return o.single(f, v)
}

func (o *protoOracle) single(f protoreflect.FieldDescriptor, v protoreflect.Value) any {
	switch x := v.Interface().(type) {
	case protoreflect.Message:
		return o.message(x)
	case protoreflect.EnumNumber:
		if f.Enum().FullName() == "google.protobuf.NullValue" {
			return nil
		} else if name := f.Enum().Values().ByNumber(x); name != nil {
			return string(name.Name())
		}
		return filter.IntValue(int64(x))
	case float32:
		short, _ := strconv.ParseFloat(strconv.FormatFloat(float64(x), 'g', -1, 32), 64)
		return floatOrNil(short)
	default:
		return scalar(x)
	}
}

func floatOrNil(f float64) any {
	if math.IsNaN(f) {
		return nil
	}
	return filter.FloatValue(f)
}

// scalar converts what a library has decoded.
func scalar(v any) any {
	switch v := v.(type) {
	case float64:
		return floatOrNil(v)
	case int32, int64, uint32, uint64:
		return scalar(json.Number(fmt.Sprint(v)))
	case json.Number:
		if n, err := strconv.ParseInt(string(v), 10, 64); err == nil {
			return filter.IntValue(n)
		} else if n, err := strconv.ParseUint(string(v), 10, 64); err == nil {
			return filter.UintValue(n)
		}
		f, _ := v.Float64()
		return filter.FloatValue(f)
	case []byte:
		return base64.StdEncoding.EncodeToString(v)
	case string:
		return string([]rune(v))
	}
	return v
}

// differs returns the path at which decoded JSON is not what an oracle wants, or "".
func differs(got, want any) string {
	switch want := want.(type) {
	case unspecified:
		return ""
	case map[string]any:
		object, ok := got.(map[string]any)
		if !ok || len(object) != len(want) {
			return fmt.Sprintf(": got %.200v, want %.200v", got, want)
		}
		for key, member := range want {
			if _, has := object[key]; !has {
				return "." + key + " is missing"
			} else if at := differs(object[key], member); at != "" {
				return "." + key + at
			}
		}
	case []any:
		items, ok := got.([]any)
		if !ok || len(items) != len(want) {
			return fmt.Sprintf(": got %.200v, want %.200v", got, want)
		}
		for i := range want {
			if at := differs(items[i], want[i]); at != "" {
				return fmt.Sprintf("[%d]%s", i, at)
			}
		}
	default:
		if scalar(got) != scalar(want) {
			return fmt.Sprintf(": got %v, want %v", got, want)
		}
	}
	return ""
}
