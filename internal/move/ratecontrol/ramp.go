package ratecontrol

import (
	"math"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// canaryCount is the number of messages sent first: twice minFailureCount, so that they can open the circuit breaker.
	canaryCount = 20
	// minCanaryWait gives the canary's failures time to arrive.
	minCanaryWait = time.Second
	// maxCanaryBacklog is the backlog, in messages, at which the canary counts as delivered. Live traffic keeps it above 0.
	maxCanaryBacklog = canaryCount / 4
	// maxUnverifiedCount is the number of messages sent before the statistics show completions.
	maxUnverifiedCount = 200
	// minCompletedCount is the number of completions that verifies the consumers.
	minCompletedCount = canaryCount / 2
	// verificationTimeout lifts maxUnverifiedCount for consumers that feed no counters: the lag plus one sample interval.
	verificationTimeout = management.StatisticsLag + 5*time.Second

	// initialAdaptiveRate, in messages per second, sends the canary within one review.
	initialAdaptiveRate = 100.0
	// minAdaptiveRate, in messages per second, keeps the rate above 0, which would mean no limit.
	minAdaptiveRate = 1.0
	// adjustmentInterval is two reviews, less a margin for timer jitter.
	adjustmentInterval = 2*reviewInterval - reviewInterval/4
	// rateIncreaseFactor and rateDecreaseFactor are not reciprocal, so that the rate does not alternate between two values.
	rateIncreaseFactor = 2
	rateDecreaseFactor = 0.6
	// minRateUtilization is the fraction of the rate that must be in use before it is increased.
	minRateUtilization = 0.7
	// targetBacklogSeconds is the backlog, in seconds of sending, above which the rate stops increasing.
	targetBacklogSeconds = 0.2
	// maxBacklogSeconds and minPauseBacklog, in messages, must both be exceeded to pause the replay.
	maxBacklogSeconds = 1
	minPauseBacklog   = 5 * canaryCount
	// noProgressTimeout ends a replay whose paused backlog does not shrink.
	noProgressTimeout = time.Minute

	// Consumers with an unbounded prefetch hide their backlog. The rate is then limited to completionRateFactor
	// times their lagging completion rate, but not below minUnboundedPrefetchRate messages per second.
	completionRateFactor     = 4
	minUnboundedPrefetchRate = 2 * initialAdaptiveRate
)

// destinationLoad summarizes the destinations that have consumers.
type destinationLoad struct {
	hasConsumers, hasUnboundedPrefetch bool
	// backlog is the number of ready messages above each destination's minimum.
	backlog int64
	// slowestQueue is the destination with the largest backlog.
	slowestQueue   string
	completedCount int64
	completionRate float64
}

// ramp is the adaptive rate: a canary, a wait for its result, and then the rate that the consumers sustain.
type ramp struct {
	// rate is in messages per second.
	rate                          float64
	canarySentAt                  time.Time
	isCanaryDelivered, isVerified bool
	pausedSince                   time.Time

	// These are the values at the last adjustment.
	adjustedAt         time.Time
	sentCount, backlog int64
}

// updateRate adapts the rate to load. It returns the total that may have been sent until the next call.
func (r *ramp) updateRate(now time.Time, load destinationLoad, sentCount int64) (maxSentCount int64, pauseReason string, err error) {
	if sentCount < canaryCount {
		return canaryCount, "", nil
	}
	if r.canarySentAt.IsZero() {
		r.canarySentAt = now
	}
	elapsed := now.Sub(r.canarySentAt)
	if !load.hasConsumers || load.backlog <= maxCanaryBacklog && elapsed > minCanaryWait || elapsed > management.StatisticsLag {
		r.isCanaryDelivered = true
	}
	if !r.isCanaryDelivered {
		return canaryCount, "", nil
	}
	if !load.hasConsumers || load.completedCount >= minCompletedCount || elapsed > verificationTimeout {
		r.isVerified = true
	}
	if now.Sub(r.adjustedAt) >= adjustmentInterval {
		r.adjustRate(now, load, sentCount)
	}
	pauseReason, err = r.checkBacklog(now, load)
	if !r.isVerified {
		return maxUnverifiedCount, pauseReason, err
	}
	return math.MaxInt64, pauseReason, err
}

func (r *ramp) adjustRate(now time.Time, load destinationLoad, sentCount int64) {
	achievedRate := float64(sentCount-r.sentCount) / now.Sub(r.adjustedAt).Seconds()
	exceedsTarget := float64(load.backlog) > max(canaryCount, targetBacklogSeconds*r.rate)
	switch {
	case !exceedsTarget && achievedRate > minRateUtilization*r.rate:
		r.rate *= rateIncreaseFactor
	case exceedsTarget && load.backlog > r.backlog:
		r.rate = max(minAdaptiveRate, rateDecreaseFactor*r.rate)
	}
	if load.hasUnboundedPrefetch {
		r.rate = min(r.rate, max(minUnboundedPrefetchRate, completionRateFactor*load.completionRate))
	}
	if load.backlog < r.backlog {
		r.resetNoProgressTimeout()
	}
	r.adjustedAt, r.sentCount, r.backlog = now, sentCount, load.backlog
}

func (r *ramp) resetNoProgressTimeout() { r.pausedSince = time.Time{} }

func (r *ramp) checkBacklog(now time.Time, load destinationLoad) (pauseReason string, err error) {
	if float64(load.backlog) <= max(minPauseBacklog, maxBacklogSeconds*r.rate) {
		r.resetNoProgressTimeout()
		return "", nil
	}
	if r.pausedSince.IsZero() {
		r.pausedSince = now
	}
	if now.Sub(r.pausedSince) > noProgressTimeout {
		err = move.NewPermanentError("the backlog of queue %q has not decreased in %s; find the cause with `spillway diagnose`, or set a --rate",
			load.slowestQueue, text.FormatDuration(noProgressTimeout))
	}
	return "waiting for the backlog of " + load.slowestQueue + " to decrease", err
}
