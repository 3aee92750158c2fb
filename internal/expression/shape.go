package expression

import (
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// Segment is one constant member access: a key, or an index if IsIndex is set. A negative index counts from the end.
type Segment struct {
	Key     string
	Index   int
	IsIndex bool
}

// Shape is what the syntax of an expression says about its result.
type Shape struct {
	// Variable is set if the whole expression only reads that variable at Segments, as body.items[0] does.
	Variable string
	Segments []Segment
	// HasNilResult is set if the literal nil occurs other than in a comparison. Otherwise a nil result is a missing value.
	HasNilResult bool
}

// AnalyzeShape returns the Shape of the expression.
func (p *Program) AnalyzeShape() Shape {
	nilCount := 0
	root := p.walkSource(func(node ast.Node) {
		binary, isBinary := node.(*ast.BinaryNode)
		if isNil(node) {
			nilCount++
		} else if isBinary && comparisonOperators[binary.Operator] != nil && (isNil(binary.Left) || isNil(binary.Right)) {
			nilCount--
		}
	})
	variable, segments := resolveReference(root)
	return Shape{Variable: variable, Segments: segments, HasNilResult: nilCount > 0}
}

// ListKeys returns the constant keys by which the expression accesses variable. isComplete is false if it uses variable in any other way.
func (p *Program) ListKeys(variable string) (keys []string, isComplete bool) {
	useCount := 0
	p.walkSource(func(node ast.Node) {
		switch n := node.(type) {
		case *ast.IdentifierNode:
			if n.Value == variable || n.Value == "$env" {
				useCount++
			}
		case *ast.MemberNode:
			object, isIdentifier := n.Node.(*ast.IdentifierNode)
			key, isConstant := n.Property.(*ast.StringNode)
			if isIdentifier && isConstant && object.Value == variable {
				keys = append(keys, key.Value)
			}
		}
	})
	return keys, useCount == len(keys)
}

// walkSource calls visit for each node of the expression as it was written, and returns the root.
func (p *Program) walkSource(visit visitorFunc) ast.Node {
	tree, err := parser.Parse(p.Source)
	if err != nil {
		debuglog.IgnoreError("parse a compiled expression", err)
		return nil
	}
	ast.Walk(&tree.Node, visit)
	return tree.Node
}

// resolveReference returns "" unless node is a variable with constant member accesses.
func resolveReference(node ast.Node) (variable string, segments []Segment) {
	switch n := node.(type) {
	case *ast.IdentifierNode:
		return n.Value, nil
	case *ast.ChainNode:
		return resolveReference(n.Node)
	case *ast.MemberNode:
		variable, segments = resolveReference(n.Node)
		switch property := n.Property.(type) {
		case *ast.StringNode:
			return variable, append(segments, Segment{Key: property.Value})
		case *ast.IntegerNode:
			return variable, append(segments, Segment{Index: property.Value, IsIndex: true})
		}
	}
	return "", nil
}
