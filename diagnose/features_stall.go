package diagnose

import "slices"

// measureSilence returns the trailing intervals without progress, and the failure rates at their end.
func (f *features) measureSilence() (series, rateSummary) {
	// A few acks among many failed deliveries are not progress.
	silence := f.history.takeLastWhile(func(v *interval) bool {
		isNegligible := v.completed < 2*counterJitter*max(v.arrived, v.depth/coarseSampleSeconds)
		return isSilent(v) || v.delivered > spikeFactor*v.completed && isNegligible && v.nextDepth > v.startDepth
	})
	// At a low rate, an interval without work does not end a run of rejections.
	if quiet := f.history.takeLastWhile(hasNoCompletion); len(quiet) > len(silence) {
		rates := quiet.takeLast(2 * failureWindowSeconds).summarizeRates()
		if rates.rejected*rates.seconds >= minEventCount && quiet.takeLast(minWindowSeconds+sampleSeconds).countMatches(isSilent) > 0 {
			silence = quiet[slices.IndexFunc(quiet, func(v interval) bool { return isSilent(&v) }):]
		}
	}
	window := silence.takeLast(failureWindowSeconds)
	failures := window.summarizeRates()
	// If nearly all deliveries stay unacked, the few that are unaccounted for are counter jitter.
	if failures.rejected < 2*counterJitter*window.computeRate(getDelivered) {
		failures.rejected = 0
	}
	if window.countMatches(hasRedeliveries) >= 2 && window[0].undercountsRedeliveries {
		failures.redelivered, failures.rejected = failures.redelivered+failures.rejected, 0
	}
	return silence, failures
}

// isUsualAckGap reports whether the silence is comparable to the pauses of normal operation.
func (f *features) isUsualAckGap() bool {
	return f.typicalAckGapSeconds > 0 && f.silence.sumSeconds() <= precedentFactor*f.typicalAckGapSeconds+sampleSeconds
}

// selectBeforeSilence returns the most recent history before silence that has enough completions to give a job length.
func (f *features) selectBeforeSilence(silence series) series {
	before := f.history.dropSuffix(silence)
	if window := before.takeLast(maxSilenceSeconds); window.sum(getCompleted) >= minRateCount*minRateCount {
		return window
	}
	return before
}

// isCompletionOverdue reports whether the silence is too long for the queue's rate and job length.
func (f *features) isCompletionOverdue() bool {
	if f.getDepth() == 0 || f.isUsualAckGap() {
		return false
	}
	seconds, waitingCount := f.silence.sumSeconds(), f.silence.takeLast(minWindowSeconds)[0].depth
	hasQueuedWork := toFloat(f.Ready) > 0 && waitingCount >= 2 || waitingCount >= minEventCount
	before := f.selectBeforeSilence(f.silence)
	completedCount := before.sum(getCompleted)
	if completedCount == 0 {
		// The job length is unknown, so one or two messages in flight are assumed to be long jobs.
		return hasQueuedWork || seconds >= maxSilenceSeconds
	}
	// By Little's law, this is the mean time that a message spent in the queue and its handler.
	residenceSeconds := before.sum(func(v *interval) float64 { return v.depth * v.seconds }) / completedCount
	isRateOverdue := before.computeRate(getCompleted)*seconds >= minRateCount
	isJobOverdue := seconds > minRateCount*residenceSeconds
	return hasQueuedWork && (isRateOverdue || isJobOverdue) || isJobOverdue && seconds >= maxSilenceSeconds
}

// restartFeatures describes recent bursts of redeliveries, which consumers cause when they disconnect.
type restartFeatures struct {
	// window starts shortly before the first burst. It is empty if there is no recent burst.
	window series
	// isContinuous is set if every interval has redeliveries, as when connected consumers requeue failures.
	isContinuous bool
	// dropCount is the number of times that completions fell sharply, or 0 if the last time is not recent.
	dropCount int
}

func (f *features) measureRestarts() restartFeatures {
	recent := f.history.takeLast(flappingWindowSeconds)
	first := slices.IndexFunc(recent, func(v interval) bool { return v.redelivered > 0 })
	isFinished := f.getDepth() == 0 && f.history.takeLast(minWindowSeconds).sum(getPublished) == 0
	if first < 0 || isFinished || recent.takeLast(failureWindowSeconds+sampleSeconds).countMatches(hasRedeliveries) == 0 ||
		recent[first:].sum(getCompleted) == 0 {
		return restartFeatures{}
	}
	window := recent[max(0, first-minEventCount):]
	last := window.takeLast(minWindowSeconds + sampleSeconds)
	restarts := restartFeatures{window: window, isContinuous: last.countMatches(hasRedeliveries) == len(last)}
	peakRate := window.findMax(getCompletionRate)
	// Next to a burst every interval looks low, so completions must also be below arrivals.
	drops := window.findRuns(func(v *interval) bool {
		return v.completed <= min(minorShare*peakRate*v.seconds, slowdownRatio*v.arrived) && v.nextDepth > v.startDepth
	})
	if len(drops) > 0 && peakRate*sampleSeconds > minEventCount &&
		float64(window.endMillis()-drops[len(drops)-1].endMillis())/1000 < failureWindowSeconds {
		restarts.dropCount = len(drops)
	}
	return restarts
}

// areAllConsumersRecent reports whether every consumer connected within the last minWindowSeconds.
func (f *features) areAllConsumersRecent() bool {
	if f.Consumers == nil || len(f.ConsumerDetails) == 0 && *f.Consumers > 0 {
		return false
	}
	return !slices.ContainsFunc(f.ConsumerDetails, func(c Consumer) bool {
		return c.Connection != "" && (c.Since == nil || f.snapshot.At.Sub(*c.Since).Seconds() > minWindowSeconds+1)
	})
}
