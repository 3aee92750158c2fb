// Package wait provides cancellable sleeps and polling.
package wait

import (
	"context"
	"time"
)

// Sleep blocks for duration. It returns the cause of ctx if ctx ends first.
func Sleep(ctx context.Context, duration time.Duration) error {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-timer.C:
		return nil
	}
}

// Until calls condition every interval until it returns true or an error, timeout expires or ctx ends.
// It reports whether the condition was met. An expired timeout is not an error.
func Until(ctx context.Context, interval, timeout time.Duration, condition func() (bool, error)) (bool, error) {
	deadline := time.Now().Add(timeout)
	for {
		isMet, err := condition()
		if isMet || err != nil || !time.Now().Before(deadline) {
			return isMet, err
		}
		if err := Sleep(ctx, interval); err != nil {
			return false, err
		}
	}
}

// RunPeriodically calls task on a new goroutine, with interval between calls, until ctx ends or stop is called.
// stop returns after the last call has returned.
func RunPeriodically(ctx context.Context, interval time.Duration, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for Sleep(ctx, interval) == nil {
			task(ctx)
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
