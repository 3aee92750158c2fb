package ratecontrol

import (
	"time"

	"github.com/spillway-mq/spillway/internal/broker/management"
)

const (
	// minFailureCount is the number of failed messages below which a running replay continues, since a
	// dead-letter queue usually holds a few messages that can never succeed.
	minFailureCount = 10
	// maxFailureRatio is the fraction of the recently sent messages that opens the circuit breaker by failing.
	maxFailureRatio = 0.2
	// failureWindow exceeds the lag of the statistics, so that an estimated failure is compared with its own send.
	failureWindow = management.StatisticsLag + 3*time.Second
	// burstWindow detects a failure that starts late in a fast replay, which failureWindow would dilute.
	burstWindow = 2 * time.Second
	// burstFactor multiplies both thresholds within burstWindow, whose sample is smaller.
	burstFactor = 2
)

// failureHistory holds the totals of the last failureWindow, oldest first.
type failureHistory struct{ samples []counterSample }

// addSample appends sample. The newest sample that is older than failureWindow stays as the baseline.
func (h *failureHistory) addSample(sample counterSample) {
	if len(h.samples) == 0 {
		h.samples = []counterSample{{at: sample.at}}
	}
	h.samples = append(h.samples, sample)
	for sample.at.Sub(h.samples[1].at) > failureWindow {
		h.samples = h.samples[1:]
	}
}

// exceedsThreshold reports whether too many messages failed in either window. It requires one sample.
func (h *failureHistory) exceedsThreshold() bool {
	return h.exceedsThresholdWithin(failureWindow, 1) || h.exceedsThresholdWithin(burstWindow, burstFactor)
}

func (h *failureHistory) exceedsThresholdWithin(window time.Duration, factor float64) bool {
	first, last := h.samples[0], h.samples[len(h.samples)-1]
	for _, sample := range h.samples {
		if last.at.Sub(sample.at) >= window {
			first = sample
		}
	}
	threshold := max(minFailureCount, maxFailureRatio*float64(last.sentCount-first.sentCount))
	return float64(last.failedCount-first.failedCount) >= factor*threshold
}
