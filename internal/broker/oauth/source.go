// Package oauth keeps the bearer token of a context valid, by running its token_command again before the token expires.
package oauth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// refreshWaitTimeout bounds the time that a request waits for the command, which continues in the background.
	refreshWaitTimeout = 8 * time.Second
	// minForcedRefreshInterval limits the runs of the command while the broker refuses every token.
	minForcedRefreshInterval = time.Second
	// maxRedactedTokenCount bounds the memory for previous tokens. A JWT is redacted whatever its age.
	maxRedactedTokenCount = 1000
)

// FetchFunc runs the command, and returns the token that it prints.
type FetchFunc func(ctx context.Context) (string, error)

// VerifyFunc returns an ErrLogin if the broker refuses token. Any other error is inconclusive.
type VerifyFunc func(ctx context.Context, token string) error

// Source is the token that all connections and requests of one context share. It is safe for concurrent use.
// It runs the command only while the token is in use, and never twice at once.
// Authenticate, WatchExpiry and Redact accept a nil *Source, which stands for a password login.
type Source struct {
	fetch FetchFunc
	// lifecycle ends at Close. A refresh runs under it, because it outlasts the request that started it.
	lifecycle context.Context
	cancel    context.CancelFunc
	refreshes sync.WaitGroup

	mu             sync.Mutex
	state          state
	verify         VerifyFunc
	forcedAt       time.Time
	redactedTokens []string
}

// NewSource returns a Source that starts with initialToken. The caller must call Close.
func NewSource(initialToken string, fetch FetchFunc) *Source {
	s := &Source{fetch: fetch, redactedTokens: []string{initialToken},
		state: state{token: parseToken(initialToken), attemptedAt: time.Now(), changed: make(chan struct{})}}
	s.lifecycle, s.cancel = context.WithCancel(context.Background())
	return s
}

// Close kills a running command, and waits for it to exit.
func (s *Source) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.refreshes.Wait()
}

// SetVerifier sets the check that a new token must pass. The broker closes a connection that sends it an invalid one.
func (s *Source) SetVerifier(verify VerifyFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.verify = verify
}

// RecordAcceptance notes that the management API accepted a token. clockSkew is the broker's time minus the local time.
func (s *Source) RecordAcceptance(clockSkew time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.state.isAccepted || (clockSkew-s.state.clockSkew).Abs() > time.Second {
		s.state.isAccepted, s.state.clockSkew = true, clockSkew
		s.notifyChangeLocked()
	}
}

// Authenticate calls login with the current token, or with "" if s is nil. If login returns an ErrLogin,
// it refreshes the token and calls login once more. An expired token is sent too, since the local clock may be wrong.
func (s *Source) Authenticate(ctx context.Context, login func(token string) error) error {
	if s == nil {
		return login("")
	}
	// Both waits share one timeout.
	waitCtx, cancel := context.WithTimeout(ctx, refreshWaitTimeout)
	defer cancel()
	sentToken := s.resolveState(waitCtx).token.value
	err := login(sentToken)
	if !errors.Is(err, brokererr.ErrLogin) {
		return err
	}
	current := s.replaceRefusedToken(waitCtx, sentToken)
	if current.token.value != sentToken {
		err = login(current.token.value)
	}
	if errors.Is(err, brokererr.ErrLogin) && current.isExpired() {
		return current.newExpiryError()
	}
	return err
}

