// Package compat holds the code to its promises: the records of its names, the table of its imports, and the state that
// earlier releases wrote. docs/compatibility.md has the rules.
package compat

import (
	"errors"
	"go/ast"
	"go/constant"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/coppice-mq/coppice/internal/testkit"
)

const module = "github.com/coppice-mq/coppice/"

var load = sync.OnceValues(func() ([]*packages.Package, error) {
	// The go command lists the files in another process. Reading the folders here too keeps a cached pass from hiding a new one.
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != ".." && (entry.Name()[0] == '.' || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		return err
	})
	all, loadErr := packages.Load(&packages.Config{Dir: "..", Mode: packages.LoadSyntax}, "./...")
	for _, p := range all {
		for _, fault := range p.Errors {
			err = errors.Join(err, fault)
		}
	}
	return slices.DeleteFunc(all, func(p *packages.Package) bool {
		return len(p.Syntax) == 0 || p.Imports["testing"] != nil || strings.HasPrefix(name(p), "internal/testkit")
	}), errors.Join(err, loadErr)
})

// source returns the module's packages, without their tests and what only those use.
func source(t *testing.T) []*packages.Package {
	t.Helper()
	all, err := load()
	testkit.Must(t, err)
	return all
}

func sourceOf(t *testing.T, wanted string) *packages.Package {
	t.Helper()
	all := source(t)
	i := slices.IndexFunc(all, func(p *packages.Package) bool { return name(p) == wanted })
	if i < 0 {
		t.Fatalf("there is no package %s", wanted)
	}
	return all[i]
}

// name is a package's path within the module.
func name(p *packages.Package) string { return strings.TrimPrefix(p.PkgPath, module) }

func isInternal(path string) bool {
	return strings.HasPrefix(path, module) && slices.Contains(strings.Split(path, "/"), "internal")
}

// nodes returns every node of one kind in a package.
func nodes[Node ast.Node](p *packages.Package) (found []Node) {
	for _, file := range p.Syntax {
		for node := range ast.Preorder(file) {
			if wanted, is := node.(Node); is {
				found = append(found, wanted)
			}
		}
	}
	return found
}

// text returns the value of a constant string, and "" for any other expression.
func text(p *packages.Package, e ast.Expr) string {
	if value := p.TypesInfo.Types[e].Value; value != nil && value.Kind() == constant.String {
		return constant.StringVal(value)
	}
	return ""
}
