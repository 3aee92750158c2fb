package runbooks

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml/ast"

	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/yamlfile"
)

// flagParser parses the flags of one operation step. It sets them on call to validate them.
type flagParser struct {
	*parser
	step *step
	call *operation.Call
	// hasRuntimeValues is set if a value depends on an expression, so that call cannot be validated as a whole.
	hasRuntimeValues bool
}

func (r *parser) parseFlags(s *step, command *ast.MappingValueNode) {
	flags := &flagParser{parser: r, step: s, call: s.op.NewCall()}
	initialErrorCount := len(r.parseErrors)
	arguments := s.op.ListArguments()
	if _, isPositional := yamlfile.ReadScalars(command.Value); isPositional && len(arguments) > 0 {
		for i, item := range yamlfile.ListItems(command.Value) {
			flags.parseFlag(arguments[min(i, len(arguments)-1)].Key, item)
		}
	} else {
		flags.parseMapping(command.Value)
	}
	err := flags.call.CheckRequiredArguments(func(key string) bool {
		return slices.ContainsFunc(s.flags, func(flag flagValue) bool { return flag.key == key })
	})
	if err == nil && !flags.hasRuntimeValues {
		err = flags.call.Validate()
	}
	if err != nil && len(r.parseErrors) == initialErrorCount {
		r.addErrorAt(command.Key, "%v", err)
	}
}

func (p *flagParser) parseMapping(node ast.Node) {
	entries, err := p.file.ListEntries(node)
	p.addError(err)
	for _, entry := range entries {
		key := strings.ReplaceAll(normalizeKey(yamlfile.ReadKey(entry)), " ", "-")
		if key == "queue" && p.call.Flags.Lookup(key) == nil {
			key = "pattern"
		}
		switch {
		case p.call.Flags.Lookup(key) == nil:
			p.addError(p.file.NewUnknownKeyError(entry, "key of "+p.step.kind, p.call.ListKeys()))
		case slices.Contains(operatorOnlyFlags, key):
			p.addErrorAt(entry.Key, "%s can be set only on the command line; remove it", key)
		default:
			p.parseFlag(key, entry.Value)
		}
	}
}

func (p *flagParser) parseFlag(key string, node ast.Node) {
	if node.Type() == ast.NullType {
		return
	}
	if key == "set" && node.Type() == ast.MappingType {
		p.parseNestedParams(node)
		return
	}
	flag := p.call.Flags.Lookup(key)
	if len(yamlfile.ListItems(node)) > 1 && !operation.IsRepeatable(flag) {
		p.addErrorAt(node, "%s takes one value; remove the others", key)
	}
	for _, item := range yamlfile.ListItems(node) {
		value := p.parseTemplate(p.step, item)
		value.isExpression = flag.Value.Type() == operation.ExpressionKind || flag.Value.Type() == operation.EditKind
		p.step.flags = append(p.step.flags, flagValue{key, value})
		p.validateValue(key, value, item)
	}
}

// parseNestedParams converts the parameter mapping of a nested runbook to --set KEY=VALUE flags.
func (p *flagParser) parseNestedParams(node ast.Node) {
	entries, err := p.file.ListEntries(node)
	p.addError(err)
	for _, entry := range entries {
		value := p.parseTemplate(p.step, entry.Value)
		value.parts = slices.Insert(value.parts, 0, templatePart{text: yamlfile.ReadKey(entry) + "="})
		p.step.flags = append(p.step.flags, flagValue{"set", value})
		p.hasRuntimeValues = true
	}
}

func (p *flagParser) validateValue(key string, value *template, node ast.Node) {
	sample, isLiteral := value.literalText()
	if !isLiteral {
		p.hasRuntimeValues = true
	}
	if _, isSoleExpression := value.soleExpression(); isSoleExpression && value.isExpression {
		p.addErrorAt(node, "a parameter cannot be used as an expression; use it in a comparison, as in headers.tenant == {{ tenant }}")
		return
	}
	if !isLiteral && value.isExpression {
		sample = value.renderWithPlaceholders()
	}
	// Other runtime values are set to "", which is not validated.
	err := setFlag(p.call, key, sample)
	if err != nil && (isLiteral || value.isExpression) {
		p.addErrorAt(node, "%v", err)
	}
}

// setFlag sets a flag of call. A boolean flag also accepts yes, no, on and off.
func setFlag(call *operation.Call, key, value string) error {
	if call.Flags.Lookup(key).NoOptDefVal != "" {
		isEnabled, ok := yamlfile.ParseBool(value)
		if !ok {
			return errors.New(key + " must be true or false")
		}
		value = strconv.FormatBool(isEnabled)
	}
	return call.Set(key, value)
}
