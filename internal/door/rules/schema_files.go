package rules

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func compile(path string) (*jsonschema.Schema, error) {
	if path == "" {
		return nil, errors.New("name its file")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("find the schema: %w", err)
	}
	document, err := readSchema(path)
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	compiler.UseLoader(folder(filepath.Dir(path)))
	location := strings.ReplaceAll(path, "#", "%23")
	if err := compiler.AddResource(location, document); err != nil {
		return nil, fmt.Errorf("the schema %s: %w", path, err)
	}
	schema, err := compiler.Compile(location)
	if err != nil {
		return nil, fmt.Errorf("the schema %s is wrong: %w", path, err)
	}
	return schema, nil
}

func readSchema(path string) (any, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the schema: %w", err)
	}
	defer file.Close()
	document, err := jsonschema.UnmarshalJSON(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, fmt.Errorf("the schema %s is not JSON: %w", path, err)
	}
	return document, nil
}

// A folder is where a schema lies, and is all that its references can reach beside other files. Nothing is ever fetched.
type folder string

// Load implements jsonschema.URLLoader.
func (f folder) Load(url string) (any, error) {
	if strings.HasPrefix(url, "file:///") {
		path, err := jsonschema.FileLoader{}.ToFile(url)
		if err != nil {
			return nil, err //nolint:wrapcheck // the compiler says what it was loading
		}
		return readSchema(path)
	}
	entries, _ := os.ReadDir(string(f)) // a folder that cannot be listed has no such schema
	for _, entry := range entries {
		if strings.EqualFold(filepath.Ext(entry.Name()), ".json") {
			document, _ := readSchema(filepath.Join(string(f), entry.Name())) // not every file there need be a schema
			if object, is := document.(map[string]any); is && (object["$id"] == url || object["$id"] == url+"#") {
				return document, nil
			}
		}
	}
	return nil, fmt.Errorf("the broker fetches nothing; put a copy with that $id in %s, or refer to it by a relative path", f)
}
