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
// It may import only from lower rows, and from within its own entry.
var layers = [][]string{
	{"cmd", "examples", "e2e"},
	{"broker"},
	{"reflection", "durable", "view", "federation", "odn", "market"},
	{"internal/node"},
	{"internal/door"},
	{"internal/cluster"},
	{"internal/sorter", "internal/access", "internal/mesh", "internal/ledger", "internal/seen"},
	{"internal/natsd", "internal/wire/operator", "interceptors"},
	{"client", "hierarchy", "negotiation"},
	{"interceptors/migration", "internal/stream", "internal/object/remote"},
	{"internal/wire"},
	{"internal/object", "internal/records", "internal/region", "internal/courier"},
	{"filter"},
	{"internal/loop", "internal/spelling", "internal/version"},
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
	for _, p := range source(t) {
		row, entry := layerOf(t, name(p))
		for path := range p.Imports {
			imported, ours := strings.CutPrefix(path, module)
			if !ours {
				continue
			}
			if itsRow, itsEntry := layerOf(t, imported); itsRow < row {
				t.Errorf("%s imports %s, which is above it in the table of packages", name(p), imported)
			} else if itsRow == row && itsEntry != entry {
				t.Errorf("%s imports %s, which is beside it in the table of packages", name(p), imported)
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
		"filter", "hierarchy", "negotiation", "interceptors/migration", "reflection", "odn/internal/routing", "federation/internal/core",
		"market/internal/board", "market/internal/circle", "market/internal/auction", "market/internal/mql", "market/internal/catalogue",
		"market/internal/value", "market/internal/rowset", "market/internal/cover", "view/internal/table", "durable/internal/dispatch",
		"filter/internal/boxes", "filter/internal/geo", "filter/internal/jsonscan", "filter/internal/xmldoc", "internal/region",
		"filter/internal/binscan", "filter/internal/protoscan", "filter/internal/unpack",
	}
	// edge is the files of reflection that are no policy: its service, and the guard around a program's own policy, which may hang.
	edge   = regexp.MustCompile(`/reflection/(service\w*|slot|guard)\.go$`)
	impure = regexp.MustCompile(`^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTicker|NewTimer)$|Group\)\.Go$|/wire\.Call$`)
)

func isIO(path string) bool {
	return slices.Contains([]string{"net", "net/http", "os", "os/exec", "syscall"}, path) || strings.Contains(path, "/nats-io/")
}

func TestPurePackagesHaveNoSocketsGoroutinesOrClock(t *testing.T) {
	for _, wanted := range pure {
		p := sourceOf(t, wanted)
		report := func(node ast.Node, fault string) {
			if at := p.Fset.Position(node.Pos()); !edge.MatchString(filepath.ToSlash(at.Filename)) {
				t.Errorf("%s %s", at, fault)
			}
		}
		for _, spec := range nodes[*ast.ImportSpec](p) {
			if isIO(strings.Trim(spec.Path.Value, `"`)) {
				report(spec, "imports "+spec.Path.Value)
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

func TestTheKernelHasFewFolders(t *testing.T) {
	kernel, _ := filepath.Glob("../internal/*")
	private, _ := filepath.Glob("../broker/internal/*")
	if count := len(kernel) + len(private); count == 0 || count > 20 {
		t.Errorf("internal and broker/internal have %d folders, and may have 20", count)
	}
}

// Each of these has one home, so that no second copy of its rules can grow elsewhere.
func TestEachMechanismIsUsedOnlyWhereItIsWrapped(t *testing.T) {
	for _, p := range source(t) {
		for id, object := range p.TypesInfo.Uses {
			if object.Pkg() == nil {
				continue
			}
			var homes []string
			switch path := object.Pkg().Path(); {
			case strings.Contains(path, "/nats-server/"):
				homes = []string{"internal/natsd"}
			case path == "time" && object.Name() == "ParseDuration", strings.HasSuffix(path, "/pflag") && strings.HasPrefix(object.Name(), "Duration"):
				homes = []string{"internal/wire"} // ParseLength, which knows days
			case path == module+"filter" && object.Name() == "NewMatcher":
				homes = []string{"internal/sorter", "hierarchy"} // the tree reads fields, and has no filters
			}
			if homes != nil && !slices.Contains(homes, name(p)) {
				t.Errorf("%s uses %s, which belongs in %s", p.Fset.Position(id.Pos()), object.Name(), homes[0])
			}
		}
		for e := range p.TypesInfo.Types {
			if _, literal := e.(*ast.BasicLit); literal && strings.Contains(text(p, e), "Nats-Batch-") && name(p) != "internal/stream" {
				t.Errorf("%s writes a batch by hand; use stream.Writer", p.Fset.Position(e.Pos()))
			}
		}
	}
}
