package runbooks

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/goccy/go-yaml/ast"

	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/yamlfile"
)

// parser collects the errors of a runbook, so that one `runbook check` reports all of them.
type parser struct {
	*Runbook
	parseErrors     []error
	stepsByID       map[string]*step // the steps parsed so far
	expressionCount int
}

func (r *parser) addErrorAt(node ast.Node, format string, args ...any) {
	r.addError(r.file.NewErrorAt(node, format, args...))
}

func (r *parser) addError(err error) {
	if err != nil && len(r.parseErrors) < maxReportedErrors {
		r.parseErrors = append(r.parseErrors, err)
	}
}

// parseFields returns the values of a mapping by canonical key. A key that is not in known is an error.
func (r *parser) parseFields(node ast.Node, known ...string) map[string]ast.Node {
	entries, err := r.file.ListEntries(node)
	r.addError(err)
	fields := map[string]ast.Node{}
	for _, entry := range entries {
		switch key := yamlfile.CanonicalizeKey(yamlfile.ReadKey(entry)); {
		case !slices.Contains(known, key):
			r.addError(r.file.NewUnknownKeyError(entry, "key", known))
		case fields[key] != nil:
			r.addErrorAt(entry.Key, "duplicate key %s; remove one", key)
		default:
			fields[key] = entry.Value
		}
	}
	return fields
}

func (r *parser) parseScalar(node ast.Node) string {
	s, ok := yamlfile.ReadScalar(node)
	if !ok && node != nil {
		r.addErrorAt(node, "expected a single value; quote a value that starts with {{")
	}
	return s
}

var identifierPattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// Read parses and validates a runbook. It does not connect to a broker.
func Read(name string, source io.Reader) (*Runbook, error) {
	file, err := yamlfile.Read(name, source)
	if err != nil {
		return nil, err
	}
	book := &Runbook{Name: name, Params: []Param{}, file: file, names: expression.VariableTypes{stepsVariable: expression.Dynamic}}
	r := &parser{stepsByID: map[string]*step{}, Runbook: book}
	top := r.parseFields(file.Root, "version", "name", "description", "params", "steps")
	if node := top["version"]; node != nil && r.parseScalar(node) != Version {
		return nil, file.NewErrorAt(node, "this release reads runbooks of version %s; upgrade Spillway", Version)
	}
	if top["name"] != nil {
		r.Name = r.parseScalar(top["name"])
	}
	r.Description = r.parseScalar(top["description"])
	params, err := file.ListEntries(top["params"])
	r.addError(err)
	if len(params) > maxParamCount {
		return nil, file.NewErrorAt(params[maxParamCount].Key, "the parameters exceed the limit of %d; split the runbook", maxParamCount)
	}
	for _, entry := range params {
		r.parseParam(entry)
	}
	if node := top["steps"]; node != nil && node.Type() != ast.NullType {
		r.steps = r.parseSteps(node)
	}
	if len(r.steps) == 0 && len(r.parseErrors) == 0 {
		return nil, fmt.Errorf("%s has no steps; `spillway runbook list triage` prints an example", name)
	}
	return r.Runbook, errors.Join(r.parseErrors...)
}

func (r *parser) parseParam(entry *ast.MappingValueNode) {
	p := Param{Name: yamlfile.ReadKey(entry)}
	if !identifierPattern.MatchString(p.Name) || p.Name == stepsVariable {
		r.addErrorAt(entry.Key, "invalid parameter name %q; use letters, digits and _, and not the reserved name steps", p.Name)
	}
	fields := r.parseFields(entry.Value, "default", "description", "secret")
	if node := fields["default"]; node != nil {
		p.Default = new("")
		if node.Type() != ast.NullType {
			p.Default = new(r.parseScalar(node))
		}
	}
	if node := fields["secret"]; node != nil {
		secret, isBool := yamlfile.ParseBool(r.parseScalar(node))
		if !isBool {
			r.addErrorAt(node, "secret must be true or false")
		}
		p.secret = &secret
	}
	p.Description = r.parseScalar(fields["description"])
	r.Params = append(r.Params, p)
	r.names[p.Name] = expression.Dynamic
}
