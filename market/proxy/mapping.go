package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/records"
)

// A Mapping fits a source to the market's common names. It offers nothing by itself. The tags are the keys of its file.
type Mapping struct {
	// Application names the system that the data comes from. Tables of different applications are never joined.
	Application string `yaml:"application"`
	// Tables are by their names in the source.
	Tables map[string]TableMapping `yaml:"tables"`
	// Words are user words, which hold for as long as the offer stands.
	Words []client.MarketEntry `yaml:"words"`
}

// A TableMapping names columns as the source does.
type TableMapping struct {
	// Name is the common name of the table, and Subject that of a group of tables.
	Name    string `yaml:"name"`
	Subject string `yaml:"subject"`
	// Columns gives common names.
	Columns map[string]string `yaml:"columns"`
	// Key and References (to TABLE.COLUMN) declare what the source does not.
	Key        []string          `yaml:"key"`
	References map[string]string `yaml:"references"`
	// Where limits the rows offered, by conditions in MQL.
	Where string `yaml:"where"`
	// Values lists columns whose every value is published as a word, so that plain language can filter on it.
	Values []string `yaml:"values"`
	// CSV overrides what is guessed about a file in a folder.
	CSV CSVOptions `yaml:"csv"`
}

// CSVOptions have the names and meanings of the flags of coppice pub.
type CSVOptions struct {
	Encoding   string            `yaml:"encoding"`
	Delimiter  string            `yaml:"delimiter"`
	Decimal    string            `yaml:"decimal"`
	HeaderLine int               `yaml:"header-line"`
	SkipLines  []int             `yaml:"skip-lines"`
	Columns    []string          `yaml:"columns"`
	Types      map[string]string `yaml:"type"`
	Nulls      []string          `yaml:"nulls"` // YAML has its own meaning for "null".
	NoQuotes   bool              `yaml:"no-quotes"`
	Backslash  bool              `yaml:"backslash"`
	Trim       bool              `yaml:"trim"`
	Ragged     bool              `yaml:"ragged"`
}

func (o CSVOptions) options() records.Options {
	types := map[string]records.Type{}
	for name, kind := range o.Types {
		types[name] = records.Type(kind)
	}
	return records.Options{
		Encoding: o.Encoding, Delimiter: o.Delimiter, Decimal: o.Decimal, HeaderLine: o.HeaderLine, SkipLines: o.SkipLines,
		Columns: o.Columns, Types: types, Nulls: o.Nulls, NoQuotes: o.NoQuotes, Backslash: o.Backslash, Trim: o.Trim, Ragged: o.Ragged,
	}
}

// table returns the mapping of a table, whatever the case of its name.
func (m Mapping) table(name string) TableMapping {
	key, _ := named(slices.Sorted(maps.Keys(m.Tables)), name, func(key string) string { return key })
	return m.Tables[key]
}

var unknownKey = regexp.MustCompile(`field (.+) not found in type \S+`)

// LoadMapping reads a mapping file, in YAML.
func LoadMapping(path string) (Mapping, error) {
	var mapping Mapping
	text, err := os.ReadFile(path)
	if err != nil {
		return mapping, fmt.Errorf("read the mapping: %w", err)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&mapping); err != nil && !errors.Is(err, io.EOF) {
		return mapping, fmt.Errorf("%s: %s", path, unknownKey.ReplaceAllString(err.Error(), "a mapping has no key $1"))
	}
	if !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return mapping, fmt.Errorf("%s holds more than one YAML document; merge them", path)
	}
	return mapping, nil
}
