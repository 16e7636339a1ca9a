package catalogue

import (
	"math"
	"reflect"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/vm"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A Pair is all that a function or policy knows of a request and an offer. Money is in credits.
type Pair struct {
	Buyer   string  `expr:"buyer"`
	Seller  string  `expr:"seller"`
	Bid     float64 `expr:"bid"`
	Ceiling float64 `expr:"ceiling"`
	Ask     float64 `expr:"ask"`
	Loan    float64 `expr:"loan"`
	Backlog int     `expr:"backlog"`
	// Step is the step of negotiation, from 0 to 5.
	Step int `expr:"step"`
	// Items are the folded items that the request names.
	Items []string `expr:"items"`
}

// A Rule is a compiled expression. It has no loops and builds nothing, so its cost is bounded by its length.
type Rule struct{ program *vm.Program }

const maxRuleNodes = 200

func compile(source string) (*Rule, error) {
	guard := &loopGuard{}
	options := []expr.Option{expr.Env(Pair{}), expr.MaxNodes(maxRuleNodes), expr.DisableAllBuiltins(), expr.Patch(guard), expr.Optimize(false)}
	for _, name := range []string{"abs", "ceil", "floor", "len", "max", "min", "round"} {
		options = append(options, expr.EnableBuiltin(name))
	}
	program, err := expr.Compile(source, options...)
	if err != nil {
		return nil, refuse("%v\nan expression may use buyer, seller, bid, ceiling, ask, loan, backlog, step and items", err)
	}
	if guard.found {
		return nil, refuse("an expression here cannot use let, ranges, patterns or loops; compare the values directly")
	}
	switch program.Node().Type().Kind() {
	case reflect.Bool, reflect.Int, reflect.Float64, reflect.Interface:
		return &Rule{program}, nil
	}
	return nil, refuse("%q must give true, false or a number", source)
}

type loopGuard struct{ found bool }

func (g *loopGuard) Visit(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.VariableDeclaratorNode, *ast.PredicateNode:
		g.found = true
	case *ast.BinaryNode:
		g.found = g.found || n.Operator == ".." || n.Operator == "matches"
	}
}

// Score is above 0 if the rule holds. True counts as 1, and a failure as 0.
func (r *Rule) Score(pair Pair) float64 {
	result, _ := expr.Run(r.program, pair) // nil after a failure
	switch result := result.(type) {
	case bool:
		if result {
			return 1
		}
	case int:
		return float64(result)
	case float64:
		if !math.IsNaN(result) {
			return result
		}
	}
	return 0
}

// Function returns the evaluation function that an owner means by a name, or nil.
func (c *Catalogue) Function(owner, name string) *Rule {
	if e := c.own(wire.EntryFunction, owner, name); e != nil {
		return e.rule
	}
	return nil
}

func (e *Entry) weighs() int {
	if e.rule != nil && strings.Contains(e.Value, "backlog") {
		return 1
	}
	return 0
}

// WeighsBacklog reports whether a change in an offer's backlog can change what a rule says.
func (c *Catalogue) WeighsBacklog() bool { return c.weighing > 0 }

// HasPolicies reports whether Bars can say anything.
func (c *Catalogue) HasPolicies() bool { return len(c.policies) > 0 }

// Bars returns the name of a policy that bars the pair, or "".
func (c *Catalogue) Bars(pair Pair) string {
	for _, policy := range c.policies {
		if policy.rule.Score(pair) > 0 {
			return policy.Name
		}
	}
	return ""
}
