package move

import (
	"errors"
	"fmt"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
)

var (
	// ErrNotAccepted is wrapped by the error of a Confirmation if the sink certainly does not have the message.
	ErrNotAccepted = errors.New("the message was not stored")
	// ErrMessagesMissing is wrapped by an error if the broker's counts do not account for every message.
	ErrMessagesMissing = errors.New("messages are missing")
)

// PermanentError is an error after which a move does not reconnect.
type PermanentError struct{ Err error }

func (e PermanentError) Error() string { return e.Err.Error() }
func (e PermanentError) Unwrap() error { return e.Err }

// NewPermanentError formats a PermanentError.
func NewPermanentError(format string, args ...any) error {
	return PermanentError{fmt.Errorf(format, args...)}
}

func isPermanent(err error) bool {
	_, hasType := errors.AsType[PermanentError](err)
	return hasType || errors.Is(err, brokererr.ErrLogin) || errors.Is(err, brokererr.ErrForbidden)
}

// HoldLimitError means that a Reader must requeue its unacked messages before it reads more.
// A scan ends with a partial result. A move opens the source again.
type HoldLimitError struct{ Reason string }

func (e HoldLimitError) Error() string { return e.Reason }

func isHoldLimit(err error) bool {
	_, hasType := errors.AsType[HoldLimitError](err)
	return hasType
}
