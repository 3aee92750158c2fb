package ratecontrol

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const failureNextStep = "Fix the consumer error, or override with --allow bounces"

// CircuitBreakerConfig identifies the messages and the source of a replay.
type CircuitBreakerConfig struct {
	// ActionID is the value of the replayed messages' action header.
	ActionID string
	// BackgroundRate is the arrival rate of the source before the replay, in messages per second.
	BackgroundRate float64
	Source         ArrivalCounter
}

// ArrivalCounter is the source queue of a replay.
type ArrivalCounter interface {
	Name() string
	// CountArrivals returns the number of messages that have entered the queue since the session began.
	// It is valid only while the session is open.
	CountArrivals(ctx context.Context) (int64, error)
}

// circuitBreaker stops a replay whose messages fail again. A tap counts the failures that pass through
// a named exchange, and a failureEstimator the others. Only queues may be used concurrently.
type circuitBreaker struct {
	CircuitBreakerConfig
	router    *routing.Router
	queues    *failureQueueSet
	counter   *failureCounter
	estimator *failureEstimator
	history   failureHistory

	// sourceArrivalCount is the last known total of arrivals in the source, over all sessions.
	sourceArrivalCount int64
	sessionStart       sourceBaseline
}

// sourceBaseline is the state of the source when a session opened.
type sourceBaseline struct{ readyCount, sentCount, arrivalCount int64 }

func newCircuitBreaker(config CircuitBreakerConfig, router *routing.Router) *circuitBreaker {
	counter := newFailureCounter(config.ActionID)
	return &circuitBreaker{CircuitBreakerConfig: config, router: router, counter: counter,
		queues: newFailureQueueSet(router, config.Source.Name(), counter), estimator: newFailureEstimator(time.Now(), config.BackgroundRate)}
}

// startSession must be called after the source has opened, and before its first fetch.
func (b *circuitBreaker) startSession(ctx context.Context, sentCount int64) error {
	if err := b.queues.attachSource(ctx); err != nil {
		return err
	}
	count, err := fetchCount(ctx, b.router, b.Source.Name())
	b.sessionStart = sourceBaseline{readyCount: int64(count.Ready), sentCount: sentCount, arrivalCount: b.sourceArrivalCount}
	return err
}

func (b *circuitBreaker) countFailures() int64 {
	tappedCount, _ := b.counter.readCounts()
	return max(tappedCount, b.estimator.failedCount)
}

// evaluateFailures is called periodically while a session is open. It returns an error if the circuit breaker opens.
func (b *circuitBreaker) evaluateFailures(ctx context.Context, monitors []*destinationMonitor, sentCount func() int64) (pauseReason string, err error) {
	if slices.ContainsFunc(monitors, (*destinationMonitor).hasConsumers) {
		arrivalCount, err := b.Source.CountArrivals(ctx)
		if err == nil {
			b.sourceArrivalCount = b.sessionStart.arrivalCount + arrivalCount
		} else {
			slog.Debug("cannot count the arrivals in the source", "error", err)
		}
		b.estimator.addSample(b.fetchSample(ctx, monitors, sentCount), false)
	}
	if b.estimator.isPaused() {
		pauseReason = "dead-letter or retry queues are growing; checking whether the replayed messages cause it"
	}
	return pauseReason, b.checkFailureRatio(sentCount())
}

// fetchSample reads sentCount after the depths, so that it includes every message that they do.
func (b *circuitBreaker) fetchSample(ctx context.Context, monitors []*destinationMonitor, sentCount func() int64) depthSample {
	sample := b.queues.fetchSample(ctx, b.estimator.isPaused())
	_, foreignCount := b.counter.readCounts()
	sample.at, sample.sentCount = time.Now(), sentCount()
	sample.growth += b.sourceArrivalCount - foreignCount
	for _, monitor := range monitors {
		sample.rejectedCount += monitor.rejectedCount()
		sample.hasCounters = sample.hasCounters || monitor.hasDeliveryCounters()
	}
	return sample
}

func (b *circuitBreaker) checkFailureRatio(sentCount int64) error {
	failedCount := b.countFailures()
	b.history.addSample(counterSample{at: time.Now(), sentCount: sentCount, failedCount: failedCount})
	if !b.history.exceedsThreshold() {
		return nil
	}
	return move.NewPermanentError("circuit breaker opened: %s of %s replayed messages failed again (threshold: %d messages and %.0f%% of the recent ones). %s",
		text.FormatCount(failedCount), text.FormatCount(sentCount), minFailureCount, 100*maxFailureRatio, failureNextStep)
}

// waitForResults is called after the source has closed. It waits for resultTimeout and one
// pause of the estimator at most, and returns an error if the last messages open the circuit breaker or all have failed.
func (b *circuitBreaker) waitForResults(ctx context.Context, monitors []*destinationMonitor, sentCount int64) error {
	for _, monitor := range monitors {
		monitor.refreshCounts(ctx, b.router, true, false)
	}
	monitors = slices.DeleteFunc(monitors, func(monitor *destinationMonitor) bool { return !monitor.hasConsumers() })
	if len(monitors) == 0 {
		return b.checkFailureRatio(sentCount)
	}
	b.estimator.finishSending()
	results := newResultWait(b.fetchResultSample(ctx, monitors, sentCount))
	for isDone := false; !isDone && b.countFailures() < sentCount; {
		if err := b.checkFailureRatio(sentCount); err != nil {
			return err
		}
		if err := wait.Sleep(ctx, reviewInterval); err != nil {
			return err
		}
		sample := b.fetchResultSample(ctx, monitors, sentCount)
		isOver := results.addSample(sample)
		isDone = isOver && !b.estimator.isPaused()
	}
	if failedCount := b.countFailures(); results.hasOnlyFailures(sentCount, failedCount) {
		return move.NewPermanentError("circuit breaker opened: %s of %s failed again, and none succeeded. %s",
			text.FormatCount(failedCount), text.FormatPlural(sentCount, "replayed message"), failureNextStep)
	}
	return b.checkFailureRatio(sentCount)
}

func (b *circuitBreaker) fetchResultSample(ctx context.Context, monitors []*destinationMonitor, sentCount int64) resultSample {
	sample := resultSample{at: time.Now(), includesUnacked: true}
	for _, monitor := range monitors {
		monitor.refreshCounts(ctx, b.router, true, true)
		pendingCount, includesUnacked := monitor.fetchPendingCount(ctx, b.router)
		sample.pendingCount += pendingCount
		sample.includesUnacked = sample.includesUnacked && includesUnacked
	}
	// The closed source has requeued every message that the session did not send.
	count, err := fetchCount(ctx, b.router, b.Source.Name())
	debuglog.IgnoreError("count the source queue", err)
	if err == nil {
		start := b.sessionStart
		b.sourceArrivalCount = start.arrivalCount + int64(count.Ready) - start.readyCount + sentCount - start.sentCount
	}
	b.estimator.addSample(b.fetchSample(ctx, monitors, func() int64 { return sentCount }), true)
	sample.failedCount = max(b.countFailures(), b.estimator.failedCount+b.estimator.countUnattributed())
	return sample
}
