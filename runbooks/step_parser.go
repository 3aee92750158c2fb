package runbooks

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"

	"github.com/spillway-mq/spillway/internal/commands"
	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/yamlfile"
)

// step is an operation, a confirmation prompt, or an external program.
type step struct {
	id, kind  string
	node      ast.Node
	condition *expression.Program
	// After a failure the run continues if continueOnError is set. Otherwise it executes failureSteps and stops.
	continueOnError bool
	failureSteps    []*step

	op    *operation.Operation
	flags []flagValue
	argv  []*template // the prompt text, or a program and its arguments
	// dependencyIDs lists the earlier steps whose results this step reads.
	dependencyIDs []string
}

// flagValue is one value of one flag.
type flagValue struct {
	key   string
	value *template
}

const (
	confirmKind = "confirm"
	runKind     = "run"
)

// operatorOnlyFlags cannot be set by a step, because the runbook could then confirm or approve its own actions.
var operatorOnlyFlags = []string{"yes", "approved-by", "plan", "save-plan", "resume"}

func normalizeKey(key string) string {
	return strings.NewReplacer("_", " ", "-", " ", ".", " ").Replace(strings.ToLower(key))
}

func (r *parser) parseSteps(node ast.Node) (steps []*step) {
	if node.Type() != ast.SequenceType {
		r.addErrorAt(node, "steps must be a list; start each step with -")
		return nil
	}
	for _, item := range yamlfile.ListItems(node) {
		steps = append(steps, r.parseStep(item))
	}
	return steps
}

func (r *parser) parseStep(node ast.Node) *step {
	s := &step{node: node}
	entries, err := r.file.ListEntries(node)
	r.addError(err)
	operations := listStepOperations()
	known := []string{"id", "if", "on_failure", confirmKind, runKind}
	for _, o := range operations {
		known = append(known, o.Name())
	}
	var onFailure ast.Node
	initialErrorCount := len(r.parseErrors)
	for _, entry := range entries {
		key := normalizeKey(yamlfile.ReadKey(entry))
		i := slices.IndexFunc(operations, func(o *operation.Operation) bool { return o.Name() == key })
		switch {
		case key == "id":
			s.id = r.parseScalar(entry.Value)
			if r.stepsByID[s.id] != nil || s.id == "" || strings.Contains(s.id, "/") {
				r.addErrorAt(entry.Value, "step id %q is a duplicate or invalid; use a unique id of letters, digits and _", s.id)
			}
		case key == "if":
			source := strings.TrimSpace(r.parseScalar(entry.Value))
			if inner, braced := strings.CutPrefix(source, "{{"); braced && strings.Count(source, "{{") == 1 {
				source = strings.TrimSuffix(inner, "}}")
			}
			s.condition = r.compileExpression(s, entry.Value, source, expression.CompileCondition)
		case key == "on failure":
			onFailure = entry.Value
		case i < 0 && key != confirmKind && key != runKind:
			r.addError(r.file.NewUnknownKeyError(entry, "step or key", known))
		case s.kind != "":
			r.addErrorAt(entry.Key, "this step already has the command %s; start a new step with -", s.kind)
		case i >= 0:
			s.kind, s.op = key, operations[i]
			r.parseFlags(s, entry)
		default:
			s.kind = key
			r.parseExternalStep(s, entry.Value)
		}
	}
	if s.kind == "" && err == nil && len(r.parseErrors) == initialErrorCount {
		r.addErrorAt(node, "this step has no command; add a Spillway command, confirm or run")
	}
	if s.id != "" {
		r.stepsByID[s.id] = s
	}
	r.parseOnFailure(s, onFailure)
	return s
}

// listStepOperations returns the operations that a step can run.
func listStepOperations() []*operation.Operation {
	isExcluded := func(o *operation.Operation) bool {
		return strings.HasPrefix(o.Name(), "context") || o.Name() == "serve"
	}
	return slices.DeleteFunc(append(commands.ListOperations(), newRunOperation()), isExcluded)
}

func (r *parser) parseOnFailure(s *step, onFailure ast.Node) {
	if word, isScalar := yamlfile.ReadScalar(onFailure); isScalar {
		s.continueOnError = strings.EqualFold(word, "continue")
		if !s.continueOnError && !strings.EqualFold(word, "stop") {
			r.addErrorAt(onFailure, "on_failure must be stop, continue, or a list of steps")
		}
	} else if onFailure != nil {
		s.failureSteps = r.parseSteps(onFailure)
	}
}

// compileExpression records an error and returns nil if source is invalid.
func (r *parser) compileExpression(s *step, node ast.Node, source string, compile compileFunc) *expression.Program {
	r.expressionCount++
	if r.expressionCount == maxExpressionCount+1 {
		r.addErrorAt(node, "the expressions exceed the limit of %s; split the runbook", text.FormatCount(maxExpressionCount))
	}
	if r.expressionCount > maxExpressionCount {
		return nil
	}
	program, err := compile(source, r.names)
	if err != nil {
		r.addErrorAt(node, "in %q, %v", text.Truncate(strings.TrimSpace(source), maxQuotedSourceLength), err)
		return nil
	}
	r.checkReferences(s, node, program)
	return program
}

var interpreterPattern = regexp.MustCompile(`^(?:(?:ba|da|z|k|c|fi|a)?sh|pwsh|powershell|cmd|python[\d.]*|perl|ruby|node)(?:\.exe)?$`)

func (r *parser) parseExternalStep(s *step, node ast.Node) {
	if s.kind == confirmKind {
		s.argv = []*template{r.parseTemplate(s, node)}
		return
	}
	if node.Type() != ast.SequenceType || len(yamlfile.ListItems(node)) == 0 {
		r.addErrorAt(node, "run does not accept a shell command line; use a list of arguments, as in [kubectl, get, pods]")
		return
	}
	interpreter, script := "", false
	for i, item := range yamlfile.ListItems(node) {
		word := r.parseTemplate(s, item)
		s.argv = append(s.argv, word)
		literal, isLiteral := word.literalText()
		switch {
		case !isLiteral && i == 0:
			r.addErrorAt(item, "the program name cannot be a parameter; use a literal name")
		case !isLiteral && (script || interpreter == "ssh"):
			r.addErrorAt(item, "%s would execute this parameter as code; read it from $SPILLWAY_PARAM_NAME, or pass it as a later argument", interpreter)
		case interpreter == "" && (interpreterPattern.MatchString(filepath.Base(literal)) || filepath.Base(literal) == "ssh"):
			interpreter, script = filepath.Base(literal), true
		case !strings.HasPrefix(literal, "-") && !strings.EqualFold(literal, "/c") && literal != "pipefail":
			script = false
		}
	}
}

type compileFunc func(source string, names expression.VariableTypes) (*expression.Program, error)
