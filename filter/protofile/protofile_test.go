package protofile

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/coppice-mq/coppice/internal/testkit"
)

func write(t *testing.T, files map[string]string) {
	t.Helper()
	for name, text := range files {
		testkit.Must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		testkit.Must(t, os.WriteFile(name, []byte(text), 0o600))
	}
}

func utf16LE(text string) (out string) {
	for _, r := range "\ufeff" + text {
		out += string([]byte{byte(r), byte(r >> 8)})
	}
	return out
}

const (
	money = `syntax = "proto3"; package common; message Money { int64 cents = 1; }`
	order = `syntax = "proto3"; package shop; import "common/money.proto"; import "google/protobuf/timestamp.proto";
		message Order { common.Money total = 1; google.protobuf.Timestamp at = 2; map<string, int32> counts = 3; optional int32 floor = 4; }`
)

func TestTypesLoadHoweverTheirFilesAreNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, map[string]string{
		"protos/common/money.proto": money, "protos/shop/v1/order.proto": order, "protos/.cache/copy.proto": money,
		"protos/google/protobuf/timestamp.proto": "a copy that is never read",
		"apart/order.proto":                      "\ufeff// caf\xe9\r\n" + strings.ReplaceAll(order, "; ", ";\r\n"), "wide/Order.PROTO": utf16LE(order),
	})
	files, err := Load([]string{"protos"}, nil)
	testkit.Must(t, err)
	want, file := Digests(files), messages(files)["shop.Order"].ParentFile()
	if got := slices.Sorted(maps.Keys(want)); !slices.Equal(got, []string{"common", "shop"}) {
		t.Fatalf("the packages are %q", got)
	}
	encode := func(file protoreflect.FileDescriptor, from int) string {
		set := Set(file)
		set.File = set.GetFile()[from:]
		data, err := proto.Marshal(set)
		testkit.Must(t, err)
		return string(data)
	}
	write(t, map[string]string{"all.binpb": encode(file, 0), "money.desc": encode(messages(files)["common.Money"].ParentFile(), 0), "lacking.pb": encode(file, 2)})
	for _, c := range [][2][]string{
		{{"protos/shop/v1/order.proto"}},
		{{"protos/common/money.proto", "./protos/shop/v1/order.proto", "protos/shop"}},
		{{"apart/order.proto"}, {"protos"}},
		{{"wide/Order.PROTO", "protos/common"}, {"protos"}},
		{{"all.binpb", "money.desc"}},
		{{"lacking.pb", "money.desc"}},
	} {
		if files, err := Load(c[0], c[1]); err != nil || !maps.Equal(Digests(files), want) {
			t.Errorf("%q: got %v, %v; want %v", c, Digests(files), err, want)
		}
	}
	write(t, map[string]string{
		"broken.proto": "syntax = \"proto3\";\nmessage A { int32 a = 1 }", "unlinked.proto": "syntax = \"proto3\";\n\nmessage A { B b = 1; }",
		"loop.proto": `import "loop.proto";`, "order.txt": order, "empty/readme": "",
	})
	for path, want := range map[string]string{
		"apart/order.proto": "imports common/money.proto, which is not in its folder", "lacking.pb": "--include_imports", "broken.proto": "broken.proto:2:",
		"unlinked.proto": "unlinked.proto:3:", "loop.proto": "cycle", "order.txt": "is not a descriptor set", "empty": "has no .proto file", "gone.proto": "gone.proto",
	} {
		if _, err := Load([]string{path}, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestDigestsDifferOnlyWhereFiltersCanTell(t *testing.T) {
	t.Chdir(t.TempDir())
	digests := func(body string) map[string]string {
		write(t, map[string]string{"a.proto": `syntax = "proto3"; package a.v1; ` + body})
		files, err := Load([]string{"a.proto"}, nil)
		testkit.Must(t, err)
		return Digests(files)
	}
	own := digests(`message M { int32 x = 1; E e = 2; } enum E { A = 0; }`)
	for body, want := range map[string]string{
		`option go_package = "p"; enum E { A = 0; } /* why */ message M { E e = 2; int32 x = 1; }`: "[]",
		`message M { int32 x = 1; E e = 2; } enum E { B = 0; }`:                                    "[here and there have different versions of the Protobuf types of package a.v1]",
		``: "[there lacks the Protobuf types of package a.v1, which here has]",
	} {
		if got := fmt.Sprint(Differences("here", own, "there", digests(body))); got != want {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
	if in, found := PackageOf(own, "x/a.v1.M.Inner"); in != "a.v1" || !found {
		t.Errorf("the package is %q", in)
	}
}
