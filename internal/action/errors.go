package action

import "fmt"

// RefusalError means that Guard stopped an action before it changed anything.
type RefusalError struct{ Guard, Text string }

func (e *RefusalError) Error() string {
	if e.Guard == GuardUnconfirmed {
		return "nothing was changed: " + e.Text
	}
	if ValidateOverridableGuard(e.Guard) == nil {
		return fmt.Sprintf("refused by %s: %s (override with --allow %s)", e.Guard, e.Text, e.Guard)
	}
	return fmt.Sprintf("refused by %s: %s", e.Guard, e.Text)
}

// IncompleteError is the error of an action that started and did not finish.
type IncompleteError struct{ Err error }

func (e *IncompleteError) Error() string { return e.Err.Error() }
func (e *IncompleteError) Unwrap() error { return e.Err }
