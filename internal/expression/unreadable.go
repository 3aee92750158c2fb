package expression

import (
	"strings"

	"github.com/expr-lang/expr/ast"
)

// UnreadableError is the value of a Document variable that cannot be decoded. An evaluation fails with it only if it reads the variable.
type UnreadableError struct{ Err error }

func (e *UnreadableError) Error() string { return e.Err.Error() }
func (e *UnreadableError) Unwrap() error { return e.Err }

// documentGuard wraps each read of a Document variable in a call of $readable. It must run after the rewriter.
type documentGuard struct{ names VariableTypes }

// Visit is called for each node after its children.
func (g documentGuard) Visit(node *ast.Node) {
	identifier, isIdentifier := (*node).(*ast.IdentifierNode)
	if !isIdentifier {
		return
	}
	if _, isDocument := g.names[strings.TrimSuffix(identifier.Value, TextSuffix)].(documentType); isDocument {
		ast.Patch(node, newCall("$readable", identifier))
	}
}

// requireReadable implements $readable(value), which returns value.
func requireReadable(args ...Value) (Value, error) {
	if err, isUnreadable := args[0].(*UnreadableError); isUnreadable {
		return nil, err
	}
	return args[0], nil
}
