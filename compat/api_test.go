package compat

import (
	"fmt"
	"go/types"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/coppice-mq/coppice/internal/testkit/record"
)

// whole are the packages whose every exported name is promised. shown are the names in the others that the manual or the
// examples show. With a name goes every type that it mentions, and all of that type's fields, methods and constants.
var (
	whole = []string{"broker", "client"}
	shown = map[string][]string{
		"federation":       {"Price", "Rate", "Delay"},
		"filter/protofile": {"Load"},
		"filter":           {"Parse", "ParseField", "NewIndex", "Message", "NewHeader", "StringValue", "Error"},
		"hierarchy":        {"ByValue", "ByRange"},
		"interceptors":     {"Consume"},
		"market/proxy":     {"Open", "LoadMapping"},
		"negotiation":      {"Strategy", "Forwarding", "Chained", "Upgrading"},
		"reflection":       {"Policy", "Tuner", "Interceptor"},
	}
)

func TestGoAPIIsAsRecorded(t *testing.T) {
	a := &api{t: t, met: map[types.Object]bool{}}
	for _, p := range whole {
		for _, object := range exported(sourceOf(t, p)) {
			a.meet(object)
		}
	}
	for p, names := range shown {
		for _, name := range names {
			object := sourceOf(t, p).Types.Scope().Lookup(name)
			if object == nil {
				t.Fatalf("%s.%s is promised, and gone", p, name)
			}
			a.meet(object)
		}
	}
	for len(a.waiting) > 0 {
		object := a.waiting[0]
		a.waiting = a.waiting[1:]
		a.describe(strings.TrimPrefix(object.Pkg().Path(), module)+"."+object.Name(), object)
	}
	record.Check(t, "go-api", a.lines)
}

// go doc shows an alias as one line, which hides the fields.
func TestTheClientDeclaresItsOwnTypes(t *testing.T) {
	for _, object := range exported(sourceOf(t, "client")) {
		if isAlias(object) {
			t.Errorf("client.%s is an alias; declare the type in package client", object.Name())
		}
	}
}

func exported(p *packages.Package) (objects []types.Object) {
	for _, name := range p.Types.Scope().Names() {
		if object := p.Types.Scope().Lookup(name); object.Exported() {
			objects = append(objects, object)
		}
	}
	return objects
}

func isAlias(object types.Object) bool {
	typeName, is := object.(*types.TypeName)
	return is && typeName.IsAlias()
}

// An api spells what is promised, a line for each thing that could be taken away. It leaves out the names of parameters,
// on which a program cannot depend.
type api struct {
	t       *testing.T
	met     map[types.Object]bool
	waiting []types.Object
	lines   []string
	// at names what is being described.
	at string
}

func (a *api) meet(object types.Object) {
	if !a.met[object] && strings.HasPrefix(object.Pkg().Path(), module) {
		a.met[object], a.waiting = true, append(a.waiting, object)
	}
}

func (a *api) add(format string, args ...any) {
	a.lines = append(a.lines, a.at+fmt.Sprintf(format, args...))
}

func (a *api) describe(name string, object types.Object) {
	a.at = name
	switch object := object.(type) {
	case *types.Const:
		a.add(" const %s = %s", a.spell(object.Type()), object.Val().ExactString())
	case *types.Var:
		a.add(" var %s", a.spell(object.Type()))
	case *types.Func:
		a.add(" %s", a.spell(object.Type()))
	case *types.TypeName:
		if named, is := types.Unalias(object.Type()).(*types.Named); is && (!object.IsAlias() || isInternal(named.Obj().Pkg().Path())) {
			a.describeType(named)
		} else {
			a.add(" = %s", a.spell(types.Unalias(object.Type())))
		}
	}
}

