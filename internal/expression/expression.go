// Package expression implements the language of --where, --by, --key, --until and runbooks. It is expr, with the additional rule
// that a comparison with a missing value is false.
package expression

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/types"
	"github.com/expr-lang/expr/vm"

	"github.com/spillway-mq/spillway/internal/text"
)

// VariableTypes are the variables that an expression may use, with their types.
type VariableTypes = types.Map

// The types of Names.
var (
	Text    = types.String
	Number  = types.Float64
	Bool    = types.Bool
	Dynamic = types.Any
	// Document is a parsed value that also has a text form. Where an operator or a function
	// requires a string, the program reads the variable whose name has TextSuffix appended.
	Document = documentType{types.Any}
)

type documentType struct{ types.Type }

// TextSuffix is appended to the name of a Document variable to name its text form.
const TextSuffix = "$text"

// maxSourceBytes bounds the parser's memory and recursion depth.
const maxSourceBytes = 128 << 10

// maxErrorLength, in characters, truncates an evaluation error, which may quote a large value.
const maxErrorLength = 200

// Program is a compiled expression.
type Program struct {
	Source string
	// UsedNames lists the variables that the expression reads, so that a caller can skip computing the others.
	UsedNames []string

	program *vm.Program
	metered bool
	failureLog
}

// Error is an error in an expression. Column is 1-based.
type Error struct {
	Column  int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("at column %d: %s", e.Column, e.Message) }

// Compile compiles an expression with any result type.
func Compile(source string, names VariableTypes) (*Program, error) {
	return compileProgram(source, names, false)
}

// CompileCondition compiles an expression with a boolean result.
func CompileCondition(source string, names VariableTypes) (*Program, error) {
	return compileProgram(source, names, true)
}

func compileProgram(source string, names VariableTypes, isCondition bool) (*Program, error) {
	if strings.TrimSpace(source) == "" {
		return nil, &Error{1, "the expression is empty"}
	}
	if len(source) > maxSourceBytes {
		return nil, &Error{1, "the expression is longer than the limit of " + text.FormatBytes(maxSourceBytes)}
	}
	// Type-check the original source first, because the rewriter erases static types.
	options := []expr.Option{expr.Env(names)}
	for name := range names {
		options = append(options, expr.DisableBuiltin(name))
	}
	checked, err := expr.Compile(source, options...)
	if err != nil {
		return nil, wrapCompileError(err, names)
	}
	if t := checked.Node().Type(); isCondition && t != nil && t.Kind() != reflect.Bool && t.Kind() != reflect.Interface {
		return nil, &Error{1, `the result must be true or false; use a comparison, as in x == "a"`}
	}
	dynamicNames := VariableTypes{budgetVariable: Dynamic}
	for name := range names {
		dynamicNames[name] = Dynamic
		dynamicNames[name+TextSuffix] = Dynamic
	}
	r := &rewriter{names: names}
	program, err := expr.Compile(source, append(options, expr.Env(dynamicNames), expr.Patch(r), expr.Patch(documentGuard{names}),
		expr.Function("$field", lookupField), expr.Function("$readable", requireReadable),
		expr.Function("$fromJSON", decodeJSONText), expr.Function("$approximate", approximateNumber),
		expr.Function("$compare", compareValues), expr.Function("$charge", chargeValue), expr.Function("$dynamic", returnArgument))...)
	if err != nil {
		return nil, wrapCompileError(err, names)
	}
	return &Program{Source: source, UsedNames: listVariables(program.Node(), dynamicNames), program: program, metered: r.metered}, nil
}

func wrapCompileError(err error, names VariableTypes) error {
	e, ok := errors.AsType[*file.Error](err)
	if !ok {
		return err
	}
	message := e.Message
	if name, unknown := strings.CutPrefix(message, "unknown name "); unknown {
		message += "; " + text.SuggestName(name, slices.Sorted(maps.Keys(names)), "") + " (put a string in quotes)"
	} else if strings.Contains(message, `Operator("=")`) {
		message = "= is not a comparison operator; use =="
	}
	return &Error{e.From + 1, message}
}

// Eval returns the expression's value, which is nil if it depends on a missing value. It records a failure.
func (p *Program) Eval(variables map[string]Value) (Value, error) {
	value, err := p.runProgram(variables)
	p.recordEvaluation(err)
	return value, err
}

// Matches reports whether a condition is true. It records a failure, and returns false for one.
func (p *Program) Matches(variables map[string]Value) bool {
	isTrue, err := p.Test(variables)
	p.recordEvaluation(err)
	return isTrue
}

// Test evaluates a condition, and returns a failure instead of recording it.
func (p *Program) Test(variables map[string]Value) (bool, error) {
	value, err := p.runProgram(variables)
	if err != nil || value == nil {
		return false, err
	}
	isTrue, isBool := value.(bool)
	if !isBool {
		return false, &Error{1, "the result is not true or false"}
	}
	return isTrue, nil
}

// typeNames translates the Go types in the virtual machine's errors.
var typeNames = strings.NewReplacer("interface conversion: interface {} is", "the value is of type",
	"map[string]interface {}", "map", "[]interface {}", "array")

func (p *Program) runProgram(variables map[string]Value) (Value, error) {
	err := p.Failures().Limit
	if err != nil {
		return nil, err
	}
	var value Value
	if p.metered {
		value, err = runMetered(p.program, variables)
	} else {
		value, err = expr.Run(p.program, variables)
	}
	if errors.Is(err, errBudget) {
		return nil, errBudget
	}
	if unreadable, isUnreadable := errors.AsType[*UnreadableError](err); isUnreadable {
		return nil, unreadable
	}
	located, isLocated := errors.AsType[*file.Error](err)
	if !isLocated {
		return value, err
	}
	// The virtual machine has its own allocation budget, and no typed error for it.
	if located.Message == "memory budget exceeded" {
		return nil, fmt.Errorf("%w of %s allocated elements", ErrLimit, text.FormatCount(int(conf.DefaultMemoryBudget)))
	}
	return nil, &Error{located.From + 1, text.Truncate(typeNames.Replace(located.Message), maxErrorLength)}
}
