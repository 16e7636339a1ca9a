package protofile

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/coppice-mq/coppice/filter/internal/protoscan"
	"github.com/coppice-mq/coppice/internal/spelling"
)

// messages returns the types of files by name, but for those that come with Protobuf. files may be nil.
func messages(files *protoregistry.Files) map[string]protoreflect.MessageDescriptor {
	all := map[string]protoreflect.MessageDescriptor{}
	var add func(protoreflect.MessageDescriptors)
	add = func(list protoreflect.MessageDescriptors) {
		for i := range list.Len() {
			all[string(list.Get(i).FullName())] = list.Get(i)
			add(list.Get(i).Messages())
		}
	}
	files.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		if !isStandard(file.Path()) {
			add(file.Messages())
		}
		return true
	})
	return all
}

// NotFound returns the error for a type that files lack, with what may have been meant.
func NotFound(files *protoregistry.Files, name string) error {
	const mostListed = 5
	all := messages(files)
	maps.DeleteFunc(all, func(_ string, m protoreflect.MessageDescriptor) bool { return m.IsMapEntry() })
	names := slices.Sorted(maps.Keys(all))
	if len(names) == 0 {
		return fmt.Errorf("there is no Protobuf type %.200s; give its .proto file with --proto", name)
	}
	short := name[strings.LastIndexByte(name, '.')+1:]
	for _, known := range names {
		if strings.EqualFold(string(all[known].Name()), short) || len(name) < 200 && spelling.Distance(name, known) <= 2 {
			return fmt.Errorf("there is no Protobuf type %.200s; did you mean %s?", name, known) //nolint:staticcheck // a question
		}
	}
	if len(names) > mostListed {
		names = append(names[:mostListed], fmt.Sprintf("and %d more", len(names)-mostListed))
	}
	return fmt.Errorf("there is no Protobuf type %.200s; give its .proto file with --proto, which so far has %s", name, strings.Join(names, ", "))
}

// Digests returns one for each package, which changes with all that filters can tell of its types: not with comments,
// options, or how they are spread over files.
func Digests(files *protoregistry.Files) map[string]string {
	all, layouts := messages(files), map[string][]byte{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		lines := make([]string, all[name].Fields().Len())
		for i := range lines {
			lines[i] = layout(all[name].Fields().Get(i))
		}
		slices.Sort(lines)
		in := string(all[name].ParentFile().Package())
		layouts[in] = fmt.Appendln(layouts[in], name, lines)
	}
	digests := map[string]string{}
	for in, text := range layouts {
		sum := sha256.Sum256(text)
		digests[in] = hex.EncodeToString(sum[:4])
	}
	return digests
}

func layout(f protoreflect.FieldDescriptor) string {
	text := fmt.Appendln(nil, f.Number(), f.Name(), f.JSONName(), f.Kind(), f.IsList(), f.HasPresence())
	if f.Message() != nil {
		text = fmt.Appendln(text, f.Message().FullName())
	}
	for i := 0; f.Enum() != nil && i < f.Enum().Values().Len(); i++ {
		value := f.Enum().Values().Get(i)
		text = fmt.Appendln(text, value.Number(), value.Name())
	}
	return string(text)
}

// PackageOf returns the package among digests in which a type would lie, if there is one.
func PackageOf(digests map[string]string, name string) (string, bool) {
	for name = protoscan.FullName(name); name != ""; {
		if name = name[:max(strings.LastIndexByte(name, '.'), 0)]; digests[name] != "" {
			return name, true
		}
	}
	return "", false
}

// Differences says, for each package whose digests differ, how two brokers' types do. here and there name the brokers.
func Differences(here string, own map[string]string, there string, theirs map[string]string) []string {
	both := map[string]string{}
	maps.Copy(both, own)
	maps.Copy(both, theirs)
	var differences []string
	for _, in := range slices.Sorted(maps.Keys(both)) {
		types := "the Protobuf types of package " + in
		if in == "" {
			types = "the Protobuf types that are in no package"
		}
		switch {
		case theirs[in] == "":
			differences = append(differences, fmt.Sprintf("%s lacks %s, which %s has", there, types, here))
		case own[in] == "":
			differences = append(differences, fmt.Sprintf("%s lacks %s, which %s has", here, types, there))
		case own[in] != theirs[in]:
			differences = append(differences, fmt.Sprintf("%s and %s have different versions of %s", here, there, types))
		}
	}
	return differences
}
