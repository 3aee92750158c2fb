package diagnose

import (
	"math"
	"slices"
)

// measureArrivals returns the expected arrival rate, and the rise that led to it, if there is one.
func (f *features) measureArrivals(b *backlogFeatures) (float64, *rateChange) {
	current := b.episode.findLastRegime(getArrived, b.baseline.variability, 2*sampleSeconds)
	normal := f.history
	rise := f.findArrivalRise(b)
	if rise != nil {
		normal = f.history.dropSuffix(rise.span)
		if after := findTimeAfterFlood(normal, rise.span); len(after) > 0 && len(after) <= len(current) {
			current = after
		} else if b.baseline.isBursty && len(after) == 0 && isUsualLull(normal, rise.span, current) {
			current = rise.span
		}
	}
	rate := current.summarizeRates().in
	if b.cycle != nil && !b.cycle.isInPeak {
		rate = b.cycle.meanRate
	}
	if rise != nil && rate >= min(surgeRatio*rise.oldRate, max((1+minorShare)*rise.oldRate, b.rates.out)) {
		return rate, rise
	}
	if b.cycle != nil && !b.cycle.isInPeak {
		return rate, nil
	}
	return shrinkToMean(rate, current.sumSeconds(), normal), nil
}

// shrinkToMean moves an arrival rate that was measured over the given seconds towards the mean of normal,
// by the part of the difference that the variance of normal explains. The mean predicts the next minutes better than a burst or a lull does.
func shrinkToMean(rate, seconds float64, normal series) float64 {
	if normal.sumSeconds() < fineHistorySeconds/2 {
		return rate
	}
	mean := normal.computeRate(getArrived)
	variance, difference := normal.computeDispersion(getArrived)*mean/min(seconds, fineHistorySeconds), rate-mean
	variance += math.Pow(normal.computeDrift(getArrived)*mean, 2)
	if difference == 0 {
		return rate
	}
	return mean + difference*max(0, 1-minChangeDeviance*variance/(difference*difference))
}

// findArrivalRise returns the most likely abrupt rise in arrivals, even if it has ended, or nil.
func (f *features) findArrivalRise(b *backlogFeatures) *rateChange {
	// The depth peaks when a flood ends, so the later history is left out.
	peakDepth := b.episode.findMax(getDepth)
	history := f.history.dropSuffix(b.episode.takeLastWhile(func(v *interval) bool { return v.depth < peakDepth && v.nextDepth < peakDepth }))
	change := history.findChangePoint(getArrived, upward, sampleSeconds)
	// A long history has more candidates for a false change point.
	minDeviance := minZScore * minZScore
	if history.sumSeconds() > fineHistorySeconds {
		minDeviance = minChangeDeviance
	}
	if change.deviance < minDeviance*max(1, change.before.computeDispersion(getArrived)) ||
		b.cycle != nil && change.before.sumSeconds() < 2*b.cycle.periodSeconds {
		return nil
	}
	oldRate := change.before.computeRate(getArrived)
	if change.after.computeRate(getArrived) < surgeRatio*oldRate {
		return nil
	}
	// On a gradual ramp, the minutes on both sides of the change point have similar rates.
	start := change.after.startMillis()
	first := change.after.sliceByTime(start, start+driftSeconds*1000)
	if !b.baseline.isBursty && first.computeRate(getArrived) < surgeRatio*change.before.takeLast(fineHistorySeconds).computeRate(getArrived)*(1-b.baseline.drift) {
		return nil
	}
	return &rateChange{oldRate: oldRate, span: f.history[len(change.before):]}
}

// findTimeAfterFlood returns the part of span that follows a continuous flood, or nil. A flood is continuous if it
// had no lull for longer than nearly every burst in normal. Its first lull then ends it, however bursty the normal traffic is.
func findTimeAfterFlood(normal, span series) series {
	normalRate := normal.computeRate(getArrived)
	var burstSeconds []float64
	for _, burst := range normal.findRuns(func(v *interval) bool { return v.arrived > normalRate*v.seconds }) {
		burstSeconds = append(burstSeconds, burst.sumSeconds())
	}
	for _, lull := range span.findRuns(func(v *interval) bool { return v.arrived <= normalRate*v.seconds }) {
		after := span.sliceByTime(lull.startMillis(), span.endMillis())
		flood := span.dropSuffix(after)
		floodRate := flood.computeRate(getArrived)
		if lull.sumSeconds() < minWindowSeconds || floodRate*lull.sumSeconds() < minRateCount*minZScore {
			continue
		}
		if flood.sumSeconds() > computeQuantile(burstSeconds, highQuantile) && after.computeRate(getArrived) < min((normalRate+floodRate)/2,
			dominantRatio*normalRate) {
			return after
		}
		break
	}
	return nil
}

// isUsualLull reports whether lull, a suffix of span, is no deeper relative to the rest of span than equally long periods of normal are relative to its mean.
func isUsualLull(normal, span, lull series) bool {
	if len(lull) >= len(span) {
		return false
	}
	ratio, seconds := lull.computeRate(getArrived)/span.dropSuffix(lull).computeRate(getArrived), lull.sumSeconds()
	maxRate := ratio * normal.computeRate(getArrived)
	for ; ratio < 1 && normal.sumSeconds() >= seconds; normal = normal[:len(normal)-1] {
		if normal.takeLast(seconds).computeRate(getArrived) <= maxRate {
			return true
		}
	}
	return false
}

