package wait

import (
	"context"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Backoff is a sequence of delays that double from Initial to Max.
type Backoff struct {
	Initial, Max time.Duration
	// Timeout bounds the total time of Retry. 0 is no limit.
	Timeout time.Duration
}

// NewSequence returns the delays, for a loop that Retry does not fit. NextBackOff returns the next one, and Reset starts again.
func (b Backoff) NewSequence() backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: b.Initial, MaxInterval: b.Max, Multiplier: 2}
}

// Retry calls attempt until it returns nil or an error that isTransient rejects, the timeout expires or ctx ends.
// It returns the last error, or the cause of ctx. name identifies the operation in the debug log.
func Retry(ctx context.Context, name string, delays Backoff, isTransient func(error) bool, attempt func() error) error {
	var lastErr error
	operation := func() (struct{}, error) {
		lastErr = attempt()
		if lastErr != nil && !isTransient(lastErr) {
			return struct{}{}, backoff.Permanent(lastErr)
		}
		return struct{}{}, lastErr
	}
	logRetry := func(err error, delay time.Duration) {
		slog.Debug("retry", "operation", name, "delay", delay, "error", err)
	}
	_, err := backoff.Retry(ctx, operation, backoff.WithBackOff(delays.NewSequence()), backoff.WithMaxElapsedTime(delays.Timeout), backoff.WithNotify(logRetry))
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return lastErr
}
