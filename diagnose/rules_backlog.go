package diagnose

import (
	"math"
	"slices"
)

// classifyBacklog applies when consumers complete work, and messages still wait.
func classifyBacklog(f *features) *assessment {
	b := &f.backlog
	if len(b.episode) == 0 || b.rates.out == 0 && !f.isDropping {
		return nil
	}
	isDraining := !f.isDropping && b.rates.net < 0 && f.computeDrainSeconds(b.rates.net) <= f.limits.DrainWithin.Seconds()
	// While consumers are still slowed, a small margin on bursty traffic is only a lull.
	if b.fall != nil && b.fall.isCertain && b.baseline.isBursty && -b.rates.net < minorShare*b.rates.out {
		isDraining = false
	}
	var a *assessment
	switch {
	case isDraining && (isWaitTooLong(f) || b.oldestWaitSeconds > f.limits.MaxWait.Seconds()-sampleLagSeconds ||
		b.waitingCount > backlogWaitSeconds*b.rates.out && (b.previousState.IsIncident() || b.previousState == Draining || f.recent.net < 0 && isUnusualDepth(f))):
		a = &assessment{state: Draining, summary: describeDraining, span: b.episode}
	case isDraining || !isIncidentBacklog(f):
		return nil
	case b.fall == nil && !f.isRetrying() && (b.rates.net > 0 || f.isDropping) && (b.rise != nil || b.cycle != nil && b.cycle.isInPeak):
		a = assessSurge(f)
	default:
		a = assessSlow(f)
	}
	a.rates = &b.rates
	a.notes = append(a.notes, describeBatches)
	return a
}

// isWaitTooLong reports whether a message waits longer than Limits.MaxWait, even at the upper bound of the capacity.
func isWaitTooLong(f *features) bool {
	b := &f.backlog
	// In the first seconds of a usual burst the capacity is not measurable yet.
	isMeasurable := b.busy.sumSeconds() >= f.limits.MaxWait.Seconds()/2 || b.settledDepth > precedentFactor*b.baseline.clearedDepth
	return isMeasurable && b.waitingCount > max(minEventCount, f.limits.MaxWait.Seconds()*b.maxCapacity)
}

// isUnusualDepth reports whether the depth exceeds what random arrivals, batched acks and the queue's usual bursts cause.
func isUnusualDepth(f *features) bool {
	b := &f.backlog
	randomCount := minZScore * math.Sqrt(max(1, b.baseline.dispersion)*minWindowSeconds*min(b.rates.in, b.rates.out))
	ackBatchCount := 0.0
	if f.typicalAckGapSeconds > 0 {
		ackBatchCount = b.maxCapacity * (f.typicalAckGapSeconds + 2*sampleSeconds)
	}
	return b.waitingCount > max(minEventCount, randomCount, ackBatchCount, b.restingDepth/2) && b.settledDepth > precedentFactor*b.baseline.clearedDepth
}

// isIncidentBacklog reports whether a backlog that is not draining is harmful now, or clearly will be.
func isIncidentBacklog(f *features) bool {
	b := &f.backlog
	hasWaitedTooLong := b.oldestWaitSeconds > precedentFactor*f.limits.MaxWait.Seconds() && toFloat(f.Ready) >= minEventCount
	if f.isDropping || hasWaitedTooLong || isWaitTooLong(f) {
		return true
	}
	isLong := b.waitingCount > backlogWaitSeconds*b.rates.out
	isGrowing := b.episode.sumSeconds() >= minWindowSeconds && b.rates.net > counterJitter/2*b.rates.in &&
		b.waitingCount > 2*b.rates.out && b.waitingCount+forecastSeconds*b.rates.net > f.limits.MaxWait.Seconds()*b.rates.out
	switch {
	case !isLong && !isGrowing:
		return false
	case b.previousState.IsIncident() && isLong && (b.rise != nil || b.waitingCount > f.limits.MaxWait.Seconds()/2*b.rates.out):
		return true
	case b.cycle != nil && b.cycle.meanRate > b.maxCapacity && b.settledDepth > b.baseline.clearedDepth:
		return true
	case b.fall != nil && b.fall.isCertain && b.rates.net > 0:
		return isHarmfulFall(f)
	}
	// Bursty traffic builds short backlogs in normal operation, and so does a slow drift near the capacity.
	// Without a baseline, the backlog must be new or growing.
	hasExplanation := b.rise != nil || f.isRetrying() ||
		b.baseline.history.sumSeconds() < 2*coarseSampleSeconds && (isGrowing || b.episode.sumSeconds() <= fineHistorySeconds)
	return isUnusualDepth(f) && !b.baseline.isBursty && hasExplanation
}

