package operation

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/expression"
)

// ScalarValue is a pflag.Value that validates its input, and keeps the original text for plans and forms.
type ScalarValue struct {
	// TypeName is the placeholder for the value in the help, such as QUEUE.
	TypeName string
	// Parse validates the text and stores the parsed value.
	Parse func(string) error
	text  string
}

// Type returns the placeholder for the value in the help.
func (v *ScalarValue) Type() string { return v.TypeName }

// String returns the last valid text.
func (v *ScalarValue) String() string { return v.text }

// Set parses s, and keeps it if it is valid.
func (v *ScalarValue) Set(s string) error {
	err := v.Parse(s)
	if err == nil {
		v.text = s
	}
	return err
}

// ListValue is a pflag.SliceValue for a repeatable flag.
type ListValue struct {
	// TypeName is the placeholder for one item in the help.
	TypeName string
	// ValidateItem returns an error for an invalid item.
	ValidateItem func(string) error
	// SplitsOnComma makes each value a comma-separated list, converted to lower case and without spaces.
	SplitsOnComma bool
	// Target receives the items.
	Target *[]string
}

// Type returns the placeholder for one item in the help.
func (l *ListValue) Type() string { return l.TypeName }

// String joins the items with commas.
func (l *ListValue) String() string { return strings.Join(*l.Target, ",") }

// GetSlice returns the items.
func (l *ListValue) GetSlice() []string { return *l.Target }

// Append is the same as Set.
func (l *ListValue) Append(s string) error { return l.Set(s) }

// Replace replaces the items without validating them.
func (l *ListValue) Replace(items []string) error {
	*l.Target = items
	return nil
}

// Set appends the items in s. It appends none if one is invalid.
func (l *ListValue) Set(s string) error {
	items := []string{s}
	if l.SplitsOnComma {
		items = strings.Split(strings.ToLower(strings.ReplaceAll(s, " ", "")), ",")
	}
	for _, item := range items {
		if err := l.ValidateItem(item); err != nil {
			return err
		}
	}
	*l.Target = append(*l.Target, items...)
	return nil
}

// IsRepeatable reports whether f may be given more than once.
func IsRepeatable(f *pflag.Flag) bool {
	_, isList := f.Value.(*ListValue)
	return isList
}

// expressionValue is a flag whose compiled program Call.Run monitors for failures.
type expressionValue struct {
	ScalarValue
	program **expression.Program
}
