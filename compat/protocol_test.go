package compat

import (
	"go/ast"
	"go/constant"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
	"golang.org/x/tools/go/types/typeutil"

	"github.com/coppice-mq/coppice/internal/testkit/record"
	"github.com/coppice-mq/coppice/internal/wire"
)

// constants returns a line for each constant string in the code that fits one of the patterns, by the word for its kind.
func constants(t *testing.T, patterns map[string]string) (lines []string) {
	for kind, pattern := range patterns {
		fits := regexp.MustCompile("^(" + pattern + ")$")
		for _, p := range source(t) {
			for e := range p.TypesInfo.Types {
				if value := text(p, e); fits.MatchString(value) && !strings.HasPrefix(value, wire.SystemPrefix) {
					lines = append(lines, kind+" "+value)
				}
			}
		}
	}
	return lines
}

const streamName = `COPPICE_[A-Z_]+`

func TestSubjectsAreAsRecorded(t *testing.T) {
	record.Check(t, "subjects", constants(t, map[string]string{
		"name":   `coppice\.[a-z][a-z_.]*|_(INBOX|REPLIES)\.[a-z.]*`, // subjects, their prefixes, and the keys of streams' metadata
		"header": `(Coppice|Nats-Service)(-[A-Z][a-z]*)+`,
		"stream": streamName,
	}))
}

func TestRoutesAreAsRecorded(t *testing.T) {
	record.Check(t, "http", constants(t, map[string]string{"route": `(GET|HEAD|POST|PUT|PATCH|DELETE) /\S*`}))
}

func TestRequestsAreAsRecorded(t *testing.T) {
	k := newKeys("json")
	for _, p := range source(t) {
		for _, call := range nodes[*ast.CallExpr](p) {
			if isType(p.TypesInfo.TypeOf(call), "internal/node.Endpoint") {
				listEndpoint(k, p, call)
			} else if f := typeutil.StaticCallee(p.TypesInfo, call); f != nil && f.FullName() == "(*"+module+"internal/node.Node).Status" {
				k.add("section", text(p, call.Args[0]))
			}
		}
	}
	// What no endpoint's types show: notices, sections of status, errors, and the words and codes in them all.
	others := newKeys("json")
	for _, object := range slices.Concat(exported(sourceOf(t, "internal/wire")), exported(sourceOf(t, "internal/wire/operator"))) {
		switch object := object.(type) {
		case *types.TypeName:
			if _, isStruct := object.Type().Underlying().(*types.Struct); isStruct && !k.met[object] {
				others.list("body "+object.Name()+" ", object.Type())
			}
		case *types.Const:
			if value := object.Val(); strings.HasPrefix(object.Name(), "Code") {
				k.add("code", value.String())
			} else if value.Kind() == constant.String && plainWord.MatchString(constant.StringVal(value)) {
				k.add("word", constant.StringVal(value))
			}
		}
	}
	record.Check(t, "requests", append(k.lines, others.lines...))
}

var plainWord = regexp.MustCompile(`^[a-z][a-z_-]*$`)

func isType(t types.Type, name string) bool { return t != nil && t.String() == module+name }

// listEndpoint describes a call that makes an endpoint from a constant subject, a role and a handler.
func listEndpoint(k *keys, p *packages.Package, call *ast.CallExpr) {
	for i, argument := range call.Args {
		subject := text(p, argument)
		if subject == "" {
			continue
		}
		for _, role := range roles(p, call.Args[i+1]) {
			k.add(subject+" role", role)
		}
		handler := p.TypesInfo.TypeOf(call.Args[len(call.Args)-1]).Underlying().(*types.Signature)
		request := handler.Params().At(handler.Params().Len() - 1).Type()
		if request.String() != "[]byte" { // which is no JSON, or a refusal that stands in for the real endpoint
			k.list(subject+" request ", request)
			k.list(subject+" reply ", handler.Results().At(0).Type())
		}
	}
}

// roles names those in a constant set of roles.
func roles(p *packages.Package, e ast.Expr) (names []string) {
	set := p.TypesInfo.Types[e]
	bits, _ := constant.Uint64Val(set.Value)
	scope := set.Type.(*types.Named).Obj().Pkg().Scope()
	for _, name := range scope.Names() {
		if role, is := scope.Lookup(name).(*types.Const); is && types.Identical(role.Type(), set.Type) {
			if own, _ := constant.Uint64Val(role.Val()); bits&own != 0 && own&(own-1) == 0 {
				names = append(names, strings.ToLower(name))
			}
		}
	}
	return names
}
