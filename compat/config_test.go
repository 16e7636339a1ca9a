package compat

import (
	"go/ast"
	"go/types"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit/record"
)

func TestConfigKeysAreAsRecorded(t *testing.T) {
	k := newKeys("yaml")
	k.list("config ", sourceOf(t, "broker").Types.Scope().Lookup("Config").Type())
	k.list("mapping ", sourceOf(t, "market/proxy").Types.Scope().Lookup("Mapping").Type())

	// A built-in policy returns a constant from Name, and its Tune passes its settings to decode.
	p := sourceOf(t, "reflection")
	names, settings := map[string]string{}, map[string]types.Type{}
	for _, method := range nodes[*ast.FuncDecl](p) {
		if method.Recv == nil {
			continue
		}
		policy := types.ExprString(method.Recv.List[0].Type)
		for node := range ast.Preorder(method.Body) {
			if result, is := node.(*ast.ReturnStmt); is && method.Name.Name == "Name" {
				names[policy] = text(p, result.Results[0])
			} else if call, is := node.(*ast.CallExpr); is && method.Name.Name == "Tune" && types.ExprString(call.Fun) == "decode" {
				settings[policy] = p.TypesInfo.TypeOf(call.Args[0])
			}
		}
	}
	for policy, own := range settings {
		k.list("config reflection.policies."+names[policy], own)
	}
	record.Check(t, "config", k.lines)
}