// measureCapacity returns the completion rate while work was waiting, since that rate last changed, and its upper confidence bound.
func (f *features) measureCapacity(b *backlogFeatures) (capacity, upperBound float64) {
	busy := b.busy
	if busy.sumSeconds() < f.computeAckCycleSeconds()-1 {
		busy = b.episode
	}
	busy = busy.findLastRegime(getCompleted, variability{drift: b.baseline.drift}, f.computeAckCycleSeconds())
	// A return to the normal speed is likely, and so needs less evidence than any other change.
	normalCapacity := max(b.baseline.capacity, b.baseline.peakThroughput)
	if change := busy.findChangePoint(getCompleted, upward, f.computeAckCycleSeconds()); change.after.sum(getCompleted) >= minRateCount &&
		change.deviance >= minZScore*minZScore*max(1, busy.computeDispersion(getCompleted)) &&
		change.before.computeRate(getCompleted) < slowdownRatio*normalCapacity && change.after.computeRate(getCompleted) > (1-counterJitter)*normalCapacity {
		busy = change.after
	}
	capacity = busy.computeRate(getCompleted)
	if len(b.busy) < 2 && f.typicalAckGapSeconds == 0 {
		capacity = busy.findMax(getCompletionRate) // consumers were idle for part of the time
	}
	count, dispersion := busy.sum(getCompleted), busy.computeDispersion(getCompleted)
	if len(busy) < minRateCount || count < minRateCount {
		dispersion = max(dispersion, 1) // too little data to show less variance than Poisson
	}
	margin := minZScore * math.Sqrt(dispersion*(count+1)) / busy.sumSeconds()
	// With few completions, the earlier job length is the better estimate, as long as the completions are consistent with it.
	if prefetch, _ := f.Prefetch(); prefetch == 1 && b.baseline.capacity > 0 &&
		math.Abs(capacity-b.baseline.capacity) < max(margin, minZScore*b.baseline.drift*capacity) && capacity > slowdownRatio*b.baseline.capacity {
		capacity = b.baseline.capacity
	}
	return capacity, capacity + margin
}

// forecastCapacity returns the capacity to expect during a recovery. If the traffic drifts, so does its mix of jobs,
// and a capacity near the earlier peak throughput tends to return to that peak.
func (b *backlogFeatures) forecastCapacity() float64 {
	peak := b.baseline.peakThroughput
	if b.baseline.isBursty || b.baseline.drift < counterJitter/minEventCount || b.rise != nil || b.rates.out*surgeRatio < peak {
		return b.rates.out
	}
	// The queue is recovering if an earlier part of the episode had far lower capacity or far more arrivals.
	hasRecovered := slices.ContainsFunc(b.episode.splitBlocks(driftSeconds/2), func(block series) bool {
		return block.computeRate(getCompleted) < slowdownRatio*b.rates.out || block.computeRate(getArrived) > surgeRatio*max(peak, b.rates.in)
	})
	if !hasRecovered {
		return b.rates.out
	}
	return max(b.rates.out, peak*(1+b.baseline.drift/2))
}

// findCapacityFall compares the capacity with the throughput that consumers achieved before. It returns nil if that is not significantly higher.
func (f *features) findCapacityFall(b *backlogFeatures) *rateChange {
	if len(b.busy) < 2 {
		return nil
	}
	// The fall started the episode, unless consumers were first at least as fast as before it.
	span := b.episode
	change := span.findChangePoint(getCompleted, downward, f.computeAckCycleSeconds())
	if change.deviance >= minChangeDeviance*span.computeDispersion(getCompleted) &&
		change.before.computeRate(getCompleted) >= b.baseline.history.computeRate(getCompleted) {
		span = change.after
	}
	before := f.history.dropSuffix(span)
	meanRate := before.takeLast(fineHistorySeconds).computeRate(getCompleted)
	peakRate := max(meanRate, before.computePeakThroughput())
	// If arrivals also exceed the earlier throughput, a small loss of speed is not the cause.
	ratio := 1 - counterJitter
	if b.rise != nil || b.rates.in > (1+minorShare)*peakRate {
		ratio = slowdownRatio
	}
	switch {
	case b.rates.out <= ratio*meanRate && b.maxCapacity < meanRate:
		return &rateChange{oldRate: meanRate, span: span, isCertain: true}
	case b.maxCapacity <= ratio*peakRate && (b.rise == nil || b.rates.in/peakRate <= peakRate/b.maxCapacity/precedentFactor+minorShare):
		return &rateChange{oldRate: peakRate, span: span, isCertain: b.maxCapacity <= peakRate/precedentFactor}
	case b.rise == nil && b.maxCapacity <= slowdownRatio*b.baseline.capacity:
		return &rateChange{oldRate: b.baseline.capacity, span: span}
	}
	return nil
}

// computePeakThroughput returns a completion rate that s sustained for at least a minute several times.
func (s series) computePeakThroughput() float64 {
	var rates []float64
	for _, block := range s.splitBlocks(max(coarseSampleSeconds, minRateCount*minRateCount/s.computeRate(getCompleted))) {
		rates = append(rates, block.computeRate(getCompleted))
	}
	return computeQuantile(rates, highQuantile)
}
