// Package protofile loads Protobuf types from .proto files and descriptor sets, for filter.Types.
package protofile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// wellKnown are always loaded, since an Any may hold one that no file imports.
var wellKnown = []string{"any", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers"}

const standardFolder = "google/protobuf/"

// Load returns the types of paths, each a .proto file, a folder of them, or a descriptor set. An import is sought in the
// descriptor sets, in importPaths, in the importing file's folder and those above it, and beside the other paths.
// With no paths there are no types.
func Load(paths, importPaths []string) (*protoregistry.Files, error) {
	if len(paths) == 0 {
		return new(protoregistry.Files), nil
	}
	l := loader{importPaths: importPaths, files: map[string]protocompile.SearchResult{}, names: map[string]string{}}
	var sources []string
	for _, path := range paths {
		found, err := l.gather(path)
		if err != nil {
			return nil, err
		}
		sources = append(sources, found...)
	}
	for _, path := range sources {
		if _, err := l.parse(path, filepath.Base(path)); err != nil {
			return nil, err
		}
	}
	return l.link()
}

type loader struct {
	importPaths, beside []string
	// files are by the names under which they are linked, and names has those of the source files by their real paths.
	files map[string]protocompile.SearchResult
	names map[string]string
}

// gather takes in a descriptor set, or returns the source files that path stands for.
func (l *loader) gather(path string) (sources []string, err error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("read the Protobuf types: %w", err)
	case !info.IsDir() && isSource(path):
		l.beside = append(l.beside, filepath.Dir(path))
		return []string{path}, nil
	case !info.IsDir():
		return nil, l.addSet(path)
	}
	l.beside = append(l.beside, path)
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name != "." && strings.HasPrefix(entry.Name(), ".") && entry.IsDir():
			return fs.SkipDir
		case !entry.IsDir() && isSource(name) && !strings.HasPrefix(entry.Name(), ".") && !isStandard(name):
			sources = append(sources, filepath.Join(path, name))
		}
		return nil
	})
	if err == nil && len(sources) == 0 {
		err = fmt.Errorf("the folder %s has no .proto file", path)
	}
	return sources, err
}

func isSource(path string) bool { return strings.EqualFold(filepath.Ext(path), ".proto") }

// isStandard reports whether a path ends in the name of a file that comes with Protobuf, of which projects often keep a copy.
func isStandard(path string) bool {
	at := strings.LastIndex(path, standardFolder)
	if at < 0 {
		return false
	}
	_, err := protocompile.WithStandardImports(protocompile.CompositeResolver{}).FindFileByPath(path[at:])
	return err == nil
}

func (l *loader) addSet(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("read the Protobuf types: %w", err)
	}
	var set descriptorpb.FileDescriptorSet
	nameless := func(f *descriptorpb.FileDescriptorProto) bool { return f.GetName() == "" }
	if proto.Unmarshal(data, &set) != nil || len(set.GetFile()) == 0 || slices.ContainsFunc(set.GetFile(), nameless) {
		return fmt.Errorf("%s is not a descriptor set; give a file whose name ends in .proto, or what protoc --include_imports -o FILE writes", path)
	}
	for _, file := range set.GetFile() {
		file.SourceCodeInfo = nil
		if earlier, has := l.files[file.GetName()]; has && !proto.Equal(earlier.Proto, file) {
			return fmt.Errorf("%s and an earlier descriptor set have different versions of %s; give only one", path, file.GetName())
		} else if !isStandard(file.GetName()) {
			l.files[file.GetName()] = protocompile.SearchResult{Proto: file}
		}
	}
	return nil
}

func (l *loader) link() (*protoregistry.Files, error) {
	names := slices.Sorted(maps.Keys(l.files))
	for _, name := range wellKnown {
		names = append(names, standardFolder+name+".proto")
	}
	compiler := protocompile.Compiler{MaxParallelism: 1, Resolver: protocompile.WithStandardImports(protocompile.ResolverFunc(
		func(name string) (protocompile.SearchResult, error) {
			if file, has := l.files[name]; has {
				return file, nil
			}
			return protocompile.SearchResult{}, fmt.Errorf("a descriptor set lacks %s, which it imports; write it with --include_imports", name)
		}))}
	linked, err := compiler.Compile(context.Background(), names...)
	if err != nil {
		return nil, fmt.Errorf("the Protobuf types are wrong: %w", err)
	}
	files := make([]protoreflect.FileDescriptor, len(linked))
	for i, file := range linked {
		files[i] = file
	}
	return fromSet(Set(files...))
}

// Set returns a descriptor set of files and all that they import.
func Set(files ...protoreflect.FileDescriptor) *descriptorpb.FileDescriptorSet {
	set, added := new(descriptorpb.FileDescriptorSet), map[string]bool{}
	var add func(protoreflect.FileDescriptor)
	add = func(file protoreflect.FileDescriptor) {
		if added[file.Path()] {
			return
		}
		added[file.Path()] = true
		for i := range file.Imports().Len() {
			add(file.Imports().Get(i).FileDescriptor)
		}
		set.File = append(set.File, protodesc.ToFileDescriptorProto(file))
	}
	for _, file := range files {
		add(file)
	}
	return set
}

// Same reports whether a and b hold the same files, unchanged. Either may be nil.
func Same(a, b *protoregistry.Files) bool {
	same := a.NumFiles() == b.NumFiles()
	a.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		other, err := b.FindFileByPath(file.Path())
		same = same && err == nil && proto.Equal(protodesc.ToFileDescriptorProto(file), protodesc.ToFileDescriptorProto(other))
		return same
	})
	return same
}

// Parse returns the types of an encoded descriptor set that has all its imports.
func Parse(data []byte) (*protoregistry.Files, error) {
	var set descriptorpb.FileDescriptorSet
	if proto.Unmarshal(data, &set) != nil {
		return nil, errors.New("the descriptor set is broken")
	}
	return fromSet(&set)
}

func fromSet(set *descriptorpb.FileDescriptorSet) (*protoregistry.Files, error) {
	files, err := protodesc.NewFiles(set)
	if err != nil {
		return nil, fmt.Errorf("the Protobuf types are wrong: %w", err)
	}
	return files, nil
}
