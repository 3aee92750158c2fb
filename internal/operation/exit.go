package operation

import (
	"errors"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
)

// The process exit codes. Scripts depend on these values.
const (
	ExitOK          = 0
	ExitError       = 1
	ExitUsage       = 2
	ExitCheckFailed = 3
	ExitRefused     = 4
	ExitIncomplete  = 5
)

// CheckFailedError is the error of a command that ran and found a problem. It is empty if the result already describes the problem.
type CheckFailedError string

func (f CheckFailedError) Error() string { return string(f) }

// ExitCode returns the process exit code for the error of an operation.
func ExitCode(err error) int {
	switch {
	case err == nil:
		return ExitOK
	case IsErrorType[*action.IncompleteError](err):
		return ExitIncomplete
	case IsErrorType[*action.RefusalError](err):
		return ExitRefused
	case IsErrorType[app.UsageError](err):
		return ExitUsage
	case IsErrorType[CheckFailedError](err):
		return ExitCheckFailed
	}
	return ExitError
}

// IsErrorType reports whether err is or wraps an error of type E.
func IsErrorType[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
