package yamlfile

import (
	"fmt"
	"slices"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"

	"github.com/spillway-mq/spillway/internal/text"
)

// The parser stores each node's full path, so its memory is the node count times the path length.
const (
	maxTokenCount = 100_000
	maxDepth      = 64
	// maxMappingKeys bounds the parse time, which is quadratic in the keys of one block mapping.
	maxMappingKeys = 2000
	// maxPathBytes bounds the total length of a key and the keys that enclose it.
	maxPathBytes = 1024
	// maxExpandedBytes bounds a document's size once every alias is replaced by its anchor's value.
	maxExpandedBytes = 8 << 20
	// nodeBytes is what each node counts toward maxExpandedBytes, in addition to its text.
	nodeBytes = 32
)

// collection is an open flow collection, or a sequence of block entries at one column.
type collection struct {
	isBracket, isList bool
	column            int
	keyBytes          int // of its current key
	entryCount        int
}

// nesting is the stack of collections that are open at a token.
type nesting struct {
	open []collection
	// key is the last token that was not an indicator or a comment. keyColumn includes its anchor and tag.
	key       *token.Token
	keyColumn int
}

func (n *nesting) consumeToken(t *token.Token) {
	column := t.Position.Column
	switch t.Type {
	case token.CommentType:
		return
	case token.SequenceStartType, token.MappingStartType:
		n.open = append(n.open, collection{isBracket: true})
	case token.CollectEntryType:
		n.closeEntries()
	case token.SequenceEndType, token.MappingEndType:
		n.closeEntries()
		n.open = n.open[:max(0, len(n.open)-1)]
	case token.SequenceEntryType:
		n.addEntry(collection{column: column, isList: true})
	case token.MappingKeyType:
		n.addEntry(collection{column: column})
	case token.MappingValueType:
		entry := collection{column: column}
		if n.key != nil {
			entry = collection{column: min(column, n.keyColumn), keyBytes: len(n.key.Value)}
		}
		n.addEntry(entry)
	default:
		if n.key == nil || n.key.Position.Line != t.Position.Line {
			n.keyColumn = column
		}
		n.key = t
		return
	}
	n.key = nil
}

// closeEntries pops the collections above the innermost bracket.
func (n *nesting) closeEntries() {
	for len(n.open) > 0 && !n.open[len(n.open)-1].isBracket {
		n.open = n.open[:len(n.open)-1]
	}
}

func (n *nesting) addEntry(entry collection) {
	for len(n.open) > 0 {
		parent := n.open[len(n.open)-1]
		// A sequence may start at the column of the key that holds it.
		if parent.isBracket || parent.column < entry.column || parent.column == entry.column && entry.isList && !parent.isList {
			break
		}
		entry.entryCount = parent.entryCount
		n.open = n.open[:len(n.open)-1]
	}
	entry.entryCount++
	n.open = append(n.open, entry)
}

func (n *nesting) hasTooManyKeys() bool {
	return slices.ContainsFunc(n.open, func(c collection) bool { return !c.isList && c.entryCount > maxMappingKeys })
}

func (n *nesting) sumKeyBytes() int {
	total := 0
	for _, c := range n.open {
		total += c.keyBytes
	}
	return total
}

// checkTokenLimits rejects a document that the parser could not read in bounded memory.
func (f *File) checkTokenLimits(tokens token.Tokens) error {
	var state nesting
	for i, t := range tokens {
		state.consumeToken(t)
		switch {
		case len(state.open) > maxDepth:
			return f.newTokenError(t, fmt.Sprintf("the nesting exceeds the limit of %d levels; check that it is the right file", maxDepth))
		case state.sumKeyBytes() > maxPathBytes:
			return f.newTokenError(t, fmt.Sprintf("this key and its parent keys exceed the limit of %s; shorten them", text.FormatBytes(maxPathBytes)))
		case state.hasTooManyKeys():
			return f.newTokenError(t, fmt.Sprintf("this mapping exceeds the limit of %s keys; check that it is the right file", text.FormatCount(maxMappingKeys)))
		case i >= maxTokenCount:
			return f.newTokenError(t, fmt.Sprintf("the file exceeds the limit of %s YAML tokens; check that it is the right file", text.FormatCount(maxTokenCount)))
		}
	}
	return nil
}

// expansion is an ast.Visitor that sums a document's size with its aliases expanded.
type expansion struct {
	totalBytes  int
	anchorBytes map[string]int
	// exceededAt is the node at which totalBytes passed maxExpandedBytes.
	exceededAt ast.Node
}

// Visit returns nil for a node whose children it has already counted.
func (e *expansion) Visit(node ast.Node) ast.Visitor {
	if node == nil || e.exceededAt != nil {
		return nil
	}
	switch n := node.(type) {
	case *ast.AnchorNode:
		name, startBytes := n.Name.GetToken().Value, e.totalBytes
		e.anchorBytes[name] = maxExpandedBytes // an alias inside its own anchor expands without end
		ast.Walk(e, n.Value)
		e.anchorBytes[name] = e.totalBytes - startBytes
		return nil
	case *ast.AliasNode:
		e.totalBytes += e.anchorBytes[n.Value.GetToken().Value]
	}
	e.totalBytes += nodeBytes
	if t := node.GetToken(); t != nil {
		e.totalBytes += len(t.Value)
	}
	if e.totalBytes > maxExpandedBytes {
		e.exceededAt = node
	}
	return e
}

func (f *File) checkAliasExpansion() error {
	size := &expansion{anchorBytes: map[string]int{}}
	ast.Walk(size, f.Root)
	if size.exceededAt != nil {
		return f.NewErrorAt(size.exceededAt, "aliases expand the file past the limit of %s; remove nested or recursive aliases", text.FormatBytes(maxExpandedBytes))
	}
	return nil
}