// Redact replaces every JWT, and every token that the command has printed, in message.
func (s *Source) Redact(message string) string {
	message = jwtPattern.ReplaceAllString(message, "***")
	if s == nil {
		return message
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, value := range s.redactedTokens {
		message = strings.ReplaceAll(message, value, "***")
	}
	return message
}

// DescribeExpiry returns a clause that says when the token expires, and whether it has expired.
func (s *Source) DescribeExpiry() (description string, isExpired bool) {
	current := s.loadState()
	return current.describeExpiry(), current.isExpired()
}

// Refresh runs the command now, and reports whether it printed a new token. The same token again is not an error.
func (s *Source) Refresh(ctx context.Context) (isReplaced bool, err error) {
	s.mu.Lock()
	s.startRefreshLocked()
	s.mu.Unlock()
	waitCtx, cancel := context.WithTimeout(ctx, refreshWaitTimeout)
	defer cancel()
	current := s.waitForRefresh(waitCtx)
	switch {
	case current.isRefreshing:
		return false, errCommandRunning
	case errors.Is(current.refreshErr, errTokenUnchanged):
		return false, nil
	}
	return current.refreshErr == nil, current.refreshErr
}

func (s *Source) loadState() state {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

func (s *Source) notifyChangeLocked() {
	close(s.state.changed)
	s.state.changed = make(chan struct{})
}

// resolveState starts a refresh if one is due. It waits for the result only if the token has expired.
func (s *Source) resolveState(ctx context.Context) state {
	current := s.startRefreshIfDue()
	if current.isExpired() {
		return s.waitForRefresh(ctx)
	}
	return current
}

// replaceRefusedToken runs the command, unless refusedToken has been replaced already, and waits for the result.
func (s *Source) replaceRefusedToken(ctx context.Context, refusedToken string) state {
	s.mu.Lock()
	if s.state.token.value == refusedToken && time.Since(s.forcedAt) >= minForcedRefreshInterval {
		s.forcedAt = time.Now()
		s.startRefreshLocked()
	}
	s.mu.Unlock()
	return s.waitForRefresh(ctx)
}

// waitForRefresh returns the state when the running command has ended, or when ctx has.
func (s *Source) waitForRefresh(ctx context.Context) state {
	current := s.loadState()
	for attemptedAt := current.attemptedAt; current.isRefreshing && current.attemptedAt.Equal(attemptedAt); current = s.loadState() {
		select {
		case <-ctx.Done():
			return current
		case <-current.changed:
		}
	}
	return current
}

func (s *Source) startRefreshIfDue() state {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !time.Now().Before(s.state.computeNextAttempt()) {
		s.startRefreshLocked()
	}
	return s.state
}

func (s *Source) startRefreshLocked() {
	if s.state.isRefreshing || s.lifecycle.Err() != nil {
		return
	}
	s.state.isRefreshing = true
	previousToken, verify := s.state.token.value, s.verify
	s.refreshes.Go(func() { s.storeResult(s.fetchNewToken(previousToken, verify)) })
}

// fetchNewToken runs the command. It returns an error unless the output differs from previousToken and passes verify.
func (s *Source) fetchNewToken(previousToken string, verify VerifyFunc) (string, error) {
	value, err := s.fetch(s.lifecycle)
	if err != nil {
		return "", err
	}
	if value == previousToken {
		return "", errTokenUnchanged
	}
	s.addRedactedToken(value)
	if verify == nil {
		return value, nil
	}
	err = verify(s.lifecycle, value)
	// After an inconclusive check only a JWT is used, since other output may be an error message.
	if errors.Is(err, brokererr.ErrLogin) || err != nil && parseToken(value).expiresAt.IsZero() {
		return "", fmt.Errorf("the new token from token_command failed verification: %w", err)
	}
	debuglog.IgnoreError("verify the new token", err)
	return value, nil
}

func (s *Source) addRedactedToken(value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.redactedTokens, value) {
		return
	}
	s.redactedTokens = slices.Insert(s.redactedTokens, 0, value)
	s.redactedTokens = s.redactedTokens[:min(len(s.redactedTokens), maxRedactedTokenCount)]
}

func (s *Source) storeResult(value string, err error) {
	slog.Debug("token_command ended", "is_replaced", err == nil, "error", err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.state.token = parseToken(value)
	}
	s.state.isRefreshing, s.state.attemptedAt, s.state.refreshErr = false, time.Now(), err
	s.notifyChangeLocked()
}
