package expression

import (
	"slices"
	"strconv"

	"github.com/expr-lang/expr/ast"
)

var (
	arithmeticOperators = []string{"+", "-", "*", "/", "%", "**", "^", ".."}
	logicalOperators    = []string{"&&", "||", "and", "or"}
	textOperators       = []string{"contains", "startsWith", "endsWith", "matches"}

	// textBuiltins take a string as their first argument.
	textBuiltins = []string{"trim", "trimPrefix", "trimSuffix", "upper", "lower", "split", "splitAfter", "replace",
		"indexOf", "lastIndexOf", "hasPrefix", "hasSuffix", "fromJSON", "toBase64", "fromBase64"}
	// nullableBuiltins have a defined result for a nil argument.
	nullableBuiltins = []string{"string", "type", "toJSON", "get"}
	// booleanPredicateBuiltins require their predicate to return a bool.
	booleanPredicateBuiltins = []string{"all", "none", "any", "one", "filter", "count", "find", "findIndex", "findLast", "findLastIndex"}
)

// rewriter patches a syntax tree so that a missing value propagates as nil instead of failing,
// and so that every loop iteration and constructed value is charged to the evaluation's budget.
type rewriter struct {
	names         VariableTypes
	variableCount int
	// metered is set if the tree has an operation whose cost is not linear in the size of the input.
	metered bool
}

// Visit is called for each node after its children.
func (r *rewriter) Visit(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.MemberNode:
		if !n.Method {
			ast.Patch(node, newCall("$field", n.Node, n.Property))
		}
	case *ast.CallNode:
		method, isMethod := n.Callee.(*ast.MemberNode)
		if isMethod {
			r.propagateNil(node, &method.Node)
		}
	case *ast.SliceNode:
		r.propagateNil(node, &n.Node, &n.From, &n.To)
	case *ast.ConditionalNode:
		replaceNil(&n.Cond, &ast.BoolNode{})
	case *ast.BinaryNode:
		r.rewriteBinary(node, n)
	case *ast.UnaryNode:
		r.rewriteUnary(node, n)
	case *ast.BuiltinNode:
		r.rewriteBuiltin(node, n)
	case *ast.ArrayNode:
		if slices.ContainsFunc(n.Nodes, func(element ast.Node) bool { return !isLiteral(element) }) {
			r.chargeResult(node)
		}
	case *ast.MapNode:
		r.chargeResult(node)
	}
}

func (r *rewriter) rewriteBinary(node *ast.Node, n *ast.BinaryNode) {
	switch {
	case comparisonOperators[n.Operator] != nil && !isNil(n.Left) && !isNil(n.Right):
		ast.Patch(node, newCall("$compare", &ast.StringNode{Value: n.Operator}, n.Left, n.Right))
	case slices.Contains(arithmeticOperators, n.Operator):
		r.propagateNil(node, &n.Left, &n.Right)
		if n.Operator == "+" || n.Operator == ".." {
			r.chargeResult(node)
		}
	case slices.Contains(logicalOperators, n.Operator):
		replaceNil(&n.Left, &ast.BoolNode{})
		replaceNil(&n.Right, &ast.BoolNode{})
	case slices.Contains(textOperators, n.Operator):
		r.useDocumentText(n.Left)
		r.metered = r.metered || n.Operator == "matches"
	}
}

func (r *rewriter) rewriteUnary(node *ast.Node, n *ast.UnaryNode) {
	// "x not in y" is one comparison. It differs from "not (x in y)" only in the position of "not".
	comparison, isBinary := n.Node.(*ast.BinaryNode)
	if isBinary && n.Operator == "not" && n.Location().From > comparison.Left.Location().From {
		r.propagateNil(node, &comparison.Left)
		replaceNil(node, &ast.BoolNode{})
		return
	}
	r.propagateNil(node, &n.Node)
}

func (r *rewriter) rewriteBuiltin(node *ast.Node, n *ast.BuiltinNode) {
	if slices.Contains(textBuiltins, n.Name) && len(n.Arguments) > 0 {
		r.useDocumentText(n.Arguments[0])
	}
	switch n.Name {
	case "float":
		n.Arguments[0] = newCall("$approximate", n.Arguments[0])
	case "fromJSON":
		ast.Patch(node, newCall("$fromJSON", n.Arguments...)) // The call shares the slice, so the patches below apply to it.
	}
	var operands []*ast.Node
	for i, argument := range n.Arguments {
		predicate, isPredicate := argument.(*ast.PredicateNode)
		if !isPredicate {
			operands = append(operands, &n.Arguments[i])
			continue
		}
		if slices.Contains(booleanPredicateBuiltins, n.Name) {
			replaceNil(&predicate.Node, &ast.BoolNode{})
		} else if n.Name == "sum" {
			replaceNil(&predicate.Node, &ast.IntegerNode{})
		}
		r.chargeResult(&predicate.Node)
		break // a later argument, such as the initial value of reduce, may be nil
	}
	if !slices.Contains(nullableBuiltins, n.Name) {
		r.propagateNil(node, operands...)
	}
	r.chargeResult(node)
}

// useDocumentText makes operand read the unparsed text, if it is a Document variable.
func (r *rewriter) useDocumentText(operand ast.Node) {
	identifier, isIdentifier := operand.(*ast.IdentifierNode)
	if !isIdentifier {
		return
	}
	_, isDocument := r.names[identifier.Value].(documentType)
	if isDocument {
		identifier.Value += TextSuffix
	}
}

// propagateNil rewrites f(x) as "let v = x; v == nil ? nil : f(v)" for each operand x of node.
func (r *rewriter) propagateNil(node *ast.Node, operands ...*ast.Node) {
	for _, operand := range slices.Backward(operands) {
		value := *operand
		if value == nil || isLiteral(value) {
			continue
		}
		r.variableCount++
		name := "$operand" + strconv.Itoa(r.variableCount)
		ast.Patch(operand, &ast.IdentifierNode{Value: name})
		isMissing := &ast.BinaryNode{Operator: "==", Left: &ast.IdentifierNode{Value: name}, Right: &ast.NilNode{}}
		// $dynamic hides the static type, for which the compiler would emit instructions that reject nil.
		result := newCall("$dynamic", &ast.ConditionalNode{Cond: isMissing, Exp1: &ast.NilNode{}, Exp2: *node})
		ast.Patch(node, &ast.VariableDeclaratorNode{Name: name, Value: value, Expr: result})
	}
}

func (r *rewriter) chargeResult(node *ast.Node) {
	r.metered = true
	ast.Patch(node, newCall("$charge", &ast.IdentifierNode{Value: budgetVariable}, *node))
}

func replaceNil(node *ast.Node, fallback ast.Node) {
	ast.Patch(node, newCall("$dynamic", &ast.BinaryNode{Operator: "??", Left: *node, Right: fallback}))
}

func newCall(name string, arguments ...ast.Node) ast.Node {
	return &ast.CallNode{Callee: &ast.IdentifierNode{Value: name}, Arguments: arguments}
}

func returnArgument(args ...Value) (Value, error) { return args[0], nil }

func isNil(node ast.Node) bool {
	_, ok := node.(*ast.NilNode)
	return ok
}

func isLiteral(node ast.Node) bool {
	switch node.(type) {
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
		return true
	}
	return false
}
