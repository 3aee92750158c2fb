// Package yamlfile parses hand-written YAML, and reports errors with their line and column.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"github.com/spillway-mq/spillway/internal/text"
)

// MaxFileBytes is the maximum size of a config file or runbook, in bytes.
const MaxFileBytes = 1 << 20

// File is a YAML document and its name.
type File struct {
	Name string
	Text []byte
	Root ast.Node // nil for an empty file
}

// Read parses one document.
func Read(name string, r io.Reader) (*File, error) {
	data, err := io.ReadAll(io.LimitReader(text.NewUTF8Reader(r), MaxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %s; check that it is the right file", name, text.FormatBytes(MaxFileBytes))
	}
	f := &File{Name: name, Text: []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)))}
	tokens := lexer.Tokenize(string(f.Text))
	if err := f.checkTokenLimits(tokens); err != nil {
		return nil, err
	}
	parsed, err := parser.Parse(tokens, 0)
	if err != nil {
		return nil, f.wrapParseError(err)
	}
	for _, doc := range parsed.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if f.Root != nil {
			return nil, f.NewErrorAt(doc.Body, "a second YAML document starts here; use one document per file")
		}
		f.Root = doc.Body
	}
	if err := f.checkAliasExpansion(); err != nil {
		return nil, err
	}
	return f, nil
}

// NewErrorAt returns an error with the line and column of node.
func (f *File) NewErrorAt(node ast.Node, format string, args ...any) error {
	if m, ok := node.(*ast.MappingNode); ok && len(m.Values) > 0 {
		node = m.Values[0].Key
	}
	return f.newTokenError(node.GetToken(), fmt.Sprintf(format, args...))
}

func (f *File) newTokenError(t *token.Token, message string) error {
	if t == nil {
		return fmt.Errorf("%s: %s", f.Name, message)
	}
	return fmt.Errorf("%s: line %d, column %d: %s", f.Name, t.Position.Line, t.Position.Column, message)
}

// wrapParseError omits the source lines that the library would quote, because they may contain a password.
func (f *File) wrapParseError(err error) error {
	if e, ok := errors.AsType[*yaml.TypeError](err); ok {
		return f.newTokenError(e.Token, "expected "+describeType(e.DstType))
	}
	if before, _, found := strings.Cut(string(f.Text), "\u00a0"); found {
		line := 1 + strings.Count(before, "\n")
		return fmt.Errorf("%s: line %d has a no-break space (U+00A0), often from a web page; replace it with a normal space", f.Name, line)
	}
	if e, ok := errors.AsType[yaml.Error](err); ok {
		return f.newTokenError(e.GetToken(), e.GetMessage()+"; check the indentation, which must be spaces, and quote text that has : # { or *")
	}
	return fmt.Errorf("%s: %w", f.Name, err)
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list, as in [a, b]"
	case reflect.Struct, reflect.Map:
		return "a mapping of keys and values"
	}
	return "a number"
}

// CanonicalizeKey returns the documented spelling of key. For example, Read-Only becomes read_only.
func CanonicalizeKey(key string) string { return strings.ToLower(strings.ReplaceAll(key, "-", "_")) }

// ReadKey returns the text of an entry's key.
func ReadKey(entry *ast.MappingValueNode) string { return entry.Key.GetToken().Value }

// ListEntries returns the entries of a mapping. Null is an empty mapping.
func (f *File) ListEntries(node ast.Node) ([]*ast.MappingValueNode, error) {
	switch n := node.(type) {
	case *ast.AnchorNode:
		return f.ListEntries(n.Value)
	case *ast.MappingNode:
		return n.Values, nil
	case *ast.MappingValueNode:
		return []*ast.MappingValueNode{n}, nil
	case nil, *ast.NullNode:
		return nil, nil
	}
	return nil, f.NewErrorAt(node, "expected a mapping of keys and values")
}

// NewUnknownKeyError returns the error for a key that is not in known.
func (f *File) NewUnknownKeyError(entry *ast.MappingValueNode, keyKind string, known []string) error {
	return f.NewErrorAt(entry.Key, "unknown %s %q; %s", keyKind, ReadKey(entry), text.SuggestName(ReadKey(entry), known, "no keys are allowed here"))
}

// ReadScalar returns the source text of a scalar node, so 007 stays 007 and 1.10 stays 1.10.
func ReadScalar(node ast.Node) (string, bool) {
	switch n := node.(type) {
	case *ast.AnchorNode:
		return ReadScalar(n.Value)
	case *ast.TagNode:
		return ReadScalar(n.Value)
	case *ast.LiteralNode:
		return strings.TrimSuffix(n.Value.Value, "\n"), true
	case *ast.StringNode:
		return n.Value, true
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode:
		return n.GetToken().Value, true
	}
	return "", false
}

// ListItems returns the elements of a sequence. Any other node is returned as the only element.
func ListItems(node ast.Node) []ast.Node {
	if anchor, ok := node.(*ast.AnchorNode); ok {
		node = anchor.Value
	}
	if list, ok := node.(*ast.SequenceNode); ok {
		return list.Values
	}
	return []ast.Node{node}
}

// ReadScalars returns the source text of a scalar or of a sequence of scalars.
func ReadScalars(node ast.Node) ([]string, bool) {
	var values []string
	for _, item := range ListItems(node) {
		s, ok := ReadScalar(item)
		if !ok {
			return nil, false
		}
		values = append(values, s)
	}
	return values, true
}

// ParseBool parses true, yes, on, false, no or off, in any case.
func ParseBool(s string) (value, ok bool) {
	s = strings.ToLower(s)
	value = s == "true" || s == "yes" || s == "on"
	return value, value || s == "false" || s == "no" || s == "off"
}
