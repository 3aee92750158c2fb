package oauth

import (
	"errors"
	"fmt"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxRefreshMargin bounds how long before its expiry a token is refreshed. A short-lived one is refreshed at half its lifetime.
	maxRefreshMargin = 5 * time.Minute
	// opaqueRefreshInterval is the refresh interval of a token that has no exp claim.
	opaqueRefreshInterval = time.Minute

	// The delay between two attempts is a third of the time until the stop deadline, within these bounds.
	minRetryDelay = 200 * time.Millisecond
	maxRetryDelay = 30 * time.Second
	// expiredRetryDelay is the delay between two attempts after the expiry.
	expiredRetryDelay = 2 * time.Second

	// The stop margin is the time that a job has to settle its messages: a fifth of the lifetime, within these bounds.
	minStopMargin = time.Second
	maxStopMargin = 30 * time.Second
	// maxCachedStopMargin applies while the command prints the same token. Caches usually renew one 10 s or more before its expiry.
	maxCachedStopMargin = 5 * time.Second
)

var (
	errTokenUnchanged = errors.New("token_command printed no newer token; log in again, or make it renew the token earlier")
	errCommandRunning = errors.New("token_command has not finished; run it in a shell to find the cause")
)

// state is a snapshot of a Source. The times that its methods return are on the local clock.
type state struct {
	token token
	// clockSkew is the broker's time minus the local time.
	clockSkew time.Duration
	// isAccepted is set when the management API has accepted a token, which is when clockSkew becomes known.
	isAccepted   bool
	isRefreshing bool
	// attemptedAt is when the last run of the command ended.
	attemptedAt time.Time
	// refreshErr is why that run did not replace token, or nil.
	refreshErr error
	// changed is closed when this snapshot becomes stale.
	changed chan struct{}
}

func (s state) hasExpiry() bool { return !s.token.expiresAt.IsZero() }

func (s state) expiresAt() time.Time { return s.token.expiresAt.Add(-s.clockSkew) }

func (s state) isExpired() bool { return s.hasExpiry() && !time.Now().Before(s.expiresAt()) }

// lifetime is the validity that the token had left when it was received.
func (s state) computeLifetime() time.Duration { return s.expiresAt().Sub(s.token.receivedAt) }

// computeStopDeadline returns the time at which a job must stop unless the token has been replaced. It requires hasExpiry.
func (s state) computeStopDeadline() time.Time {
	maxMargin := maxStopMargin
	if errors.Is(s.refreshErr, errTokenUnchanged) {
		maxMargin = maxCachedStopMargin
	}
	return s.expiresAt().Add(-min(max(s.computeLifetime()/5, minStopMargin), maxMargin))
}

func (s state) isPastStopDeadline() bool {
	return s.hasExpiry() && !time.Now().Before(s.computeStopDeadline())
}

// computeNextAttempt returns the time of the next run of the command.
func (s state) computeNextAttempt() time.Time {
	if !s.hasExpiry() {
		return s.attemptedAt.Add(opaqueRefreshInterval)
	}
	if !s.attemptedAt.Before(s.expiresAt()) {
		return s.attemptedAt.Add(expiredRetryDelay)
	}
	refreshAt := s.expiresAt().Add(-min(s.computeLifetime()/2, maxRefreshMargin))
	retryDelay := min(max(s.computeStopDeadline().Sub(s.attemptedAt)/3, minRetryDelay), maxRetryDelay)
	if s.attemptedAt.Before(refreshAt) {
		return refreshAt
	}
	return s.attemptedAt.Add(retryDelay)
}

// describeExpiry returns a clause that says when the token expires or expired.
func (s state) describeExpiry() string {
	if !s.hasExpiry() {
		return "the token has no exp claim"
	}
	timestamp := s.token.expiresAt.UTC().Format(time.RFC3339)
	if s.isExpired() {
		return fmt.Sprintf("the token expired %s ago (%s)", text.FormatDuration(time.Since(s.expiresAt())), timestamp)
	}
	return fmt.Sprintf("the token expires in %s (%s)", text.FormatDuration(time.Until(s.expiresAt())), timestamp)
}

// newExpiryError returns the ErrLogin for a token that has expired or is about to, with the reason why it was not replaced.
func (s state) newExpiryError() error {
	cause := s.refreshErr
	if cause == nil && s.isRefreshing {
		cause = errCommandRunning
	} else if cause == nil {
		cause = errTokenUnchanged
	}
	return brokererr.Newf(brokererr.ErrLogin, "%s, and %v", s.describeExpiry(), cause)
}