// isHarmfulFall reports whether a fall in capacity is an incident before the wait reaches Limits.MaxWait.
// A few long jobs also lower the completion rate for a time, so the milder the fall, the larger the backlog must be.
func isHarmfulFall(f *features) bool {
	b := &f.backlog
	switch ratio := b.rates.out / b.fall.oldRate; {
	case ratio <= 1/precedentFactor:
		return b.settledDepth > precedentFactor*b.baseline.clearedDepth && b.waitingCount > minZScore*math.Sqrt(minWindowSeconds*b.rates.out)
	case ratio > slowdownRatio && b.baseline.clearedDepth > b.restingDepth+b.rates.out:
		return b.waitingCount > f.limits.MaxWait.Seconds()/2*b.rates.out // short backlogs are usual on this queue
	}
	return isUnusualDepth(f)
}

func assessSurge(f *features) *assessment {
	b := &f.backlog
	a := &assessment{state: Surge, notes: []message{describeUnchangedCapacity}}
	// If the pauses between batches are also above the earlier mean, the batches are not the cause.
	if b.cycle != nil && b.cycle.isInPeak && (b.rise == nil || b.cycle.pauseRate < surgeRatio*b.rise.oldRate) {
		a.span = b.cycle.lastBatch
		a.addCause(Periodic, describePeriodic)
	} else {
		a.span = b.rise.span
		a.addCause(Flood, describeRise)
	}
	if f.isDropping {
		a.addCause(Overflowing, describeDropping)
	}
	a.notes = append(a.notes, describePublishers)
	return a
}

// assessSlow adds every cause that has evidence, the most specific first.
func assessSlow(f *features) *assessment {
	b := &f.backlog
	a := &assessment{state: Slow, span: b.episode, notes: []message{describeTrend}}
	prefetch, _ := f.Prefetch()
	holdsMost := toFloat(f.Unacked) >= f.getDepth()/2
	holdsLong := toFloat(f.Unacked) > f.limits.MaxWait.Seconds()*b.rates.out

	if f.isDropping {
		a.addCause(Overflowing, describeDropping)
	}
	if f.isRetrying() {
		a.addCause(RetryInflation, describeRetries)
	} else if f.isRequeueLoopStarting() {
		a.addCause(RetryInflation, describeRequeueOnset)
	}
	if f.hasUnboundedPrefetch() && (holdsMost || holdsLong) {
		a.addCause(Hoarding, describeHoarding)
	}
	if b.fall != nil && !f.isRetrying() {
		a.span = b.fall.span
		a.addCause(ConsumersSlowed, describeFall)
	}
	if !f.hasUnboundedPrefetch() && prefetch >= largePrefetch && holdsMost && holdsLong {
		a.addCause(Hoarding, describeHoarding)
	}
	if f.SingleActive {
		a.addCause(SingleConsumer, describeSingleConsumer)
	}
	if share, shardCount := f.computeShardShare(); shardCount >= minShardCount && share >= hotShardShare {
		a.addCause(HotShard, describeHotShard)
	}
	if f.hasLowPrefetch() {
		a.addCause(PrefetchTooLow, describeLowPrefetch)
	}
	if a.cause == "" || a.cause == PrefetchTooLow {
		a.addCause(TooFewConsumers, describeCapacity)
	}
	if a.cause == TooFewConsumers && isFirstTraffic(f) {
		a.addCause(Flood, describeFirstTraffic)
	}
	a.notes = append(a.notes, describeRise)
	return a
}

// isFirstTraffic reports a queue whose consumers were idle before its first message. Its samples look like those of a new queue.
func isFirstTraffic(f *features) bool {
	return f.Samples[0].isZero() && f.backlog.rates.net > 0 && slices.ContainsFunc(f.ConsumerDetails, func(c Consumer) bool {
		return c.Since != nil && float64(f.history.startMillis()-c.Since.UnixMilli())/1000 > failureWindowSeconds
	})
}

// hasLowPrefetch reports whether the prefetch can limit throughput. With long jobs, the round trip between messages is negligible.
func (f *features) hasLowPrefetch() bool {
	prefetch, _ := f.Prefetch()
	return prefetch > 0 && prefetch <= smallPrefetch && toFloat(f.Consumers) < backlogWaitSeconds*f.backlog.rates.out
}
