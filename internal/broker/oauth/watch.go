package oauth

import (
	"context"
	"time"
)

// WaitForNewToken refreshes on schedule until the token differs from previousToken, and returns the new one.
// It returns false if ctx ends or s is closed first.
func (s *Source) WaitForNewToken(ctx context.Context, previousToken string) (string, bool) {
	for {
		current := s.startRefreshIfDue()
		if current.token.value != previousToken {
			return current.token.value, true
		}
		if !s.waitForEvent(ctx, current, nil) {
			return "", false
		}
	}
}

// WatchExpiry refreshes on schedule in the background until ctx ends. If the token is about to expire and
// has not been replaced, it calls stop with the cause, early enough for a move to settle its messages.
func (s *Source) WatchExpiry(ctx context.Context, stop func(cause error)) {
	if s == nil {
		return
	}
	go func() {
		// After an idle period the deadline may have passed with no attempt to refresh.
		if s.startRefreshIfDue().isPastStopDeadline() {
			waitCtx, cancel := context.WithTimeout(ctx, refreshWaitTimeout)
			s.waitForRefresh(waitCtx)
			cancel()
		}
		if err := s.waitForStopDeadline(ctx); err != nil {
			stop(err)
		}
	}()
}

// waitForStopDeadline returns the expiry error at the stop deadline, or nil if ctx ends or s is closed first.
// It ignores the deadline until the broker's clock is known.
func (s *Source) waitForStopDeadline(ctx context.Context) error {
	for {
		current := s.startRefreshIfDue()
		var deadline <-chan time.Time
		if current.isAccepted && current.hasExpiry() {
			if current.isPastStopDeadline() {
				return current.newExpiryError()
			}
			deadline = time.After(time.Until(current.computeStopDeadline()))
		}
		if !s.waitForEvent(ctx, current, deadline) {
			return nil
		}
	}
}

// waitForEvent blocks until current is stale, the next attempt is due or deadline, which may be nil, fires.
// It returns false if ctx ends or s is closed first.
func (s *Source) waitForEvent(ctx context.Context, current state, deadline <-chan time.Time) bool {
	var nextAttempt <-chan time.Time
	if !current.isRefreshing {
		// A timer does not advance while the machine is suspended, so the wall clock is read again at intervals.
		nextAttempt = time.After(min(time.Until(current.computeNextAttempt()), maxRetryDelay))
	}
	select {
	case <-ctx.Done():
		return false
	case <-s.lifecycle.Done():
		return false
	case <-current.changed:
	case <-nextAttempt:
	case <-deadline:
	}
	return true
}
