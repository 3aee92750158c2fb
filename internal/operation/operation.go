// Package operation defines a command: its flags, its call, its result and its exit code. The CLI, runbook steps
// and TUI forms all set the same flags on a Call, and then run it.
package operation

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Operation is the definition of a command.
type Operation struct {
	// Use is the name and the arguments, as in "diagnose [PATTERN...]". Each argument is also a key, in lower case.
	Use     string
	Summary string
	Help    string
	Example string
	// Formats lists the values of --output other than text and json. If it is not empty, the result must be a Renderer.
	Formats []string
	// IsAction is true if the operation changes the broker.
	IsAction bool
	New      func() Request
}

// Request holds the arguments and flags of one call of an operation.
type Request interface {
	Bind(*pflag.FlagSet)
	// Run may return both a result and an error.
	Run(context.Context, *Invocation) (Result, error)
}

// flagValidator is a Request with flags that depend on each other.
type flagValidator interface {
	// ValidateFlags returns an error for an invalid combination of flags. It does not use the broker.
	ValidateFlags() error
}

// savedPlanRequest is a Request that accepts --plan.
type savedPlanRequest interface{ ApplySavedPlanFlags(*Call) error }

// maxQuotedLength is the number of characters of a flag value that an error message quotes.
const maxQuotedLength = 200

// Argument is a positional argument.
type Argument struct {
	Key                      string
	IsOptional, IsRepeatable bool
}

func (o *Operation) parseUse() (name []string, args []Argument) {
	for word := range strings.FieldsSeq(o.Use) {
		if word == strings.ToLower(word) {
			name = append(name, word)
			continue
		}
		key := strings.ReplaceAll(strings.ToLower(strings.Trim(word, "[.]")), "_", "-")
		args = append(args, Argument{key, word[0] == '[', strings.Contains(word, "...")})
	}
	return name, args
}

// Name returns the name of the command, such as "audit list".
func (o *Operation) Name() string {
	name, _ := o.parseUse()
	return strings.Join(name, " ")
}

// ListArguments lists the positional arguments.
func (o *Operation) ListArguments() []Argument {
	_, args := o.parseUse()
	return args
}

// IsArgument reports whether a key is one of the positional arguments.
func (o *Operation) IsArgument(key string) bool {
	return slices.ContainsFunc(o.ListArguments(), func(a Argument) bool { return a.Key == key })
}
