package app

import (
	"fmt"
)

// UsageError is an invalid argument, flag or combination of flags. Its exit code is 2.
type UsageError struct{ Err error }

func (u UsageError) Error() string { return u.Err.Error() }

// NewUsageError returns a UsageError with a formatted message.
func NewUsageError(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }
