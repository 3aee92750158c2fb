package ratecontrol

import (
	"time"

	"github.com/spillway-mq/spillway/internal/broker/management"
)

const (
	// rateWindow is the part of a pause over which the background rate is measured: five reviews.
	rateWindow = time.Second
	// minPauseDuration lets the failures of the last sends arrive before rateWindow starts.
	minPauseDuration = rateWindow + reviewInterval
	// minFinalPauseDuration applies after the last send, when no second pause can rule out a coincidence.
	minFinalPauseDuration = 3 * rateWindow
	// maxPauseDuration is the time after which the counters include every message sent before the pause.
	maxPauseDuration = management.StatisticsLag
	// backgroundTolerance is the relative error allowed for a background rate measured over rateWindow.
	backgroundTolerance = 0.3
)

// depthSample is one reading of the failure queues and the destinations. Counts are totals since the replay began.
type depthSample struct {
	at        time.Time
	sentCount int64
	// growth is the net increase of all failure queues. A message that cycles through a retry queue adds 1.
	growth int64
	// depthNoise is the growth, in messages, that other traffic in the retry queues can cause by chance.
	depthNoise float64
	// rejectedCount, of the destinations, and publishedCount, of the failure queues, lag by up to StatisticsLag.
	rejectedCount, publishedCount int64
	// hasCounters is set if the statistics show deliveries from the destinations.
	hasCounters bool
}

// failureEstimator attributes growth of the failure queues to the replay or to other traffic, for failures
// that no tap sees. It pauses the replay: growth that continues without sends is background traffic.
// Growth that stops is the replay's if the rejects or publishes in the statistics confirm it.
type failureEstimator struct {
	// backgroundRate is the growth caused by other traffic, in messages per second.
	backgroundRate float64
	failedCount    int64
	// samples start at the end of the last pause, or failureWindow ago.
	samples  []depthSample
	pausedAt time.Time
	// correlatedCount is the growth that stopped during the previous pause. One such pause may be a coincidence.
	correlatedCount int64
}

func newFailureEstimator(start time.Time, backgroundRate float64) *failureEstimator {
	return &failureEstimator{backgroundRate: backgroundRate, samples: []depthSample{{at: start}}}
}

func (e *failureEstimator) isPaused() bool { return !e.pausedAt.IsZero() }

// addSample updates failedCount and isPaused. isFinal means that the replay has sent its last message.
func (e *failureEstimator) addSample(sample depthSample, isFinal bool) {
	e.samples = append(e.samples, sample)
	if e.isPaused() {
		e.evaluatePause(sample, isFinal)
		return
	}
	for sample.at.Sub(e.samples[1].at) > failureWindow {
		e.samples, e.correlatedCount = e.samples[1:], 0
	}
	if e.countSignificantGrowth(e.backgroundRate, isFinal) > 0 {
		e.pausedAt = sample.at
	}
}

func (e *failureEstimator) evaluatePause(sample depthSample, isFinal bool) {
	pauseDuration := sample.at.Sub(e.pausedAt)
	if pauseDuration < minPauseDuration {
		return
	}
	// The rate over a longer window counts too, because consumers that stall for a moment hide the background rate.
	first, pauseRate := e.samples[0], max(e.measureRate(rateWindow), e.measureRate(min(pauseDuration, minFinalPauseDuration)-reviewInterval))
	correlatedCount := e.countSignificantGrowth(pauseRate, isFinal)
	if isFinal && correlatedCount > 0 && pauseDuration < minFinalPauseDuration {
		return
	}
	confirmedCount := min(correlatedCount, sample.rejectedCount+sample.publishedCount)
	threshold := e.computeThreshold(isFinal)
	exceedsSentCount := sample.growth-first.growth > sample.sentCount-first.sentCount
	isTimedOut := pauseDuration >= maxPauseDuration
	// Slow consumers still fail messages during the pause, so at the timeout their rejects decide.
	rejectedCount := min(e.countSignificantGrowth(e.backgroundRate, isFinal), sample.rejectedCount-first.rejectedCount)

	switch {
	case correlatedCount == 0 && exceedsSentCount:
		e.endPause(pauseRate, 0)
	case correlatedCount > 0 && e.correlatedCount == 0 && !isFinal:
		e.endPause(pauseRate, correlatedCount)
	case float64(confirmedCount) >= threshold, correlatedCount > 0 && isTimedOut && !sample.hasCounters:
		e.failedCount += e.correlatedCount + correlatedCount
		e.endPause(pauseRate, 0)
	case isTimedOut && float64(rejectedCount) >= threshold:
		e.failedCount += rejectedCount
		e.endPause(e.backgroundRate, 0)
	case isTimedOut:
		e.endPause(pauseRate, 0)
	}
}

func (e *failureEstimator) endPause(backgroundRate float64, correlatedCount int64) {
	e.backgroundRate, e.correlatedCount, e.pausedAt = backgroundRate, correlatedCount, time.Time{}
	e.samples = e.samples[len(e.samples)-1:]
}

// measureRate returns the growth per second over the last window.
func (e *failureEstimator) measureRate(window time.Duration) float64 {
	first, last := e.samples[0], e.samples[len(e.samples)-1]
	for _, sample := range e.samples {
		if last.at.Sub(sample.at) >= window {
			first = sample
		}
	}
	return max(0, float64(last.growth-first.growth)/last.at.Sub(first.at).Seconds())
}

// computeThreshold returns the number of failures among the samples that would open the circuit breaker.
func (e *failureEstimator) computeThreshold(isFinal bool) float64 {
	first, last := e.samples[0], e.samples[len(e.samples)-1]
	if isFinal && last.sentCount < minFailureCount {
		return float64(last.sentCount)
	}
	return max(minFailureCount, maxFailureRatio*float64(last.sentCount-first.sentCount))
}

// countSignificantGrowth returns the growth that backgroundRate does not explain, up to the number of
// messages sent. It returns 0 if that is below the threshold or within the measurement error.
func (e *failureEstimator) countSignificantGrowth(backgroundRate float64, isFinal bool) int64 {
	first, last := e.samples[0], e.samples[len(e.samples)-1]
	background := backgroundRate * last.at.Sub(first.at).Seconds()
	// The growth that ended the previous pause may continue for as long as its messages are in a destination.
	sentCount := last.sentCount - e.failedCount - e.correlatedCount
	unexplained := min(float64(last.growth-first.growth)-background, float64(sentCount))
	if unexplained < max(e.computeThreshold(isFinal), backgroundTolerance*background, last.depthNoise) {
		return 0
	}
	return int64(unexplained)
}

// countUnattributed returns the growth that may still turn out to be the replay's.
func (e *failureEstimator) countUnattributed() int64 {
	first, last := e.samples[0], e.samples[len(e.samples)-1]
	background := (1 + backgroundTolerance) * e.backgroundRate * last.at.Sub(first.at).Seconds()
	return max(0, last.growth-first.growth-int64(background+last.depthNoise))
}

// finishSending makes the growth of an unconfirmed pause part of the samples again, since no further
// sends can repeat the experiment.
func (e *failureEstimator) finishSending() {
	e.samples[0].growth -= e.correlatedCount
	e.samples[0].sentCount -= e.correlatedCount
	e.correlatedCount = 0
}
