package compat

import (
	"go/ast"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
	"golang.org/x/tools/go/types/typeutil"
)

// layers is the table in docs/architecture.md. A package lies in the row that names it, or else the nearest folder above it.
var layers = [][]string{
	{"cmd", "examples", "e2e"},
	{"broker"},
	{"reflection", "federation", "odn", "market"},
	{"internal/mount", "internal/part", "internal/api"},
	{"internal/sorter", "internal/chane"},
	{"interceptors"},
	{"client", "hierarchy", "negotiation"},
	{"internal"},
	{"filter"},
	{"internal/spelling"},
}

// layerOf returns a package's row, and the entry there that it falls under.
func layerOf(t *testing.T, path string) (row int, entry string) {
	for entry = path; ; {
		if row := slices.IndexFunc(layers, func(entries []string) bool { return slices.Contains(entries, entry) }); row >= 0 {
			return row, entry
		}
		slash := strings.LastIndexByte(entry, '/')
		if slash < 0 {
			t.Fatalf("%s is in no row of the table of packages; add it here and in docs/architecture.md", path)
		}
		entry = entry[:slash]
	}
}

func TestImportsRunDownTheTable(t *testing.T) {
	parts, _ := layerOf(t, "reflection")
	for _, p := range source(t) {
		row, entry := layerOf(t, name(p))
		for path := range p.Imports {
			imported, ours := strings.CutPrefix(path, module)
			if !ours {
				continue
			}
			if itsRow, itsEntry := layerOf(t, imported); itsRow < row {
				t.Errorf("%s imports %s, which is above it in the table of packages", name(p), imported)
			} else if row == parts && itsRow == parts && itsEntry != entry {
				t.Errorf("%s imports %s, but the broker's parts must not import one another", name(p), imported)
			}
		}
	}
}

// reach returns all that a package imports, directly or through the module's own packages, each with an importer.
func reach(t *testing.T, start *packages.Package) map[string]string {
	by := map[string]string{}
	for queue := []*packages.Package{start}; len(queue) > 0; queue = queue[1:] {
		for _, path := range slices.Sorted(maps.Keys(queue[0].Imports)) {
			if by[path] != "" {
				continue
			}
			by[path] = name(queue[0])
			if own, ours := strings.CutPrefix(path, module); ours {
				queue = append(queue, sourceOf(t, own))
			}
		}
	}
	return by
}

func TestClientsDoNotImportTheServer(t *testing.T) {
	for _, client := range []string{"client", "interceptors", "market/proxy"} {
		for path, importer := range reach(t, sourceOf(t, client)) {
			if strings.Contains(path, "/nats-server/") {
				t.Errorf("%s depends on %s, through %s", client, path, importer)
			}
		}
	}
}

var (
	pure = []string{
		"filter", "hierarchy", "negotiation", "internal/migrate", "reflection", "odn/internal/routing",
		"market/internal/board", "market/internal/circle", "market/internal/auction", "market/internal/mql", "market/internal/catalogue",
		"filter/internal/boxes", "filter/internal/jsonscan", "filter/internal/xmldoc", "internal/region",
	}
	impure = regexp.MustCompile(`^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTicker|NewTimer)$|Group\)\.Go$|/wire\.Call$`)
)

func isIO(path string) bool {
	return slices.Contains([]string{"net", "net/http", "os", "os/exec", "syscall"}, path) || strings.Contains(path, "/nats-io/")
}

func TestPurePackagesHaveNoSocketsGoroutinesOrClock(t *testing.T) {
	for _, wanted := range pure {
		p := sourceOf(t, wanted)
		for path := range p.Imports {
			if isIO(path) {
				t.Errorf("%s imports %s", wanted, path)
			}
		}
		report := func(node ast.Node, fault string) {
			// These files are not policies, but the engine's guard around a program's own, which may hang.
			if at := p.Fset.Position(node.Pos()); wanted != "reflection" || !slices.Contains([]string{"slot.go", "guard.go"}, filepath.Base(at.Filename)) {
				t.Errorf("%s %s", at, fault)
			}
		}
		for _, statement := range nodes[*ast.GoStmt](p) {
			report(statement, "starts a goroutine")
		}
		for _, call := range nodes[*ast.CallExpr](p) {
			if f := typeutil.StaticCallee(p.TypesInfo, call); f != nil && impure.MatchString(f.FullName()) {
				report(call, "calls "+f.FullName())
			}
		}
	}
}
