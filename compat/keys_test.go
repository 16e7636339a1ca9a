package compat

import (
	"cmp"
	"go/types"
	"reflect"
	"slices"
	"strings"
)

// keys lists the keys of a type's encoding, each as a path with the kind of its value.
type keys struct {
	// tag is "json" or "yaml".
	tag   string
	lines []string
	// met holds the named types that have been listed.
	met map[*types.TypeName]bool
}

func newKeys(tag string) *keys { return &keys{tag: tag, met: map[*types.TypeName]bool{}} }

// list adds the value at path, and all beneath it. above holds the types on the way there.
func (k *keys) list(path string, t types.Type, above ...*types.TypeName) {
	t = types.Unalias(t)
	if named, is := t.(*types.Named); is {
		if slices.Contains(above, named.Obj()) {
			k.add(path, "nested")
			return
		}
		above, k.met[named.Obj()] = append(above, named.Obj()), true
		if kind := k.ownEncoding(named); kind != "" {
			k.add(path, kind)
			return
		}
	}
	switch t := t.Underlying().(type) {
	case *types.Pointer:
		k.list(path, t.Elem(), above...)
	case *types.Slice:
		if types.Identical(t.Elem(), types.Typ[types.Byte]) {
			k.add(path, "bytes")
		} else {
			k.list(path+"[]", t.Elem(), above...)
		}
	case *types.Map:
		k.list(join(path, "*"), t.Elem(), above...)
	case *types.Struct:
		k.listFields(path, t, above)
	case *types.Basic:
		k.add(path, basicKind(t))
	default:
		k.add(path, "any")
	}
}

func (k *keys) add(path, kind string) { k.lines = append(k.lines, strings.TrimSpace(path)+" "+kind) }

func (k *keys) listFields(path string, t *types.Struct, above []*types.TypeName) {
	for i := range t.NumFields() {
		field := t.Field(i)
		key, options, _ := strings.Cut(reflect.StructTag(t.Tag(i)).Get(k.tag), ",")
		switch {
		case options == "inline" || k.tag == "json" && field.Embedded() && key == "":
			k.list(path, field.Type(), above...)
		case !field.Exported() || key == "-":
		case k.tag == "yaml":
			k.list(join(path, cmp.Or(key, strings.ToLower(field.Name()))), field.Type(), above...)
		default:
			k.list(join(path, cmp.Or(key, field.Name())), field.Type(), above...)
		}
	}
}

// ownEncoding names a type that has a spelling of its own, such as "duration".
func (k *keys) ownEncoding(t *types.Named) string {
	methods := types.NewMethodSet(types.NewPointer(t))
	switch name := t.Obj().Name(); {
	case name == "RawMessage" || name == "Raw":
		return "any"
	case name == "Duration" || methods.Lookup(nil, "UnmarshalText") != nil || methods.Lookup(nil, "UnmarshalJSON") != nil:
		return strings.ToLower(name)
	}
	return ""
}

func basicKind(t *types.Basic) string {
	switch info := t.Info(); {
	case info&types.IsInteger != 0:
		return "integer"
	case info&types.IsFloat != 0:
		return "number"
	}
	return t.Name()
}

// join adds a key to a path. A path that ends in a space is only a heading.
func join(path, key string) string {
	if strings.HasSuffix(path, " ") {
		return path + key
	}
	return path + "." + key
}
