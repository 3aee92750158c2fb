package expression

import (
	"slices"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"
)

// AnyElement is the path segment for an index, or for a key that is computed at run time.
const AnyElement = "[]"

type visitorFunc func(ast.Node)

func (f visitorFunc) Visit(node *ast.Node) { f(*node) }

// listVariables returns the variables among names that the tree reads.
func listVariables(root ast.Node, names VariableTypes) []string {
	var variables []string
	ast.Walk(&root, visitorFunc(func(node ast.Node) {
		identifier, isIdentifier := node.(*ast.IdentifierNode)
		if isIdentifier && identifier.Value != budgetVariable && names[identifier.Value] != nil && !slices.Contains(variables, identifier.Value) {
			variables = append(variables, identifier.Value)
		}
	}))
	return variables
}

// ListPaths returns each chain of member accesses that starts at variable, without the variable.
// For "any(v.a, .b > 0)" these are [a] and [a, AnyElement, b].
func (p *Program) ListPaths(variable string) [][]string {
	tree, err := parser.Parse(p.Source)
	if err != nil {
		return nil
	}
	resolver := pathResolver{variable: variable, collections: map[*ast.PointerNode]ast.Node{}}
	var members []*ast.MemberNode
	isPrefix := map[ast.Node]bool{}
	ast.Walk(&tree.Node, visitorFunc(func(node ast.Node) {
		switch n := node.(type) {
		case *ast.BuiltinNode:
			resolver.bindPointers(n)
		case *ast.MemberNode:
			if !n.Method {
				members = append(members, n)
				isPrefix[n.Node] = true
			}
		}
	}))
	var paths [][]string
	for _, member := range members {
		if isPrefix[member] {
			continue
		}
		path, ok := resolver.resolvePath(member)
		if ok {
			paths = append(paths, path)
		}
	}
	return paths
}

type pathResolver struct {
	variable string
	// collections maps each # to the collection that its predicate iterates over.
	collections map[*ast.PointerNode]ast.Node
}

// bindPointers must be called for an inner builtin before an outer one.
func (r pathResolver) bindPointers(builtin *ast.BuiltinNode) {
	for _, argument := range builtin.Arguments {
		_, isPredicate := argument.(*ast.PredicateNode)
		if !isPredicate {
			continue
		}
		ast.Walk(&argument, visitorFunc(func(node ast.Node) {
			pointer, isPointer := node.(*ast.PointerNode)
			if isPointer && pointer.Name == "" && r.collections[pointer] == nil {
				r.collections[pointer] = builtin.Arguments[0]
			}
		}))
	}
}

func (r pathResolver) resolvePath(node ast.Node) ([]string, bool) {
	switch n := node.(type) {
	case *ast.IdentifierNode:
		return nil, n.Value == r.variable
	case *ast.ChainNode:
		return r.resolvePath(n.Node)
	case *ast.PointerNode:
		path, ok := r.resolvePath(r.collections[n])
		return append(path, AnyElement), ok
	case *ast.MemberNode:
		path, ok := r.resolvePath(n.Node)
		key, isConstant := n.Property.(*ast.StringNode)
		if isConstant {
			return append(path, key.Value), ok
		}
		return append(path, AnyElement), ok
	}
	return nil, false
}
