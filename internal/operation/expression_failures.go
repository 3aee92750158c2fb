package operation

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/text"
)

// FlagExpression is the compiled value of an expression flag.
type FlagExpression struct {
	*expression.Program
	FlagName string
}

func (e FlagExpression) String() string {
	return fmt.Sprintf("--%s %s", e.FlagName, text.ShellJoin(text.Truncate(e.Source, maxQuotedLength)))
}

func (e FlagExpression) wrapLimitError(err error) error {
	return fmt.Errorf("%s: %w; simplify the expression, or remove a nested loop", e, err)
}

// listExpressions returns the expression flags that are set.
func (c *Call) listExpressions() []FlagExpression {
	var expressions []FlagExpression
	c.Flags.VisitAll(func(f *pflag.Flag) {
		v, isExpression := f.Value.(*expressionValue)
		if isExpression && *v.program != nil {
			expressions = append(expressions, FlagExpression{*v.program, f.Name})
		}
	})
	return expressions
}

// enforceExpressionLimits rejects an expression that exceeds a limit with no input,
// and arranges for cancel to be called when one exceeds it later.
func (c *Call) enforceExpressionLimits(cancel func(error)) error {
	for _, e := range c.listExpressions() {
		_, err := e.Test(nil)
		if errors.Is(err, expression.ErrLimit) {
			return app.UsageError{Err: e.wrapLimitError(err)}
		}
		e.OnLimit(func(err error) { cancel(e.wrapLimitError(err)) })
	}
	return nil
}

// TakeExpressionFailures returns runErr joined with the recorded failures of the call's expressions, and clears those.
// A move calls it before its outcome is logged, so that the status is "stopped".
func (c *Call) TakeExpressionFailures(runErr error) error {
	var err error
	for _, e := range c.listExpressions() {
		failures := e.Failures()
		e.Reset()
		if failures.Limit != nil && runErr != nil {
			continue // it cancelled the call, so it is the cause of runErr
		}
		if failures.UnreadableCount > 0 {
			err = errors.Join(err, fmt.Errorf("%s cannot read the body of %s, which stayed in the source; the first failure: %w; "+
				"select them by a property or a header instead", e, text.FormatPlural(failures.UnreadableCount, "message"), failures.FirstUnreadable))
		}
		if failures.Limit != nil {
			err = errors.Join(err, e.wrapLimitError(failures.Limit))
		} else if failures.First != nil {
			err = errors.Join(err, fmt.Errorf("%s failed on %s of %s; the first failure: %w; "+
				"correct the expression, or test the value first with type() or matches",
				e, text.FormatCount(failures.FailureCount), text.FormatPlural(failures.EvaluationCount, "message"), failures.First))
		}
	}
	if err == nil {
		return runErr
	}
	return errors.Join(runErr, err)
}

// addExpressionFailures is TakeExpressionFailures for a finished call. It also sets the error of a dry run's outcome.
func (c *Call) addExpressionFailures(result Result, runErr error) error {
	err := c.TakeExpressionFailures(runErr)
	if outcome, isAction := result.(*action.Outcome); isAction && err != nil && outcome.Error == nil {
		outcome.Error = new(err.Error())
	}
	return err
}

// ResetExpressionFailures clears the failure counts of every expression flag of the running call.
// A command calls it before it evaluates the same messages again, so that each counts once.
func (e *Invocation) ResetExpressionFailures() {
	for _, program := range e.Call.listExpressions() {
		program.Reset()
	}
}
