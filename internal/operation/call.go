package operation

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/text"
)

// Call is an operation with flag values. Positional arguments are stored as flags too.
type Call struct {
	*Operation
	Flags *pflag.FlagSet

	request Request
}

// NewCall returns a call with every flag at its default value.
func (o *Operation) NewCall() *Call {
	c := &Call{Operation: o, Flags: pflag.NewFlagSet(o.Name(), pflag.ContinueOnError), request: o.New()}
	c.Flags.SortFlags = false
	c.Flags.SetOutput(io.Discard)
	c.request.Bind(c.Flags)
	return c
}

// ListKeys lists the names of the arguments and the flags.
func (c *Call) ListKeys() (keys []string) {
	c.Flags.VisitAll(func(f *pflag.Flag) { keys = append(keys, f.Name) })
	return keys
}

// Set sets the argument or flag called key. It never interprets value as another flag.
func (c *Call) Set(key, value string) error {
	f := c.Flags.Lookup(key)
	if f == nil {
		return app.NewUsageError("%s has no %q; %s", c.Name(), key, text.SuggestName(key, c.ListKeys(), "it has no arguments or flags"))
	}
	if err := f.Value.Set(value); err != nil {
		return app.NewUsageError("%s %q: %v", c.FormatKey(key), text.Truncate(value, maxQuotedLength), err)
	}
	f.Changed = true
	return nil
}

// FormatKey returns key as the help shows it: QUEUE for an argument, --limit for a flag.
func (c *Call) FormatKey(key string) string {
	if c.IsArgument(key) {
		return strings.ToUpper(key)
	}
	return "--" + key
}

// SetArguments sets the positional arguments, in order.
func (c *Call) SetArguments(values []string) error {
	args := c.ListArguments()
	for i, value := range values {
		if i >= len(args) && (len(args) == 0 || !args[len(args)-1].IsRepeatable) {
			return app.NewUsageError("unexpected argument %q; usage: `spillway %s`", value, c.Use)
		}
		if err := c.Set(args[min(i, len(args)-1)].Key, value); err != nil {
			return err
		}
	}
	return nil
}

// ParseCall returns the call of one of operations that argv names. argv omits the program's name.
func ParseCall(operations []*Operation, argv []string) (*Call, error) {
	var found *Operation
	nameWordCount := 0
	for _, o := range operations {
		name, _ := o.parseUse()
		if len(name) > nameWordCount && len(name) <= len(argv) && slices.Equal(name, argv[:len(name)]) {
			found, nameWordCount = o, len(name)
		}
	}
	if found == nil {
		return nil, app.NewUsageError("%q is not a command; `spillway --help` lists the commands", text.ShellJoin(argv...))
	}
	c := found.NewCall()
	if err := c.Flags.Parse(argv[nameWordCount:]); err != nil {
		return nil, app.UsageError{Err: err}
	}
	return c, c.SetArguments(c.Flags.Args())
}

// Values returns the values of the argument or flag called key, or nil if it was not set.
func (c *Call) Values(key string) []string {
	f := c.Flags.Lookup(key)
	if f == nil || !f.Changed {
		return nil
	}
	if list, ok := f.Value.(pflag.SliceValue); ok {
		return list.GetSlice()
	}
	return []string{f.Value.String()}
}

// BuildArgv returns the command line of the call, without the program name and without the flags in omittedKeys.
func (c *Call) BuildArgv(omittedKeys ...string) []string {
	var args, flags []string
	for _, a := range c.ListArguments() {
		args = append(args, c.Values(a.Key)...)
	}
	for _, key := range c.ListKeys() {
		if c.IsArgument(key) || slices.Contains(omittedKeys, key) {
			continue
		}
		for _, value := range c.Values(key) {
			if c.Flags.Lookup(key).NoOptDefVal == "" {
				flags = append(flags, "--"+key, value)
			} else if value == "true" {
				flags = append(flags, "--"+key)
			}
		}
	}
	return diagnose.BuildArgv(c.Name(), args, flags...)
}

// FormatLine returns the call as a shell command line, without the program name, execution flags or passwords.
func (c *Call) FormatLine() string { return text.ShellJoin(c.buildRedactedArgv()...) }

func (c *Call) buildRedactedArgv() []string {
	argv := c.BuildArgv(ExecutionFlagNames...)
	for i := range argv {
		argv[i] = endpoint.HidePasswords(argv[i])
	}
	return argv
}

// CheckRequiredArguments returns a usage error for the first required argument for which given returns false.
func (c *Call) CheckRequiredArguments(given func(key string) bool) error {
	for _, a := range c.ListArguments() {
		if !a.IsOptional && !given(a.Key) {
			return app.NewUsageError("%s is missing; usage: `spillway %s`", strings.ToUpper(a.Key), c.Use)
		}
	}
	return nil
}

// Validate checks the required arguments and the combination of flags. It does not use the broker.
func (c *Call) Validate() error {
	if err := c.CheckRequiredArguments(func(key string) bool { return c.Values(key) != nil }); err != nil {
		return err
	}
	if r, ok := c.request.(flagValidator); ok {
		if err := r.ValidateFlags(); err != nil {
			return app.UsageError{Err: err}
		}
	}
	return nil
}

// Run validates the call and executes it. After ctx ends, a generic error becomes an IncompleteError with the cause of ctx.
func (c *Call) Run(ctx context.Context, env *app.Env) (Result, error) {
	invocation := Invocation{Env: new(*env), Call: c}
	if request, ok := c.request.(savedPlanRequest); ok {
		if err := request.ApplySavedPlanFlags(c); err != nil {
			return nil, err
		}
	}
	if err := c.Validate(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if err := c.enforceExpressionLimits(cancel); err != nil {
		return nil, err
	}
	result, err := c.request.Run(ctx, &invocation)
	if ctx.Err() != nil && ExitCode(err) == ExitError {
		err = &action.IncompleteError{Err: context.Cause(ctx)}
	}
	return result, c.addExpressionFailures(result, err)
}
