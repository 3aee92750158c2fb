package diagnose

import (
	"math"
	"slices"
	"strings"
	"time"
)

// features is the input of the rules: one queue's facts, and the quantities measured from its samples.
type features struct {
	*Queue
	snapshot *Snapshot
	peers    *peers
	limits   Limits

	history    series
	ageSeconds float64 // of the newest sample
	// recent covers the shortest window that gives a rate.
	recent rateSummary
	// typicalAckGapSeconds is the pause in completions that long jobs or batched acks cause in normal operation.
	typicalAckGapSeconds float64
	// silence is the trailing run of intervals in which work was waiting and practically none completed.
	silence  series
	failures rateSummary // during the silence
	restarts restartFeatures
	// isDropping is set if a length limit or a TTL is removing messages now.
	isDropping bool
	backlog    backlogFeatures
	group      groupFeatures
}

// extractFeatures measures q. previous is what a Tracker knows of q from earlier snapshots.
func extractFeatures(q *Queue, snapshot *Snapshot, peers *peers, limits Limits, previous trackedState) *features {
	q = inferMissingStatistics(q)
	f := &features{Queue: q, snapshot: snapshot, peers: peers, limits: limits.withDefaults(), history: buildSeries(q)}
	age := snapshot.Late
	if n := len(q.Samples); n > 0 {
		age += max(0, snapshot.At.Sub(time.UnixMilli(q.Samples[n-1].At)))
	}
	f.ageSeconds = age.Seconds()
	if len(f.history) == 0 {
		return f
	}
	if q.Type == "quorum" && strings.HasPrefix(snapshot.Version, "3.") {
		for i := range f.history {
			f.history[i].undercountsRedeliveries = true
		}
	}
	f.typicalAckGapSeconds = f.measureAckGap()
	f.recent = f.selectRecentWindow().summarizeRates()
	f.silence, f.failures = f.measureSilence()
	f.restarts = f.measureRestarts()
	f.isDropping = f.detectDropping()
	f.backlog = f.measureBacklog(previous)
	f.group = f.measureGroup()
	return f
}

// computeAckCycleSeconds returns a window that contains two of the usual groups of acks.
func (f *features) computeAckCycleSeconds() float64 {
	return 2 * (f.typicalAckGapSeconds + sampleSeconds)
}

func (f *features) selectRecentWindow() series {
	window := f.history.takeLast(max(minWindowSeconds, f.computeAckCycleSeconds()))
	if window.sum(getCompleted) < minRateCount {
		return f.history.takeLast(window.sumSeconds() + 2*sampleSeconds)
	}
	return window
}

// measureAckGap returns the second-longest pause in completions that has ended. The longest one may have been an incident.
func (f *features) measureAckGap() float64 {
	var gaps []float64
	for _, run := range f.history.findRuns(isSilent) {
		withResumption := f.history.sliceByTime(run.startMillis(), run.endMillis()+2*sampleSeconds*1000)
		if run.endMillis() == f.history.endMillis() || withResumption.countMatches(hasRedeliveries) > 0 {
			continue
		}
		gaps = append(gaps, run.sumSeconds())
		// The time to the first completion ever is the job length, and needs no second example.
		if run.startMillis() == f.history.startMillis() && run[0].unacked > 0 && run.sumSeconds() < maxSilenceSeconds {
			gaps = append(gaps, run.sumSeconds()+sampleSeconds)
		}
	}
	if len(gaps) < 2 {
		return 0
	}
	slices.Sort(gaps)
	return gaps[len(gaps)-2]
}

// isUnattended reports whether no client except Spillway takes messages from the queue.
func (f *features) isUnattended() bool {
	return f.hasNoConsumers() && (f.recent.polled == 0 || f.recent.out == 0)
}

// hasUnboundedPrefetch reports whether a consumer can take practically the whole backlog.
func (f *features) hasUnboundedPrefetch() bool {
	prefetch, isKnown := f.Prefetch()
	if !isKnown && toFloat(f.Consumers) > 0 {
		return toFloat(f.Unacked)/toFloat(f.Consumers) >= unboundedPrefetch
	}
	return isKnown && (prefetch == 0 || prefetch >= unboundedPrefetch)
}

// computeRemainingCapacity returns how many more messages fit, and the length limit. Both are +Inf without a limit.
func (f *features) computeRemainingCapacity() (remaining, limit float64) {
	limit = math.Inf(1)
	if f.MaxLength != nil {
		limit = toFloat(f.MaxLength)
	}
	if f.MaxBytes != nil && f.MessageSize > 0 {
		limit = min(limit, toFloat(f.MaxBytes)/f.MessageSize)
	}
	return max(0, limit-toFloat(f.Ready)), limit
}

func (f *features) isAtLengthLimit() bool {
	_, limit := f.computeRemainingCapacity()
	return toFloat(f.Ready) >= (1-counterJitter)*limit
}

func (f *features) detectDropping() bool {
	if f.isAtLengthLimit() {
		return f.recent.dropped > counterJitter*counterJitter*f.recent.in
	}
	// Below the length limit, the loss must be too large and too constant to be counter jitter.
	window := f.history.takeLast(minWindowSeconds)
	lossyCount := window.countMatches(func(v *interval) bool { return v.published > (1+counterJitter/2)*max(v.completed, v.delivered) })
	return f.isBounded() && f.recent.dropped > counterJitter*f.recent.in && f.recent.dropped*f.recent.seconds >= minEventCount &&
		len(window) > 1 && lossyCount >= len(window)-1 && (f.TTLSeconds == nil || toFloat(f.Ready) >= *f.TTLSeconds*f.recent.out/2)
}

// computeRetryRate returns how many failed messages per second return to the queue.
func (f *features) computeRetryRate() (rate float64) {
	if window := f.history.takeLast(minWindowSeconds); len(window) > 1 && window.countMatches(hasRedeliveries) >= len(window)-1 {
		// After a scan or a crash the whole backlog is flagged as redelivered, but it is acked at the first attempt.
		rate = f.recent.redelivered
		for _, v := range window {
			rate = min(rate, max(0, v.delivered-v.acked)/v.seconds/minorShare)
		}
	}
	// Messages that return through a delay queue are arrivals that no counter includes.
	if f.recent.in > f.recent.uncounted && len(f.DeadLettersFrom) > 0 {
		return rate + max(f.recent.uncounted, f.recent.rejected)
	}
	return rate + min(f.recent.uncounted, f.recent.rejected)
}

// isRequeueLoopStarting reports whether requeues have outnumbered acks for two intervals, which is too short for computeRetryRate.
func (f *features) isRequeueLoopStarting() bool {
	window := f.history.takeLast(2 * sampleSeconds)
	isLooping := func(v *interval) bool { return min(v.redelivered, v.delivered-v.acked) > max(v.acked, minRateCount) }
	return len(window) > 1 && window.countMatches(isLooping) == len(window)
}

func (f *features) isRetrying() bool { return f.computeRetryRate() > minorShare*f.recent.out }
