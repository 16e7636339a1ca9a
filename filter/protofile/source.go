package protofile

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// parse reads a source file and all that it imports, and returns the name under which it is linked.
//
// Protobuf tells files apart by the names that import them. So that users need not say where those start, each file
// on disk gets one name here, however it is reached, and the imports are rewritten to match.
func (l *loader) parse(path, name string) (string, error) {
	actual, err := filepath.EvalSymlinks(path)
	if err == nil {
		actual, err = filepath.Abs(actual)
	}
	if err != nil {
		return "", fmt.Errorf("read the Protobuf types: %w", err)
	}
	if known := l.names[actual]; known != "" {
		return known, nil
	}
	result, err := parseFile(path)
	if err != nil {
		return "", err
	}
	for l.has(name) {
		name = "other/" + name
	}
	file := result.FileDescriptorProto()
	file.Name, l.names[actual], l.files[name] = &name, name, protocompile.SearchResult{ParseResult: result}
	for i, imported := range file.GetDependency() {
		if l.files[imported].Proto != nil || isStandard(imported) {
			continue
		}
		found, err := l.find(imported, path)
		if err == nil {
			file.Dependency[i], err = l.parse(found, imported)
		}
		if err != nil {
			return "", err
		}
	}
	return name, nil
}

func (l *loader) has(name string) bool {
	_, has := l.files[name]
	return has
}

func parseFile(path string) (parser.Result, error) {
	source, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the Protobuf types: %w", err)
	}
	defer source.Close()
	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse(path, transform.NewReader(source, unicode.BOMOverride(unicode.UTF8.NewDecoder())), handler)
	if err != nil {
		return nil, err //nolint:wrapcheck // it names the file, the line and the fault
	}
	return parser.ResultFromAST(tree, true, handler) //nolint:wrapcheck // likewise
}

func (l *loader) find(imported, importer string) (string, error) {
	folders := slices.Clone(l.importPaths)
	for at, err := filepath.Abs(importer); err == nil && at != filepath.Dir(at); at = filepath.Dir(at) {
		folders = append(folders, filepath.Dir(at))
	}
	for _, folder := range append(folders, l.beside...) {
		path := filepath.Join(folder, filepath.FromSlash(imported))
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s imports %s, which is not in its folder or one above; name the folder that has it with --proto-path, or payloads.proto_path",
		importer, imported)
}
