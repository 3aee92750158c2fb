package runbooks

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/goccy/go-yaml/ast"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/expression"
)

// template is text that contains {{ expressions }}.
type template struct {
	parts []templatePart
	// isExpression is set if the rendered text is compiled as an expression. Values are then inserted as literals, which prevents
	// injection.
	isExpression bool
}

type templatePart struct {
	text    string
	program *expression.Program
}

func (r *parser) parseTemplate(s *step, node ast.Node) *template {
	t := &template{}
	for rest := r.parseScalar(node); rest != ""; {
		before, after, opened := strings.Cut(rest, "{{")
		if before != "" {
			t.parts = append(t.parts, templatePart{text: before})
		}
		if !opened {
			break
		}
		source, after, closed := strings.Cut(after, "}}")
		rest = after
		if !closed {
			r.addErrorAt(node, "{{ is not closed; add }}")
		} else if program := r.compileExpression(s, node, source, expression.Compile); program != nil {
			t.parts = append(t.parts, templatePart{program: program})
		} else {
			t.parts = append(t.parts, templatePart{program: &expression.Program{}})
		}
	}
	// An expression between ":" and "@" is the password of a URL.
	for i := 1; i+1 < len(t.parts); i++ {
		if t.parts[i].program != nil && strings.HasSuffix(t.parts[i-1].text, ":") && strings.HasPrefix(t.parts[i+1].text, "@") {
			r.markSecret(t.parts[i].program)
		}
	}
	return t
}

func (t *template) listPrograms() []*expression.Program {
	var programs []*expression.Program
	for _, p := range t.parts {
		if p.program != nil {
			programs = append(programs, p.program)
		}
	}
	return programs
}

// literalText returns the text of a template that has no expression.
func (t *template) literalText() (s string, isLiteral bool) {
	for _, p := range t.parts {
		if p.program != nil {
			return "", false
		}
		s += p.text
	}
	return s, true
}

// soleExpression returns the expression of a template that contains nothing else.
func (t *template) soleExpression() (*expression.Program, bool) {
	if len(t.parts) != 1 {
		return nil, false
	}
	return t.parts[0].program, t.parts[0].program != nil
}

// renderWithPlaceholders replaces each expression with a value of unknown type, so that the surrounding code can be validated.
func (t *template) renderWithPlaceholders() string {
	rendered, err := t.substituteValues(func(*expression.Program) (expression.Value, error) { return unknownValue{}, nil })
	debuglog.IgnoreError("render template with placeholders", err)
	return rendered
}

type unknownValue struct{}

func (t *template) renderText(variables map[string]expression.Value) (string, error) {
	return t.substituteValues(func(p *expression.Program) (expression.Value, error) {
		v, err := p.Eval(variables)
		if err != nil {
			return nil, fmt.Errorf("in {{%s}}, %w", p.Source, err)
		}
		// An empty string would turn a missing limit or filter into no limit or no filter.
		if v == nil {
			return nil, fmt.Errorf("{{%s}} has no value; add an if condition to the step, or a default with ??", p.Source)
		}
		return v, nil
	})
}

func (t *template) substituteValues(evaluate func(*expression.Program) (expression.Value, error)) (string, error) {
	var output strings.Builder
	var openQuote rune // 0 outside a string literal
	for _, part := range t.parts {
		if part.program == nil {
			output.WriteString(part.text)
			openQuote = findOpenQuote(openQuote, part.text)
			continue
		}
		value, err := evaluate(part.program)
		if err != nil {
			return "", err
		}
		formatted, isValid := t.formatValue(value, openQuote)
		if !isValid {
			return "", fmt.Errorf("{{%s}} is not allowed between backticks; use double quotes", part.program.Source)
		}
		output.WriteString(formatted)
	}
	return output.String(), nil
}

// formatValue returns the text to insert for value. isValid is false for a string between backticks, which have no escape sequences.
func (t *template) formatValue(value expression.Value, openQuote rune) (formatted string, isValid bool) {
	formatted = expression.Format(value)
	switch value.(type) {
	case unknownValue:
		if openQuote == 0 {
			return `fromJSON("0")`, true
		}
		return "x", true
	case int, float64, bool:
		if t.isExpression && openQuote == 0 && strings.HasPrefix(formatted, "-") {
			return "(" + formatted + ")", true
		}
		return formatted, true
	}
	switch {
	case !t.isExpression:
		return formatted, true
	case openQuote == 0:
		return `"` + escapeStringLiteral(formatted) + `"`, true
	}
	return escapeStringLiteral(formatted), openQuote != '`'
}

func findOpenQuote(quote rune, code string) rune {
	escaped := false
	for _, c := range code {
		switch {
		case escaped:
			escaped = false
		case c == '\\' && quote != 0 && quote != '`':
			escaped = true
		case c == quote:
			quote = 0
		case quote == 0 && strings.ContainsRune("\"'`", c):
			quote = c
		}
	}
	return quote
}

// escapeStringLiteral escapes every character that could terminate a string literal or a comment.
func escapeStringLiteral(s string) string {
	var out strings.Builder
	for _, c := range s {
		if unicode.IsLetter(c) || unicode.IsDigit(c) || strings.ContainsRune(" -_.:@", c) || c > 0xffff {
			out.WriteRune(c)
		} else {
			fmt.Fprintf(&out, `\u%04x`, c)
		}
	}
	return out.String()
}
