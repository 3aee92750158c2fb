// Package edit implements --edit: assignments of the form PATH=EXPR that change one part of a message and keep the rest byte for byte.
package edit

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/message"
)

// errMissingValue prevents a misspelled or absent field in an expression from deleting the target.
var errMissingValue = errors.New("the expression has no value, because a field that it reads is missing; add a default with ??, or use ?? nil to delete")

// Edit is one parsed assignment.
type Edit struct {
	path    path
	program *expression.Program
	shape   expression.Shape
	// bodyKeys are the members of the body that the expression reads. It may read any if needsWholeBody is set.
	bodyKeys       []string
	needsWholeBody bool
}

// Change is the effect of one Edit on one message. A value is nil if it is absent, and a jsontext.Value if it is part of a JSON body.
type Change struct {
	Path          string
	Before, After expression.Value
}

// Error is the failure of one Edit on one message.
type Error struct {
	Path string
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("the edit of %s failed: %v", e.Path, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Cause returns a text that is equal for failures of the same kind, and contains no message content.
func (e *Error) Cause() string {
	if located, isLocated := errors.AsType[*expression.Error](e.Err); isLocated {
		return fmt.Sprint("column ", located.Column)
	}
	if errors.Is(e.Err, message.ErrBodyCorrupt) {
		return message.ErrBodyCorrupt.Error()
	}
	return e.Err.Error()
}

// Parse parses PATH=EXPR. It also rejects a constant that is invalid for PATH.
func Parse(source string) (*Edit, error) {
	target, rest, err := parsePath(strings.TrimSpace(source))
	if err != nil {
		return nil, err
	}
	code, hasAssignment := strings.CutPrefix(strings.TrimSpace(rest), "=")
	if !hasAssignment || target.root == "" {
		return nil, errors.New(`expected PATH=EXPR, as in 'body.total=float(body.total)'; write a name with special characters as body["a name"]`)
	}
	code = strings.TrimSpace(code)
	if err := target.validateTarget(code == "nil"); err != nil {
		return nil, err
	}
	program, err := expression.Compile(code, message.VariableTypes)
	if err != nil {
		return nil, fmt.Errorf("in the expression, %w", err)
	}
	bodyKeys, isComplete := program.ListKeys(bodyRoot)
	edit := &Edit{path: target, program: program, shape: program.AnalyzeShape(), bodyKeys: bodyKeys, needsWholeBody: !isComplete}
	if len(program.UsedNames) > 0 {
		return edit, nil
	}
	return edit, edit.validateConstant()
}

// validateConstant applies an edit that reads no variable to an empty message.
func (e *Edit) validateConstant() error {
	probe := *e
	outgoing := (&message.Message{}).Copy()
	if e.path.root == bodyRoot && len(e.path.segments) > 0 {
		probe.path.segments, outgoing.Body = []expression.Segment{{}}, []byte("{}")
	}
	_, err := probe.applyTo(newEditor(&message.Message{}, &outgoing, nil))
	return err
}

// Apply applies edits in order to outgoing, which must be a Copy. Every expression reads fetched.
// After an error, outgoing may be partly edited and must be discarded.
func Apply(edits []*Edit, fetched, outgoing *message.Message, parseFailure func() message.Failure) ([]Change, *Error) {
	target := newEditor(fetched, outgoing, parseFailure)
	target.decodeBodyMembers(edits)
	changes := make([]Change, len(edits))
	for i, edit := range edits {
		change, err := edit.applyTo(target)
		if err != nil {
			return nil, &Error{edit.path.source, err}
		}
		changes[i] = change
	}
	if err := target.storeBody(); err != nil {
		return nil, &Error{bodyRoot, err}
	}
	return changes, nil
}

func (e *Edit) applyTo(target *editor) (change Change, err error) {
	value, err := target.evaluateProgram(e.program)
	if err != nil {
		return change, err
	}
	switch e.path.root {
	case bodyRoot:
		change, err = target.editBody(e, value)
	case headersRoot:
		change, err = target.editHeader(e, value)
	default:
		change, err = target.editProperty(e.path.root, value)
	}
	if err == nil && change.Before != nil && change.After == nil && value == nil && !e.shape.HasNilResult {
		err = errMissingValue
	}
	change.Path = e.path.source
	return change, err
}

// editor is the state of the edits of one message.
type editor struct {
	fetched, outgoing *message.Message
	parseFailure      func() message.Failure
	variables         map[string]expression.Value
	// decodeFetchedBody decompresses the fetched body once.
	decodeFetchedBody func() ([]byte, error)
	// bodySource has the encoding of the outgoing body, which an edit of content_encoding must not affect.
	bodySource message.Message
	// initialBody and body are the decompressed body before and after the edits. They are valid if isBodyLoaded is set.
	initialBody, body []byte
	isBodyLoaded      bool
}

func newEditor(fetched, outgoing *message.Message, parseFailure func() message.Failure) *editor {
	return &editor{fetched: fetched, outgoing: outgoing, parseFailure: parseFailure, bodySource: outgoing.Copy(), variables: map[string]expression.Value{},
		decodeFetchedBody: sync.OnceValues(fetched.DecodeBody)}
}

// evaluateProgram runs program. Each variable is built once for all edits.
func (t *editor) evaluateProgram(program *expression.Program) (expression.Value, error) {
	for _, name := range program.UsedNames {
		if _, isBuilt := t.variables[name]; !isBuilt {
			t.variables[name] = t.fetched.BuildVariables([]string{name}, t.parseFailure)[name]
		}
	}
	return program.Eval(t.variables)
}
