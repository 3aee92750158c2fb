package oauth

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
)

func newJWT(lifetime time.Duration) string {
	claims := fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(lifetime).Unix())
	return "eyJhbGciOiJub25lIn0." + base64.RawURLEncoding.EncodeToString(claims) + ".signature"
}

func computeRemainingTime(value string) time.Duration { return time.Until(parseToken(value).expiresAt) }

func startSource(t *testing.T, initialToken string, fetch FetchFunc) *Source {
	source := NewSource(initialToken, fetch)
	t.Cleanup(source.Close)
	return source
}

// watchFor returns the cause with which WatchExpiry stops a job within duration, or nil.
func watchFor(t *testing.T, source *Source, clockSkew, duration time.Duration) error {
	source.RecordAcceptance(clockSkew)
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	source.WatchExpiry(ctx, cancel)
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return context.Cause(ctx)
}

func TestJobOutlivesTokens(t *testing.T) {
	for _, test := range []struct {
		lifetime, renewalMargin, clockSkew time.Duration
		maxRunCount                        int64
	}{
		{lifetime: 3 * time.Second, renewalMargin: time.Hour, maxRunCount: 40},
		{lifetime: 6 * time.Second, renewalMargin: 2 * time.Second, maxRunCount: 60},
		{lifetime: time.Hour, renewalMargin: time.Hour, maxRunCount: 11},
		{lifetime: time.Hour, renewalMargin: 10 * time.Second, maxRunCount: 200},
		{lifetime: time.Minute, renewalMargin: time.Hour, clockSkew: -10 * time.Minute, maxRunCount: 21},
	} {
		synctest.Test(t, func(t *testing.T) {
			var runCount atomic.Int64
			cachedToken := newJWT(test.lifetime + test.clockSkew)
			source := startSource(t, cachedToken, func(context.Context) (string, error) {
				runCount.Add(1)
				remainingTime := computeRemainingTime(cachedToken) - test.clockSkew
				if remainingTime <= 0 {
					t.Errorf("%+v: the token expired", test)
				}
				if remainingTime <= test.renewalMargin {
					cachedToken = newJWT(test.lifetime + test.clockSkew)
				}
				return cachedToken, nil
			})
			err := watchFor(t, source, test.clockSkew, 10*test.lifetime)
			if err != nil || runCount.Load() < 9 || runCount.Load() > test.maxRunCount {
				t.Errorf("%+v: error %v after %d runs", test, err, runCount.Load())
			}
		})
	}
}

func TestJobStopsBeforeExpiryWithoutNewToken(t *testing.T) {
	for name, fetch := range map[string]func(ctx context.Context, initialToken string) (string, error){
		"fails":      func(context.Context, string) (string, error) { return "", errors.New("exit status 1") },
		"unchanged":  func(_ context.Context, initialToken string) (string, error) { return initialToken, nil },
		"refused":    func(context.Context, string) (string, error) { return newJWT(time.Hour), nil },
		"unverified": func(context.Context, string) (string, error) { return "null", nil },
		"hangs": func(ctx context.Context, _ string) (string, error) {
			<-ctx.Done()
			return "", ctx.Err()
		},
	} {
		for _, lifetime := range []time.Duration{4 * time.Second, time.Hour} {
			synctest.Test(t, func(t *testing.T) {
				initialToken := newJWT(lifetime)
				source := startSource(t, initialToken, func(ctx context.Context) (string, error) { return fetch(ctx, initialToken) })
				source.SetVerifier(func(_ context.Context, token string) error {
					if token == "null" {
						return brokererr.ErrUnreachable
					}
					return brokererr.ErrLogin
				})
				err := watchFor(t, source, 0, 2*lifetime)
				remainingTime := computeRemainingTime(initialToken)
				if !errors.Is(err, brokererr.ErrLogin) || remainingTime < minStopMargin || remainingTime > maxStopMargin {
					t.Errorf("%s, lifetime %s: error %v at %s before the expiry", name, lifetime, err, remainingTime)
				}
			})
		}
	}
}

func TestJobAfterIdlePeriodRefreshesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := startSource(t, newJWT(time.Minute), func(context.Context) (string, error) {
			time.Sleep(time.Second)
			return newJWT(time.Minute), nil
		})
		time.Sleep(time.Hour)
		if err := watchFor(t, source, 0, time.Minute); err != nil {
			t.Error(err)
		}
	})
}

func TestRefusedOpaqueTokenIsRefreshedOnceForAllRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runCount atomic.Int64
		source := startSource(t, "opaque-0", func(context.Context) (string, error) { return fmt.Sprint("opaque-", runCount.Add(1)), nil })
		var requests sync.WaitGroup
		for range 20 {
			requests.Go(func() {
				err := source.Authenticate(t.Context(), func(token string) error {
					if token == "opaque-0" {
						return brokererr.ErrLogin
					}
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			})
		}
		requests.Wait()
		if actual := source.Redact("opaque-0 opaque-1 " + newJWT(0)); runCount.Load() != 1 || actual != "*** *** ***" {
			t.Errorf("%d runs and the redacted text %q, expected 1 run and no token", runCount.Load(), actual)
		}
		startedAt := time.Now()
		if token, _ := source.WaitForNewToken(t.Context(), "opaque-1"); token != "opaque-2" || time.Since(startedAt) != opaqueRefreshInterval {
			t.Errorf("the token is %q after %s, expected opaque-2 after %s", token, time.Since(startedAt), opaqueRefreshInterval)
		}
	})
}

func TestExpiredTokenFailsWhileCommandHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := startSource(t, newJWT(-time.Minute), func(ctx context.Context) (string, error) {
			<-ctx.Done()
			return "", ctx.Err()
		})
		startedAt := time.Now()
		err := source.Authenticate(t.Context(), func(string) error { return brokererr.ErrLogin })
		if !errors.Is(err, brokererr.ErrLogin) || time.Since(startedAt) > refreshWaitTimeout {
			t.Errorf("error %v after %s", err, time.Since(startedAt))
		}
	})
}