func (a *api) describeType(named *types.Named) {
	parameters := a.typeParameters(named.TypeParams())
	if structure, is := named.Underlying().(*types.Struct); is {
		a.add(" type%s struct", parameters)
		for field := range structure.Fields() {
			if field.Embedded() && field.Exported() {
				a.add(".%s embedded %s", field.Name(), a.spell(field.Type()))
			} else if field.Exported() {
				a.add(".%s field %s", field.Name(), a.spell(field.Type()))
			}
		}
	} else {
		a.add(" type%s %s", parameters, a.spell(named.Underlying()))
	}
	for _, name := range named.Obj().Pkg().Scope().Names() {
		if c, is := named.Obj().Pkg().Scope().Lookup(name).(*types.Const); is && c.Exported() && c.Type() == named {
			a.meet(c)
		}
	}
	onValue := types.NewMethodSet(named)
	for selection := range types.NewMethodSet(types.NewPointer(named)).Methods() {
		if method := selection.Obj(); method.Exported() {
			receiver := "pointer method"
			if onValue.Lookup(method.Pkg(), method.Name()) != nil {
				receiver = "method"
			}
			a.add(".%s %s%s", method.Name(), receiver, a.signature(method.Type().(*types.Signature)))
		}
	}
}

func (a *api) spell(t types.Type) string {
	if alias, is := t.(*types.Alias); is && alias.Obj().Pkg() != nil {
		a.meet(alias.Obj())
		return alias.Obj().Pkg().Name() + "." + alias.Obj().Name()
	}
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return a.spellNamed(t)
	case *types.Pointer:
		return "*" + a.spell(t.Elem())
	case *types.Slice:
		return "[]" + a.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), a.spell(t.Elem()))
	case *types.Map:
		return "map[" + a.spell(t.Key()) + "]" + a.spell(t.Elem())
	case *types.Chan:
		return map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + a.spell(t.Elem())
	case *types.Signature:
		return "func" + a.typeParameters(t.TypeParams()) + a.signature(t)
	case *types.Interface: // all on one line, since another method breaks whoever implements it
		var methods []string
		for method := range t.Methods() {
			methods = append(methods, method.Name()+a.signature(method.Signature()))
		}
		if methods == nil {
			return "any"
		}
		return "interface{ " + strings.Join(methods, "; ") + " }"
	default:
		return t.String()
	}
}

// aliases are the names by which a program has some types of internal packages.
var aliases = map[string]string{"wire.Size": "broker.Size", "rules.Type": "broker.PayloadType", "rules.Schema": "broker.PayloadSchema"}

func (a *api) spellNamed(t *types.Named) string {
	object := t.Obj()
	if object.Pkg() == nil {
		return object.Name()
	}
	spelling := object.Pkg().Name() + "." + object.Name()
	switch {
	case aliases[spelling] != "":
		spelling = aliases[spelling]
	case isInternal(object.Pkg().Path()) || !object.Exported():
		a.t.Errorf("%s mentions %s, which no other module can name; unexport the first, or give the second an alias", a.at, spelling)
	default:
		a.meet(object)
	}
	var arguments []string
	for argument := range t.TypeArgs().Types() {
		arguments = append(arguments, a.spell(argument))
	}
	return spelling + bracketed(arguments)
}

func (a *api) typeParameters(list *types.TypeParamList) string {
	var parameters []string
	for parameter := range list.TypeParams() {
		parameters = append(parameters, parameter.String()+" "+a.spell(parameter.Constraint()))
	}
	return bracketed(parameters)
}

func bracketed(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func (a *api) signature(s *types.Signature) string {
	spellAll := func(tuple *types.Tuple) (all []string) {
		for v := range tuple.Variables() {
			all = append(all, a.spell(v.Type()))
		}
		return all
	}
	parameters, results := spellAll(s.Params()), strings.Join(spellAll(s.Results()), ", ")
	if last := len(parameters) - 1; s.Variadic() {
		parameters[last] = "..." + strings.TrimPrefix(parameters[last], "[]")
	}
	if s.Results().Len() > 1 {
		results = "(" + results + ")"
	}
	return strings.TrimSpace("(" + strings.Join(parameters, ", ") + ") " + results)
}
