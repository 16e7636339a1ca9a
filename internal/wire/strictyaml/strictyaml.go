// Package strictyaml decodes the YAML that people write into the structs of a config.
package strictyaml

import (
	"bytes"
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A Decoder refuses unknown keys, and reads each time.Duration with wire.ParseLength, where YAML alone knows no days.
type Decoder struct{ yaml *yaml.Decoder }

// NewDecoder returns a decoder of the documents in text.
func NewDecoder(text []byte) Decoder {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	return Decoder{decoder}
}

// Decode reads the next document. After the last it returns io.EOF.
func (d Decoder) Decode(into any) error { return d.yaml.Decode(&document{into}) }

type document struct{ into any }

// UnmarshalYAML has the older of the library's two forms, as only that keeps the check for unknown keys.
func (d *document) UnmarshalYAML(decode func(any) error) error {
	var root tree
	if err := decode(&root); err != nil {
		return err
	}
	if _, err := respell(root.Node, reflect.TypeOf(d.into), map[visit]bool{}); err != nil {
		return err
	}
	return decode(d.into)
}

type tree struct{ *yaml.Node }

// UnmarshalYAML implements yaml.Unmarshaler.
func (t *tree) UnmarshalYAML(n *yaml.Node) error {
	t.Node = n
	return nil
}

// A visit is made once, however many aliases lead to it.
type visit struct {
	node *yaml.Node
	into reflect.Type
}

// respell returns n with each length of time in Go's spelling, given the type that it will be decoded into.
func respell(n *yaml.Node, into reflect.Type, visited map[visit]bool) (_ *yaml.Node, err error) {
	for into.Kind() == reflect.Pointer {
		into = into.Elem()
	}
	value := cmp.Or(n.Alias, n)
	if into == reflect.TypeFor[time.Duration]() && value.Kind == yaml.ScalarNode && value.Tag != "!!null" {
		length, err := wire.ParseLength(value.Value)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", n.Line, err)
		}
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: length.String(), Line: n.Line}, nil
	}
	if visited[visit{value, into}] {
		return n, nil
	}
	visited[visit{value, into}] = true
	for i, child := range value.Content {
		var part reflect.Type
		switch {
		case value.Kind == yaml.SequenceNode && into.Kind() == reflect.Slice:
			part = into.Elem()
		case value.Kind == yaml.SequenceNode || i%2 == 1 && value.Content[i-1].Tag == "!!merge":
			part = into
		case i%2 == 1:
			part = member(into, value.Content[i-1].Value)
		}
		if part != nil {
			if value.Content[i], err = respell(child, part, visited); err != nil {
				return nil, err
			}
		}
	}
	return n, nil
}

// member returns the type of what a key holds in a map or a struct, or nil.
func member(of reflect.Type, key string) reflect.Type {
	if of.Kind() == reflect.Map {
		return of.Elem()
	}
	if of.Kind() != reflect.Struct {
		return nil
	}
	for field := range of.Fields() {
		tag := strings.Split(field.Tag.Get("yaml"), ",")
		if slices.Contains(tag[1:], "inline") {
			if inner := member(field.Type, key); inner != nil {
				return inner
			}
		} else if field.IsExported() && cmp.Or(tag[0], strings.ToLower(field.Name)) == key {
			return field.Type
		}
	}
	return nil
}
